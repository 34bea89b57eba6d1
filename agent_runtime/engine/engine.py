"""Runs requests together on one thread. They join and leave between forward passes."""

import asyncio
import atexit
import os
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache

import numpy as np
import torch
from llguidance import LLTokenizer

from agent_runtime.engine import multimodal
from agent_runtime.engine.fork import fork_guard
from agent_runtime.engine.kv_cache.pins import PinStore, renew
from agent_runtime.engine.memory import tokens_that_fit
from agent_runtime.engine.model_runner import ModelRunner
from agent_runtime.engine.models.qwen3_5_vision import VisionEncoder
from agent_runtime.engine.options import EngineOptions
from agent_runtime.engine.request import EngineOutput, EngineRequest, Finished, common_prefix
from agent_runtime.engine.request_state import RequestState
from agent_runtime.engine.sampling import GrammarMatcher, Sampler
from agent_runtime.engine.scheduler import schedule
from agent_runtime.engine.speculative.acceptance import AcceptanceStats
from agent_runtime.engine.speculative.proposer import DraftProposer
from agent_runtime.errors import ContextOverflow, ModelError, Overloaded

MAX_RUNNING = 32
_THREAD = "agent-runtime-engine"
# A request waits for another that is about to prefill more than this many of its tokens.
_WORTH_WAITING = 32
_MAX_SCOPES = 1024


class LLMEngine:
    """Generates tokens for many requests with continuous batching.

    A request waits for room, then fetches its cached prefix, then runs. The thread exists only
    while there are requests.
    """

    def __init__(
        self,
        runner: ModelRunner,
        vocabulary: LLTokenizer,
        pins: PinStore,
        draft_models: Mapping[str, ModelRunner],
        options: EngineOptions,
        encoder: VisionEncoder | None = None,
    ) -> None:
        self.vision_encoder = encoder
        trained = runner.model.context_limit
        self.context_limit = min(trained, tokens_that_fit(runner.model.page) or trained)
        self.runner, self._vocabulary, self._pins = runner, vocabulary, pins
        self.options, self._draft_models = options, draft_models
        # Each scope has its own, since they decide how many passes a request takes.
        self._acceptance = lru_cache(_MAX_SCOPES)(lambda scope_name: AcceptanceStats())
        self._lock, self._arrival = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        self._forked = False
        self._requests: list[RequestState] = []  # Every stage. Threads share only this list.
        self._fetching: list[RequestState] = []
        self._running: list[RequestState] = []
        for pin in pins.load():
            runner.cache.add_pin(pin, fetch=options.prefix_cache)
        _engines.add(self)

    async def generate(self, request: EngineRequest) -> AsyncGenerator[EngineOutput]:
        """Yield updates, ending with `Finished`. Closing the generator cancels the request."""
        loop, updates = asyncio.get_running_loop(), asyncio.Queue[EngineOutput | Exception]()

        def emit(update: EngineOutput | Exception) -> None:
            try:
                loop.call_soon_threadsafe(updates.put_nowait, update)
            except RuntimeError:  # The loop has closed.
                state.cancelled = True

        state = self._new_state(request, emit)
        self._submit(state)
        try:
            update = None
            while not isinstance(update, Finished):
                received = await updates.get()
                if isinstance(received, Exception):
                    raise received
                yield (update := received)
        finally:
            state.cancelled = True

    def pin_id(self, tokens: list[int]) -> str:
        return self._pins.file(tokens).stem

    def cancel_all(self) -> None:
        with self._lock:
            for state in self._requests:
                state.cancelled = True

    def _new_state(
        self, request: EngineRequest, emit: Callable[[EngineOutput | Exception], None]
    ) -> RequestState:
        if self._forked and (device := self.runner.model.device.type) != "cpu":
            raise ModelError(
                f"A model on {device} cannot be used after a fork. Start processes with "
                "multiprocessing's 'spawn' method, and load the model in each."
            )
        limit = self.context_limit
        if len(request.prompt) + request.max_tokens > limit:
            raise ContextOverflow(
                f"A prompt of {len(request.prompt):,} tokens and {request.max_tokens:,} of output "
                f"exceed the model's context of {limit:,}. Shorten the prompt."
            )
        # The prompt is part of the seed, so that each turn of a run draws numbers of its own.
        seed = (
            None
            if self.options.seed is None
            else [self.options.seed % 2**64, hash(tuple(request.prompt)) % 2**64]
        )
        proposer = None
        if self.options.drafts:
            stats = self._acceptance(request.scope.name)
            proposer = DraftProposer(request, self._vocabulary, stats, self._draft_models)
        sampler = Sampler(self.options.temperature, np.random.default_rng(seed))
        grammar = GrammarMatcher(self._vocabulary, request.grammar)
        state = RequestState(request, grammar, sampler, proposer, self._vocabulary.eos_tokens, emit)
        if request.images:
            if self.vision_encoder is None:
                raise ModelError("This model cannot see images. Use one that can, such as Qwen3.5.")
            state.multimodal = multimodal.MultimodalState(request, self.vision_encoder)
        return state

    def _submit(self, state: RequestState) -> None:
        with self._lock:
            if sum(not other.cancelled for other in self._requests) >= self.options.max_queue:
                raise Overloaded(
                    f"The model already has {self.options.max_queue} requests. Try again later, "
                    "or raise max_queue in load_model."
                )
            self._requests.append(state)
            self._arrival.set()
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name=_THREAD, daemon=True)
                self._thread.start()

    def _after_fork(self) -> None:
        """In a child: the parent's thread is gone, and the parent answers its own requests."""
        self._lock, self._arrival, self._thread = threading.Lock(), threading.Event(), None
        self._forked = True
        self.cancel_all()

    @torch.inference_mode()
    def _serve(self) -> None:
        while True:
            with fork_guard.block():
                with self._lock:
                    states = list(self._requests)
                    self._arrival.clear()
                    if not states:
                        self._thread = None
                        return
                self._admit_all(states)
                if ready := [s for s in self._running if not s.blocked and not s.cancelled]:
                    with self._failing_on_error(*ready):
                        self._step(ready)
            if not ready:
                self._arrival.wait(0.002)  # For pages from a slower tier, or for an image.

    def _admit_all(self, states: list[RequestState]) -> None:
        # Interactive first, and otherwise in order of arrival.
        full = False
        for state in sorted(states, key=lambda state: not state.request.interactive):
            with self._failing_on_error(state):
                if state.cancelled:
                    self._remove(state)
                elif state not in self._running and not self._admit(state, full):
                    full = True

    def _admit(self, state: RequestState, behind: bool) -> bool:
        """Move a request toward running. False if it lacks room, so that later ones wait."""
        cache, prompt, scope = self.runner.cache, state.request.prompt, state.request.scope
        if state not in self._fetching:
            peers = [
                other
                for other in self._running + self._fetching
                if other.request.interactive >= state.request.interactive
            ]
            if behind or len(peers) >= MAX_RUNNING:
                return False
            match = cache.match(prompt, scope)
            # Batch work never keeps an interactive request out, by taking its slot or its memory.
            if peers and not cache.has_room(match, [(p.sequence, p.request.prompt) for p in peers]):
                return False
            if any(
                common_prefix(peer.request.prompt, prompt[: scope.reusable(peer.request.scope)])
                > peer.sequence.length + _WORTH_WAITING
                for peer in peers
            ):
                return True
            state.sequence = cache.open(match)
            self._fetching.append(state)
        if not state.sequence.fetching:
            if cache.make_writable(state.sequence):
                self._running.append(state)
                self._fetching.remove(state)
                state.start()
                self._finish_if_done(state)
            else:
                self._fetching.remove(state)
                cache.close(state.sequence)
        return True

    def _step(self, states: list[RequestState]) -> None:
        planned = {}
        for item in schedule(states, self.runner, self.options):
            with self._failing_on_error(item.state):
                planned[item.state] = item.state.plan(item.tokens, item.draft_budget)
        if planned:
            logits = self.runner.run(list(planned.values()))
            parts = logits.split([len(segment.logit_indices) for segment in planned.values()])
            for (state, segment), own in zip(planned.items(), parts, strict=True):
                with self._failing_on_error(state):
                    state.accept(segment, own)
                    self._finish_if_done(state)

    def _finish_if_done(self, state: RequestState) -> None:
        if state.reason is None:
            return
        request, cache = state.request, self.runner.cache
        if request.pin_seconds is not None:
            if cache.is_pinned(request.prompt):
                renew(self._pins.file(request.prompt), request.pin_seconds)
            else:
                cache.add_pin(self._pins.save(state.sequence, request.pin_seconds), fetch=False)
        self._remove(state)
        state.emit(Finished(state.reason, state.cached, len(state.output), state.passes))

    def _remove(self, state: RequestState) -> None:
        with self._lock:
            if state not in self._requests:
                return
            self._requests.remove(state)
        for stage in (self._fetching, self._running):
            if state in stage:
                stage.remove(state)
                self.runner.cache.close(state.sequence)
        state.close()

    @contextmanager
    def _failing_on_error(self, *states: RequestState) -> Iterator[None]:
        """On an error, fail these requests and keep the engine running for the others."""
        try:
            yield
        except BaseException as error:  # A panic in a Rust library is no `Exception`.
            for state in states:
                state.emit(
                    error
                    if isinstance(error, Exception)
                    else ModelError(f"The engine failed: {error!r}")
                )
                with suppress(Exception):
                    self._remove(state)


_engines = weakref.WeakSet[LLMEngine]()


def _reset_engines() -> None:
    for engine in list(_engines):
        engine._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_engines)


@atexit.register
def _stop_engines() -> None:
    # An interpreter aborts if it exits while a thread is in torch, even just to free a tensor.
    for engine in list(_engines):
        engine.cancel_all()
    for name in (_THREAD, multimodal.THREAD):  # The engine starts the others.
        for thread in threading.enumerate():
            if thread.name == name:
                thread.join()
