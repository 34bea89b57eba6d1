"""The public `Sandbox`. Its state lives on the services loop, so any thread or loop may use it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Self

from agent_runtime._utils.files import Files, StrPath
from agent_runtime._utils.portal import services
from agent_runtime.errors import ConfigError, SandboxError
from agent_runtime.run_context import RunContext, current_run
from agent_runtime.sandbox.archive import pack
from agent_runtime.sandbox.backends.choose import SandboxBackend, choose
from agent_runtime.sandbox.backends.process import TIMED_OUT
from agent_runtime.sandbox.host import log
from agent_runtime.sandbox.output import Execution, with_remarks
from agent_runtime.sandbox.sessions import SessionManager
from agent_runtime.sandbox.settings import WORKSPACE, SandboxSettings, parse_size
from agent_runtime.sandbox.tools.definitions import ALL_TOOLS, sandbox_tools
from agent_runtime.tools.source import ToolSource
from agent_runtime.tools.tool import DEFAULT_TIMEOUT, Tool, ToolOutput

_stand_in: ContextVar["Sandbox | None"] = ContextVar("stand_in")


class Sandbox(ToolSource):
    """Gives a model `bash` and `python` in a container with no network and none of your files.

    Each run or conversation gets a container of its own. Inside `with`, there is one, which the
    methods here and every agent share. docs/sandbox.md describes the options.
    """

    name = "sandbox"

    def __init__(
        self,
        image: str | None = None,
        *,
        network: bool = False,
        memory: int | str = "2g",
        cpus: float = 2,
        timeout: float = DEFAULT_TIMEOUT,
        workspace: StrPath | None = None,
        read_only: bool = False,
        packages: Sequence[str] = (),
        stateful: bool = True,
        tools: Sequence[str] = ("bash", "python"),
        processes: int = 512,
        scratch: int | str | None = None,
        idle_timeout: float = 1800,
        max_containers: int = 32,
        base_image: str | None = None,
        runtime: str | None = None,
        backend: str | SandboxBackend | None = None,
    ) -> None:
        if isinstance(packages, str):
            raise ConfigError(f"packages must be a list, such as [{packages!r}].")
        if isinstance(tools, str) or not set(tools) <= set(ALL_TOOLS):
            raise ConfigError(f"tools must be a list out of {list(ALL_TOOLS)}, not {tools!r}.")
        memory = parse_size("memory", memory)
        settings = SandboxSettings(
            image=image,
            base_image=base_image,
            runtime=runtime,
            packages=tuple(packages),
            network=network,
            memory=memory,
            # Scratch space is memory, and filling it must leave room to delete it.
            scratch=memory // 4 if scratch is None else parse_size("scratch", scratch),
            cpus=cpus,
            processes=processes,
            workspace=None if workspace is None else Path(workspace).expanduser().resolve(),
            read_only=read_only,
            timeout=timeout,
            idle_timeout=idle_timeout,
            max_containers=max_containers,
        )
        if not isinstance(backend, SandboxBackend):
            backend = choose(backend, needs_docker=bool(image or base_image or runtime))
        self._backend = backend
        self._dispatcher = SessionManager(backend, settings)
        self._actions = sandbox_tools(stateful)
        self._tools = tuple(self._tool(name) for name in dict.fromkeys(tools))

    @property
    def backend(self) -> str:
        """Either "docker" or "bubblewrap"."""
        return self._backend.name

    def bash(self, command: str) -> Execution:
        """Run a command. The directory and exported variables carry over to the next."""
        return self._direct("bash", command=command)

    def python(self, code: str) -> Execution:
        """Run code as a notebook would, with the last expression echoed and figures as images."""
        return self._direct("python", code=code)

    def read_file(self, path: str) -> Execution:
        return self._direct("read_file", path=path)

    def write_file(self, path: str, content: str) -> Execution:
        return self._direct("write_file", path=path, content=content)

    def edit_file(self, path: str, old: str, new: str) -> Execution:
        """Replace `old`, which must occur exactly once."""
        return self._direct("edit_file", path=path, old=old, new=new)

    def terminal(self, text: str) -> Execution:
        """Type a line, or a key such as "^C", into an interactive shell."""
        return self._direct("terminal", text=text)

    async def call(self, tool: str, /, **arguments: str) -> Execution:
        """The async form of the methods above: `await box.call("bash", command="ls")`."""
        return await services.call(self._run(None, tool, arguments))

    async def shell_state(self) -> str:
        """Commands that give another shell the directory and variables that calls have left."""

        async def read() -> str:
            async with self._dispatcher.call(None) as call:
                return call.start.restore()

        return await services.call(read())

    def copy_in(self, source: StrPath, folder: str = WORKSPACE) -> None:
        """Copy a file or a folder of the host into `folder`, under its own name."""
        archive = pack(Path(source))

        async def send() -> None:
            async with self._dispatcher.call(None) as call:
                await call.box.disk.copy_in(archive, call.path(folder))

        services.run(send())

    def copy_out(self, path: str, folder: StrPath, overwrite: bool = False) -> list[Path]:
        """Copy a file, or the files under a folder, into the host's `folder`, as `Files.save`."""

        async def fetch() -> Files:
            async with self._dispatcher.call(None) as call:
                return await call.box.disk.copy_out(call.path(path))

        return services.run(fetch()).save(folder, overwrite)

    def __enter__(self) -> Self:
        services.run(self._dispatcher.enter())
        return self

    def __exit__(self, *_: object) -> None:
        services.run(self._dispatcher.exit())

    async def __aenter__(self) -> Self:
        await services.call(self._dispatcher.enter())
        return self

    async def __aexit__(self, *_: object) -> None:
        await services.call(self._dispatcher.exit())

    async def open(self) -> None:
        """Build the image if it is missing, and start a container without waiting for it."""
        if _stand_in.get(self) is self:
            await services.call(self._dispatcher.open())

    def tools(self) -> Sequence[Tool]:
        return self._tools

    async def close(self) -> None:
        if _stand_in.get(self) is self:
            await services.call(self._dispatcher.close())

    async def end_session(self, session: str) -> None:
        await services.call(self._dispatcher.end_session(session))

    async def rejoin(self, session: str, used: Collection[str]) -> None:
        if any(tool.name in used for tool in self._tools):
            await services.call(self._dispatcher.lose(session))

    async def put_files(self, session: str, paths: Sequence[StrPath]) -> list[str]:
        """Show the host's files to a session, read-only. Returns their paths in the sandbox."""
        sources = [Path(path) for path in paths]
        return await services.call(self._dispatcher.put_files(session, sources)) if paths else []

    async def take_files(self, session: str) -> Files:
        """What the session's calls made or changed in the workspace since the last time.

        Empty with `workspace=`, as those files are on the host already.
        """
        try:
            return await services.call(self._dispatcher.take_files(session))
        except SandboxError as error:  # Not worth the run's answer.
            log.warning("The files that the run made could not be fetched: %s", error)
            return Files()

    async def _run(self, scope: RunContext | None, name: str, values: dict[str, str]) -> Execution:
        action = self._actions[name]
        async with (_stand_in.get(None) or self)._dispatcher.call(scope, action.exclusive) as call:
            try:
                result = await action.run(call, **values)
            except SandboxError as error:
                result = Execution(str(error), 1)
            untold, call.box.untold = call.box.untold, []
            return replace(result, text=with_remarks(result.text, *untold))

    def _direct(self, name: str, **values: str) -> Execution:
        return services.run(self._run(None, name, values))

    def _tool(self, name: str) -> Tool:
        async def function(**values: str) -> ToolOutput:
            try:
                result = await services.call(self._run(current_run.get(None), name, values))
            except SandboxError as error:
                return ToolOutput("", error=str(error))
            code = result.exit_code
            failure = "Timed out" if code == TIMED_OUT else f"Exit code {code}" if code else None
            return ToolOutput(result.text, result.images, failure)

        action = self._actions[name]
        schema = {
            "type": "object",
            "properties": {key: {"type": "string"} for key in action.parameters},
            "required": list(action.parameters),
        }
        return Tool(name, action.description, schema, function, timeout=None, pinned=True)


@contextmanager
def redirected(target: Sandbox | None) -> Iterator[None]:
    """Within this context, the tools of every `Sandbox` act in `target`, which must be entered.

    Agents do not open or close the others, so with `None` no sandbox works.
    """
    token = _stand_in.set(target)
    try:
        yield
    finally:
        _stand_in.reset(token)
