"""Starts processes with `docker exec`, in an image that has no Python for the worker."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any

from agent_runtime.sandbox import guest
from agent_runtime.sandbox.backends.process import Process
from agent_runtime.sandbox.host import pump, run_quietly, start_piped


class ExecProcess(Process):
    def __init__(
        self,
        enter: Sequence[str],
        number: int,
        background: Callable[[Coroutine[Any, Any, None]], object],
        abandon: Callable[[], None],
    ) -> None:
        super().__init__(abandon)
        self._enter = enter
        self._number = number
        self._background = background
        self._input: asyncio.Queue[bytes | None] = asyncio.Queue()

    async def run(self, argv: Sequence[str]) -> int:
        client = await start_piped([*self._command("exec.sh"), *argv])
        assert client.stdin and client.stdout and client.stderr
        feeding = asyncio.create_task(self._feed(client.stdin))
        try:
            await asyncio.gather(
                pump(client.stdout, self.on_output), pump(client.stderr, self.on_reply)
            )
            return await client.wait()
        finally:
            feeding.cancel()
            if client.returncode is None:
                with suppress(ProcessLookupError):
                    client.kill()
                await client.wait()

    def _command(self, script: str) -> list[str]:
        return [*self._enter, "sh", "-c", guest.script(script), str(self._number)]

    async def _feed(self, stdin: asyncio.StreamWriter) -> None:
        while (data := await self._input.get()) is not None:
            stdin.write(data)
        stdin.close()

    def write(self, data: bytes) -> None:
        self._input.put_nowait(data)

    def end_input(self) -> None:
        self._input.put_nowait(None)

    def kill(self) -> None:
        self._background(run_quietly(self._command("kill.sh")))
