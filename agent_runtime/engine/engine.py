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
# A request waits for another that is about to compute this many more of its tokens.
_WORTH_WAITING = 32
_MAX_SCOPES = 1024


class LLMEngine:
    def __init__(
        self,
        runner: ModelRunner,
        vocabulary: LLTokenizer,
        pins: PinStore,
        draft_models: Mapping[str, ModelRunner],
        options: EngineOptions,
        tower: VisionEncoder | None = None,
    ) -> None:
        self.vision_encoder = tower
        trained = runner.model.context_limit
        self.context_limit = min(trained, tokens_that_fit(runner.model.page) or trained)
        self.runner, self._vocabulary, self._pins = runner, vocabulary, pins
        self.options, self._draft_models = options, draft_models
        # Each scope has its own, since they decide how many passes a request takes.
        self._acceptance = lru_cache(_MAX_SCOPES)(lambda scope_name: AcceptanceStats())
        self._lock, self._arrival = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        self._forked = False
        self._jobs: list[
            RequestState
        ] = []  # All of them. Only this list is shared between threads.
        self._fetching: list[RequestState] = []
        self._running: list[RequestState] = []
        for pin in pins.load():
            runner.cache.add_pin(pin, fetch=options.prefix_cache)
        _engines.add(self)

    async def generate(self, request: EngineRequest) -> AsyncGenerator[EngineOutput]:
        """Updates up to `Finished`. Closing the generator cancels the request."""
        loop, updates = asyncio.get_running_loop(), asyncio.Queue[EngineOutput | Exception]()

        def emit(update: EngineOutput | Exception) -> None:
            try:
                loop.call_soon_threadsafe(updates.put_nowait, update)
            except RuntimeError:  # The loop has closed.
                job.cancelled = True

        job = self._new_job(request, emit)
        self._submit(job)
        try:
            update = None
            while not isinstance(update, Finished):
                received = await updates.get()
                if isinstance(received, Exception):
                    raise received
                yield (update := received)
        finally:
            job.cancelled = True

    def pin_id(self, tokens: list[int]) -> str:
        return self._pins.file(tokens).stem

    def cancel_all(self) -> None:
        with self._lock:
            for job in self._jobs:
                job.cancelled = True

    def _new_job(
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
        drafter = None
        if self.options.drafts:
            stats = self._acceptance(request.scope.name)
            drafter = DraftProposer(request, self._vocabulary, stats, self._draft_models)
        sampler = Sampler(self.options.temperature, np.random.default_rng(seed))
        grammar = GrammarMatcher(self._vocabulary, request.grammar)
        job = RequestState(request, grammar, sampler, drafter, self._vocabulary.eos_tokens, emit)
        if request.images:
            if self.vision_encoder is None:
                raise ModelError("This model cannot see images. Use one that can, such as Qwen3.5.")
            job.sight = multimodal.MultimodalState(request, self.vision_encoder)
        return job

    def _submit(self, job: RequestState) -> None:
        with self._lock:
            if sum(not other.cancelled for other in self._jobs) >= self.options.max_queue:
                raise Overloaded(
                    f"The model already has {self.options.max_queue} requests. Try again later, "
                    "or raise max_queue in load_model."
                )
            self._jobs.append(job)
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
                    jobs = list(self._jobs)
                    self._arrival.clear()
                    if not jobs:
                        self._thread = None
                        return
                self._admit_all(jobs)
                if ready := [j for j in self._running if not j.blocked and not j.cancelled]:
                    with self._failing(*ready):
                        self._step(ready)
            if not ready:
                self._arrival.wait(0.002)  # For pages from a slower tier, or for the tower.

    def _admit_all(self, jobs: list[RequestState]) -> None:
        # Interactive first, and otherwise in order of arrival.
        full = False
        for job in sorted(jobs, key=lambda job: not job.request.interactive):
            with self._failing(job):
                if job.cancelled:
                    self._leave(job)
                elif job not in self._running and not self._admit(job, full):
                    full = True

    def _admit(self, job: RequestState, behind: bool) -> bool:
        """Move a job toward running. False if it lacks room, so that later ones wait behind it."""
        cache, prompt, scope = self.runner.cache, job.request.prompt, job.request.scope
        if job not in self._fetching:
            peers = [
                j
                for j in self._running + self._fetching
                if j.request.interactive >= job.request.interactive
            ]
            if behind or len(peers) >= MAX_RUNNING:
                return False
            match = cache.match(prompt, scope)
            # Batch work never keeps an interactive request out, for want of a place or of memory.
            if peers and not cache.has_room(match, [(p.sequence, p.request.prompt) for p in peers]):
                return False
            if any(
                common_prefix(peer.request.prompt, prompt[: scope.reusable(peer.request.scope)])
                > peer.sequence.length + _WORTH_WAITING
                for peer in peers
            ):
                return True
            job.sequence = cache.open(match)
            self._fetching.append(job)
        if not job.sequence.fetching:
            if cache.settle(job.sequence):
                self._running.append(job)
                self._fetching.remove(job)
                job.start()
                self._finish_if_done(job)
            else:
                self._fetching.remove(job)
                cache.close(job.sequence)
        return True

    def _step(self, jobs: list[RequestState]) -> None:
        planned = {}
        for share in schedule(jobs, self.runner, self.options):
            with self._failing(share.job):
                planned[share.job] = share.job.plan(share.rows, share.allowance)
        if planned:
            logits = self.runner.run(list(planned.values()))
            rows = logits.split([len(segment.logit_indices) for segment in planned.values()])
            for (job, segment), own in zip(planned.items(), rows, strict=True):
                with self._failing(job):
                    job.absorb(segment, own)
                    self._finish_if_done(job)

    def _finish_if_done(self, job: RequestState) -> None:
        if job.reason is None:
            return
        request, cache = job.request, self.runner.cache
        if request.pin_seconds is not None:
            if cache.is_pinned(request.prompt):
                renew(self._pins.file(request.prompt), request.pin_seconds)
            else:
                cache.add_pin(self._pins.save(job.sequence, request.pin_seconds), fetch=False)
        self._leave(job)
        job.emit(Finished(job.reason, job.cached, len(job.output), job.passes))

    def _leave(self, job: RequestState) -> None:
        with self._lock:
            if job not in self._jobs:
                return
            self._jobs.remove(job)
        for stage in (self._fetching, self._running):
            if job in stage:
                stage.remove(job)
                self.runner.cache.close(job.sequence)
        job.close()

    @contextmanager
    def _failing(self, *jobs: RequestState) -> Iterator[None]:
        """An error ends these jobs, and the engine goes on with the others."""
        try:
            yield
        except BaseException as error:  # A panic in a Rust library is no `Exception`.
            for job in jobs:
                job.emit(
                    error
                    if isinstance(error, Exception)
                    else ModelError(f"The engine failed: {error!r}")
                )
                with suppress(Exception):
                    self._leave(job)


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
    for name in (_THREAD, multimodal.THREAD):  # The first starts the second.
        for thread in threading.enumerate():
            if thread.name == name:
                thread.join()
