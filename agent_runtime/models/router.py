"""Routes each turn to one of several models."""

import logging
import os
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

from agent_runtime._utils.portal import in_thread
from agent_runtime.errors import ConfigError, ContextOverflow, ModelError, Overloaded
from agent_runtime.events import Prefill, Text, Thought
from agent_runtime.messages import (
    Modality,
    Prompt,
    ToolCall,
    ToolDefinition,
    Usage,
    UserMessage,
    media_of,
    modality,
)
from agent_runtime.models.load import Name, is_factory, is_model, resolve_model
from agent_runtime.models.model import (
    GenerationParams,
    Listener,
    Model,
    ModelResponse,
    max_prompt_tokens,
)
from agent_runtime.models.profile import ModelProfile, ProfileOverride
from agent_runtime.run_context import NO_RUN, RunContext

log = logging.getLogger("agent_runtime")

Rule = Callable[[str, GenerationParams], int]
"""Takes a request's text and its first turn's parameters, and returns the index of a model."""

DOWN_SECONDS = 30.0
_MAX_ASSIGNMENTS = 16384
_PARTS = re.compile(r"\b(also|then|both|each|respectively)\b|[.?!;]\s+\S.*[.?!;]\s+\S", re.I)
_REASONS = re.compile(r"```|\b(why|prove|explain|compare|analy[sz]e|debug|implement|plan)\b", re.I)


def signs_of_difficulty(request: str, params: GenerationParams) -> int:
    """The default rule: go one model up for each sign that the request is hard."""
    start = request[:1000]
    long, many_tools = len(request.encode(errors="replace")) > 240, len(params.tools) > 4
    return long + many_tools + bool(_PARTS.search(start)) + bool(_REASONS.search(start))


@dataclass
class _Member:
    source: Model | Name | Callable[[], Model]
    model: Model | None = None
    down_until: float = 0.0


class Router:
    """A model that sends each turn to one of several, so that easy requests cost less.

    List the models smallest first: names, loaded models, or functions that load one. `rule` picks
    the one that starts a run. A struggling run moves to the largest.
    """

    def __init__(
        self, *models: Model | Name | Callable[[], Model], rule: Rule = signs_of_difficulty
    ) -> None:
        if not models or not all(
            given and (is_model(given) or is_factory(given) or isinstance(given, str | os.PathLike))
            for given in models
        ):
            raise ConfigError("Router takes models or their names: Router(small, large).")
        if not callable(rule):
            raise ConfigError(f"rule is a function of a request and its rules, not {rule!r}.")
        self.name, self._rule = "router", rule
        self._members = [_Member(given) for given in models]
        self._loading, self._lock = threading.Lock(), threading.Lock()
        self._ready = False
        self._assignments: dict[tuple[float, int], int] = {}
        """The index of the model that last served each request, least recently used first."""

    def __call__(self) -> Self:
        """Load the models, as an agent does when it opens. A server that is down is left out."""
        if not self._ready:
            failures: list[ModelError] = []
            for member in self._members:
                try:
                    self._load(member)
                except Overloaded as error:
                    log.warning("The router starts without one of its models: %s", error)
                    member.down_until = time.monotonic() + DOWN_SECONDS
                    failures.append(error)
            if len(failures) == len(self._members):
                raise _combined_error(failures)
            self._ready = True
        return self

    @property
    def models(self) -> list[Model]:
        return [member.model for member in self()._members if member.model]

    @property
    def takes(self) -> frozenset[Modality]:
        return frozenset(kind for model in self.models for kind in model.takes)

    @property
    def profile(self) -> ModelProfile:
        """The largest model's, for decisions made before routing. Each decodes with its own."""
        return self.models[-1].profile

    def with_profile(self, override: ProfileOverride) -> "Router":
        def load(member: _Member) -> Model:
            return self._load(member).with_profile(override)

        return Router(*(partial(load, member) for member in self._members), rule=self._rule)()

    @property
    def context_limit(self) -> int:
        return max(model.context_limit for model in self.models)

    @property
    def context_tokens(self) -> int:
        return min(model.context_tokens for model in self.models)

    def count(self, prompt: Prompt) -> int:
        capable = (model for model in self.models if _modalities(prompt) <= model.takes)
        return max((model.count(prompt) for model in capable), default=0)

    def render(self, prompt: Prompt) -> str:
        """As its largest model would, since the choice among them comes later."""
        return self.models[-1].render(prompt)

    def count_tool(self, tool: ToolDefinition) -> int:
        return max(model.count_tool(tool) for model in self.models)

    def price(self, usage: Usage) -> float:
        return max(model.price(usage) for model in self.models)

    def reading_seconds(self, tokens: int) -> float | None:
        return max(filter(None, (m.reading_seconds(tokens) for m in self.models)), default=None)

    async def generate(
        self, prompt: Prompt, params: GenerationParams, listen: Listener, run: RunContext = NO_RUN
    ) -> ModelResponse:
        requests = [m for m in prompt.messages if isinstance(m, UserMessage) and not m.from_runtime]
        started, failures = False, list[ModelError]()

        def watch(update: Prefill | Text | Thought | ToolCall) -> None:
            nonlocal started
            started |= not isinstance(update, Prefill)
            listen(update)

        for index in await in_thread(lambda: self._fallback_order(requests, params)):
            member = self._members[index]
            try:
                model = await in_thread(partial(self._checked_model, member, prompt))
                response = await model.generate(prompt, params, watch, run)
            except ModelError as error:
                if isinstance(error, Overloaded):
                    member.down_until = time.monotonic() + DOWN_SECONDS
                if started:  # Another model would repeat the text, or the calls.
                    raise
                level = logging.WARNING if isinstance(error, Overloaded) else logging.INFO
                log.log(level, "The router passes over model %d: %s", index, error)
                failures.append(error)
            else:
                member.down_until = 0.0
                if requests:
                    self._remember(requests[-1], index)
                return response
        raise _combined_error(failures)

    def _remember(self, request: UserMessage, index: int) -> None:
        with self._lock:
            self._assignments.pop(key := _key(request), None)
            self._assignments[key] = index
            if len(self._assignments) > _MAX_ASSIGNMENTS:
                del self._assignments[next(iter(self._assignments))]

    def _fallback_order(self, requests: list[UserMessage], params: GenerationParams) -> list[int]:
        """The preferred model, larger ones, then smaller ones. Those that are down come last."""
        members, now = self()._members, time.monotonic()
        preferred = min(self._preferred(requests, params), len(members) - 1)
        order = [*range(preferred, len(members)), *reversed(range(preferred))]
        return sorted(order, key=lambda index: members[index].down_until > now)

    def _preferred(self, requests: list[UserMessage], params: GenerationParams) -> int:
        if params.struggling:
            return len(self._members)
        with self._lock:  # A summary goes to the model that has those messages cached.
            own = requests if params.summarising else requests[-1:]
            known = [self._assignments[key] for key in map(_key, own) if key in self._assignments]
        if known or params.summarising or not requests:
            return known[-1] if known else 0
        preferred = self._rule(requests[-1].text, params)
        if not isinstance(preferred, int) or preferred < 0:
            raise ConfigError(
                f"A router's rule gives a model's position from 0, not {preferred!r}."
            )
        return preferred

    def _checked_model(self, member: _Member, prompt: Prompt) -> Model:
        """The member's model. Raises if it cannot take the prompt's media or length."""
        model = member.model or self._load(member)
        if missing := _modalities(prompt) - model.takes:
            raise ModelError(f"{model.name} takes no {' or '.join(sorted(missing))}.")
        size, limit = model.count(prompt), model.context_limit
        if size > max_prompt_tokens(model):
            raise ContextOverflow(
                f"{size:,} tokens leave {model.name} no room to write in its {limit:,}."
            )
        return model

    def _load(self, member: _Member) -> Model:
        with self._loading:
            if member.model is None:
                member.model = resolve_model(member.source)
            return member.model


def _key(request: UserMessage) -> tuple[float, int]:
    """Identifies a request by value, because compaction replaces its message with a copy."""
    return request.time, hash(request.text)


def _modalities(prompt: Prompt) -> set[Modality]:
    return {modality(media) for message in prompt.messages for media in media_of(message)}


def _combined_error(failures: list[ModelError]) -> ModelError:
    """One error for all failures. Its type says whether to wait or to shorten the prompt."""
    kinds = (k for k in (Overloaded, ContextOverflow) if any(isinstance(f, k) for f in failures))
    return next(kinds, ModelError)(
        f"No model of the router can answer. {' '.join(map(str, failures))}"
    )
