"""What an agent must start and stop: its tools' sources, its model and its runs."""

import asyncio
import os
import weakref
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress

from agent_runtime._utils.portal import CLEANUP_SECONDS, in_thread, services
from agent_runtime.errors import ConfigError
from agent_runtime.models.load import ModelSource, is_factory, is_model, resolve_model
from agent_runtime.models.model import Model
from agent_runtime.models.profile import ProfileOverride
from agent_runtime.tools.registry import ToolRegistry


class AgentResources:
    """Opens the model and the tool sources on first use, from any loop, and closes them."""

    def __init__(
        self, model: ModelSource, registry: ToolRegistry, profile: ProfileOverride | None = None
    ) -> None:
        if not (
            is_model(model) or is_factory(model) or isinstance(model, str | os.PathLike | None)
        ):
            raise ConfigError(
                f"model is a name, a folder or what load_model returns, not {model!r}. "
                "Tools go in tools=[...]."
            )
        self._given, self._registry = model, registry
        self._profile = profile
        self._model: Model | None = None
        self._loading: asyncio.Task[Model] | None = None
        self._lock = asyncio.Lock()
        self._runs: dict[asyncio.Task[object], Future[None]] = {}
        self._when_forgotten: weakref.finalize[..., AgentResources] | None = None

    async def open(self) -> Model:
        self._registry.check_process()
        return self._model or await services.call(self._open())

    async def close(self) -> None:
        """Cancel the runs in progress, then stop the sources."""
        runs = {
            task: ended
            for task, ended in list(self._runs.items())
            if task is not asyncio.current_task()
        }
        for task in runs:
            with suppress(RuntimeError):  # Its loop has closed.
                task.get_loop().call_soon_threadsafe(task.cancel)
        if runs:
            await asyncio.wait([*map(asyncio.wrap_future, runs.values())], timeout=CLEANUP_SECONDS)
        await services.call(self._close())

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Model]:
        task = asyncio.current_task()
        assert task is not None
        self._runs[task] = Future()
        try:
            yield await self.open()
        finally:
            self._runs.pop(task).set_result(None)

    async def _open(self) -> Model:
        async with self._lock:
            if self._model is None:
                # Sources go first: they fail fast, and a sandbox starts while the model loads.
                await self._registry.open()
                try:
                    self._model = await self._loaded()
                except BaseException:
                    await self._registry.close()
                    raise
                self._when_forgotten = weakref.finalize(self, _close_soon, self._registry)
            return self._model

    async def _loaded(self) -> Model:
        """A load cannot be stopped, so a cancelled run leaves it for the next."""
        self._loading = self._loading or asyncio.ensure_future(in_thread(self._load))
        try:
            return await asyncio.shield(self._loading)
        finally:
            if self._loading.done():
                self._loading = None

    def _load(self) -> Model:
        model = resolve_model(self._given)
        return model if self._profile is None else model.with_profile(self._profile)

    async def _close(self) -> None:
        async with self._lock:
            self._model = None
            if self._when_forgotten and self._when_forgotten.detach():
                await self._registry.close()


def _close_soon(registry: ToolRegistry) -> None:
    services.submit(registry.close())
