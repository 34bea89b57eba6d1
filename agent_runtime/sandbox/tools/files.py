"""The file tools, and copies. They run the container's own programs, so with its own rights."""

import posixpath
import re

from agent_runtime._utils.files import Files
from agent_runtime._utils.portal import in_thread
from agent_runtime.errors import SandboxError
from agent_runtime.messages import Image
from agent_runtime.sandbox.archive import MAX_COPY, TOO_LARGE, unpack
from agent_runtime.sandbox.backends.container import Container
from agent_runtime.sandbox.output import Capture, Execution
from agent_runtime.sandbox.settings import WORKSPACE
from agent_runtime.sandbox.tools.shell import check_argument, encode

COPY_SECONDS = 120
MAX_FILE = 8 << 20
MAX_MADE_FILES = 1000
_IMAGE_TYPES = {b"\x89PNG\r\n": "image/png", b"\xff\xd8\xff": "image/jpeg"}


class ContainerFiles:
    """Reads and writes by absolute path. If `tracked`, it can tell which files calls have made."""

    def __init__(self, container: Container, tracked: bool) -> None:
        self.tracked = tracked
        self._container = container
        self._seen: dict[str, str] = {}

    async def read(self, path: str) -> Execution:
        data = await self._read(path)
        for magic, media_type in _IMAGE_TYPES.items():
            if data.startswith(magic):
                return Execution(f"The image {path}", images=(Image(data, media_type),))
        shown = Capture()
        shown.add(data)
        return Execution(shown.text(), notices=shown.omissions())

    async def write(self, path: str, content: str) -> Execution:
        await self._write(path, encode("The content", content))
        return Execution(f"Wrote {path}")

    async def edit(self, path: str, old: str, new: str) -> Execution:
        data, before = await self._read(path), encode("old", old)
        if not old or before not in data:
            raise SandboxError(f"old is not in {path}. Copy it exactly from the file.")
        if data.find(before) != data.rfind(before):
            raise SandboxError(f"old is in {path} more than once. Include more text around it.")
        await self._write(path, data.replace(before, encode("new", new)))
        return Execution(f"Edited {path}")

    async def copy_in(self, archive: bytes, folder: str) -> None:
        """Unpack `archive`. Its files do not count as made in the sandbox."""
        before = await self._listing() if self.tracked else {}
        await self._run('mkdir -p "$1" && cd "$1" && tar -xof -', folder, stdin=archive)
        if self.tracked:
            self._seen.update((await self._listing()).items() - before.items())

    async def link(self, path: str) -> None:
        """Give `path` its bare name in the workspace too, if that is ours and the name is free."""
        if self.tracked:
            await self._run('ln -s "$1" "$2/" 2>/dev/null; true', path, WORKSPACE)

    async def copy_out(self, path: str) -> Files:
        parent, name = posixpath.split(posixpath.normpath(path))
        script = """cd "$1" || exit
            if [ -d "./$2" ]; then cd "./$2" && tar -cf - .; else tar -chf - "./$2"; fi"""
        archive = await self._run(script, parent, name)
        return Files(await in_thread(lambda: unpack(archive)))

    async def made(self) -> Files:
        """The workspace's new and changed files since the last time, within the limits."""
        listing = await self._listing()
        changes = dict(sorted(listing.items() - self._seen.items()))
        wanted: list[str] = []
        room = MAX_COPY
        for name, stamp in changes.items():
            cost = int(stamp.split()[0]) + 2048  # With its headers.
            if cost <= room and len(wanted) < MAX_MADE_FILES:
                wanted.append(f"./{name}")
                room -= cost
        contents = {}
        if wanted:
            # A background process may delete a file meanwhile, which must not cost the others.
            script = 'cd "$1" && shift && tar -cf - "$@"; true'
            archive = await self._run(script, WORKSPACE, *wanted)
            contents = await in_thread(lambda: unpack(archive))
        self._seen = listing
        return Files(contents, tuple(name for name in changes if name not in contents))

    async def _listing(self) -> dict[str, str]:
        """Each file's size, inode and time of change. Caches, .git and .venv are skipped."""
        # Two slashes separate the fields, since a path can contain anything else.
        script = """cd "$1" && find . -name .git -prune -o -name .venv -prune \
            -o -name '.*cache' -prune -o -name __pycache__ -prune -o -type f \
            -exec stat -c '%s %i %z//%n//' {} +; true"""
        listing = (await self._run(script, WORKSPACE)).decode(errors="surrogateescape")
        rows = (row.partition("//./") for row in listing.split("//\n"))
        return {name: stamp for stamp, _, name in rows if re.match(r"[0-9]{1,19} ", stamp)}

    async def _read(self, path: str) -> bytes:
        script = '[ -f "$1" ] || { echo "$1 is not a file." >&2; exit 1; }; head -c "$2" "$1"'
        data = await self._run(script, path, str(MAX_FILE + 1))
        if len(data) > MAX_FILE:
            raise SandboxError(f"{path} is over {MAX_FILE >> 20} MiB. Use bash on a part of it.")
        return data

    async def _write(self, path: str, data: bytes) -> None:
        await self._run('mkdir -p "${1%/*}/" && cat >"$1"', path, stdin=data)

    async def _run(self, script: str, *arguments: str, stdin: bytes | None = None) -> bytes:
        if stdin is not None:  # By count, as the engine can lose the end of its input.
            script = f"head -c {len(stdin)} | {{ {script}; }}"
        process = self._container.spawn([self._container.shell, "-c", script, "sh", *arguments])
        output = process.output = Capture(MAX_COPY + (1 << 20))
        process.write(stdin or b"")
        if await process.finish(COPY_SECONDS):
            complaint = process.reply[:500].decode(errors="replace").strip()
            raise SandboxError(" ".join([complaint, *process.remarks]).strip() or "It failed.")
        if output.total > len(output.head):
            raise SandboxError(TOO_LARGE)
        return bytes(output.head)


def resolve(directory: str, path: str) -> str:
    check_argument("The path", path)
    return posixpath.join(directory, path)
