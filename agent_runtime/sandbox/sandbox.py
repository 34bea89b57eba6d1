"""The public `Sandbox`. Its state lives on the services loop, so any thread or loop may use it."""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from agent_runtime._utils.files import Files, StrPath
from agent_runtime._utils.portal import services
from agent_runtime.errors import ConfigError, SandboxError
from agent_runtime.run_context import RunContext, current_run
from agent_runtime.sandbox.archive import pack
from agent_runtime.sandbox.backends.backend import SandboxBackend, choose
from agent_runtime.sandbox.backends.process import TIMED_OUT
from agent_runtime.sandbox.output import Execution, with_remarks
from agent_runtime.sandbox.sessions import SandboxSessions
from agent_runtime.sandbox.settings import WORKSPACE, SandboxSettings, parse_size
from agent_runtime.sandbox.tools.definitions import ALL_TOOLS, sandbox_tools
from agent_runtime.tools.source import ToolSource
from agent_runtime.tools.tool import DEFAULT_TIMEOUT, Tool, ToolOutput


class Sandbox(ToolSource):
    """Gives a model `bash` and `python` in a container with no network and none of your files.

    Each run or conversation gets a container of its own. Inside `with`, there is one, which the
    methods here and every agent share. docs/sandbox.md describes the options.
    """

    name = "sandbox"
    delegates: "dict[str, Sandbox] | None" = None
    """Once set, this starts no container: each session's calls run in the entered sandbox that it
    maps to. So one agent can work in the containers of many evaluation tasks at once."""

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
        self._sessions = SandboxSessions(backend, settings)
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
            async with self._sessions.call(None) as call:
                return call.start.restore()

        return await services.call(read())

    def copy_in(self, source: StrPath, folder: str = WORKSPACE) -> None:
        """Copy a file or a folder of the host into `folder`, under its own name."""
        archive = pack(Path(source))

        async def send() -> None:
            async with self._sessions.call(None) as call:
                await call.box.files.copy_in(archive, call.path(folder))

        services.run(send())

    def copy_out(self, path: str, folder: StrPath, overwrite: bool = False) -> list[Path]:
        """Copy a file, or the files under a folder, into the host's `folder`, as `Files.save`."""

        async def fetch() -> Files:
            async with self._sessions.call(None) as call:
                return await call.box.files.copy_out(call.path(path))

        return services.run(fetch()).save(folder, overwrite)

    def __enter__(self) -> Self:
        services.run(self._sessions.enter())
        return self

    def __exit__(self, *_: object) -> None:
        services.run(self._sessions.exit())

    async def __aenter__(self) -> Self:
        await services.call(self._sessions.enter())
        return self

    async def __aexit__(self, *_: object) -> None:
        await services.call(self._sessions.exit())

    async def open(self) -> None:
        """Build the image if it is missing, and start a container without waiting for it."""
        if self.delegates is None:
            await services.call(self._sessions.open())

    def tools(self) -> Sequence[Tool]:
        return self._tools

    async def close(self) -> None:
        if self.delegates is None:
            await services.call(self._sessions.close())

    async def reserve(self, scopes: Collection[str]) -> None:
        """Split `max_containers` evenly among these cache scopes, with at least one for each."""
        await services.call(self._sessions.reserve(scopes))

    @asynccontextmanager
    async def in_use(self, run: RunContext) -> AsyncIterator[None]:
        cleanup = ExitStack()

        async def end() -> None:
            cleanup.close()

        services.submit(self._sessions.begin_run(run, cleanup))  # Work starts in this order.
        try:
            yield
        finally:
            services.submit(end())

    async def end_session(self, session: str) -> None:
        await services.call(self._sessions.end_session(session))

    async def rejoin(self, session: str, used: Collection[str]) -> None:
        if any(tool.name in used for tool in self._tools):
            await services.call(self._sessions.mark_lost(session))

    async def put_files(self, session: str, paths: Sequence[StrPath]) -> list[str]:
        """Show the host's files to a session, read-only. Returns their paths in the sandbox."""
        sources = [Path(path) for path in paths]
        return await services.call(self._sessions.put_files(session, sources)) if paths else []

    async def take_files(self, session: str) -> Files:
        """What the session's calls made or changed in the workspace since the last time.

        Empty with `workspace=`, as those files are on the host already.
        """
        return await services.call(self._sessions.take_files(session))

    async def _run(self, run: RunContext | None, name: str, values: dict[str, str]) -> Execution:
        action, target = self._actions[name], self
        if run and self.delegates is not None:
            if run.session not in self.delegates:
                raise SandboxError("This run was given no container.")
            target = self.delegates[run.session]
        async with target._sessions.call(run, action.exclusive) as call:
            try:
                result = await action.run(call, **values)
            except SandboxError as error:
                result = Execution(str(error), 1)
            remarks, call.box.remarks = call.box.remarks, []
        text, notices = with_remarks(result.text, *remarks), (*result.notices, *remarks)
        if run:
            for notice in notices:
                run.notify(f"{name}: {notice}")
        return replace(result, text=text, notices=notices)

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
