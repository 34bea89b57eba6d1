"""`Router`: several models as one."""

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
"""From a request's text and its first turn's rules, the position of the model to start with."""

DOWN_SECONDS = 30.0
_KEPT_PLACES = 16384
_SEVERAL = re.compile(r"\b(also|then|both|each|respectively)\b|[.?!;]\s+\S.*[.?!;]\s+\S", re.I)
_THOUGHT = re.compile(r"```|\b(why|prove|explain|compare|analy[sz]e|debug|implement|plan)\b", re.I)


def signs_of_difficulty(request: str, params: GenerationParams) -> int:
    """The default rule: one model up for each sign."""
    start = request[:1000]
    long, choice = len(request.encode(errors="replace")) > 240, len(params.tools) > 4
    return long + choice + bool(_SEVERAL.search(start)) + bool(_THOUGHT.search(start))


@dataclass
class _Member:
    source: Model | Name | Callable[[], Model]
    model: Model | None = None
    down_until: float = 0.0


class Router:
    """Give it models, smallest first: names, loaded models, or functions that load one."""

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
        self._places: dict[tuple[float, int], int] = {}
        """The model that last served each request, least recent first."""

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
                raise _joined(failures)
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
        """For what is decided before a model is chosen. Each model still writes its own prompt."""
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
        able = (model for model in self.models if _needs(prompt) <= model.takes)
        return max((model.count(prompt) for model in able), default=0)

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

        for place in await in_thread(lambda: self._order(requests, params)):
            member = self._members[place]
            try:
                model = await in_thread(partial(self._able, member, prompt))
                turn = await model.generate(prompt, params, watch, run)
            except ModelError as error:
                if isinstance(error, Overloaded):
                    member.down_until = time.monotonic() + DOWN_SECONDS
                if started:  # Another model would repeat the text, or the calls.
                    raise
                level = logging.WARNING if isinstance(error, Overloaded) else logging.INFO
                log.log(level, "The router passes over model %d: %s", place, error)
                failures.append(error)
            else:
                member.down_until = 0.0
                if requests:
                    self._remember(requests[-1], place)
                return turn
        raise _joined(failures)

    def _remember(self, request: UserMessage, place: int) -> None:
        with self._lock:
            self._places.pop(key := _key(request), None)
            self._places[key] = place
            if len(self._places) > _KEPT_PLACES:
                del self._places[next(iter(self._places))]

    def _order(self, requests: list[UserMessage], params: GenerationParams) -> list[int]:
        """The wanted model, larger ones, then smaller ones. Those that were down come last."""
        members, now = self()._members, time.monotonic()
        wanted = min(self._wanted(requests, params), len(members) - 1)
        order = [*range(wanted, len(members)), *reversed(range(wanted))]
        return sorted(order, key=lambda place: members[place].down_until > now)

    def _wanted(self, requests: list[UserMessage], params: GenerationParams) -> int:
        if params.struggling:
            return len(self._members)
        with self._lock:  # A summary goes to the model that has read those messages.
            own = requests if params.summarising else requests[-1:]
            known = [self._places[key] for key in map(_key, own) if key in self._places]
        if known or params.summarising or not requests:
            return known[-1] if known else 0
        wanted = self._rule(requests[-1].text, params)
        if not isinstance(wanted, int) or wanted < 0:
            raise ConfigError(f"A router's rule gives a model's position from 0, not {wanted!r}.")
        return wanted

    def _able(self, member: _Member, prompt: Prompt) -> Model:
        model = member.model or self._load(member)
        if missing := _needs(prompt) - model.takes:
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
    """Not the object, since a prompt holds a copy once the request's tools or media change."""
    return request.time, hash(request.text)


def _needs(prompt: Prompt) -> set[Modality]:
    return {modality(media) for message in prompt.messages for media in media_of(message)}


def _joined(failures: list[ModelError]) -> ModelError:
    """Of the kind that tells the caller what may help: waiting, or a shorter prompt."""
    kinds = (k for k in (Overloaded, ContextOverflow) if any(isinstance(f, k) for f in failures))
    return next(kinds, ModelError)(
        f"No model of the router can answer. {' '.join(map(str, failures))}"
    )
