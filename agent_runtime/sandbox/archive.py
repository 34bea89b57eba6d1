"""Tar archives, which carry files to and from a container. What comes from one is not trusted."""

import io
import tarfile
from pathlib import Path, PurePosixPath

from agent_runtime._utils.files import is_inside
from agent_runtime.attachments import folder_files
from agent_runtime.errors import SandboxError

MAX_COPY = 128 << 20
TOO_LARGE = f"A copy may hold {MAX_COPY >> 20} MiB. For more, use workspace=."


def unpack(archive: bytes) -> dict[str, bytes]:
    """The regular files of a tar archive, without links, devices or names that lead outside."""
    contents: dict[str, bytes] = {}
    room = MAX_COPY
    try:
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
            for member in tar:
                name = str(PurePosixPath(member.name))
                if not is_inside(name):
                    continue
                if member.islnk():  # A second name for a file earlier in the archive.
                    data = contents.get(str(PurePosixPath(member.linkname)))
                elif member.isreg() and (file := tar.extractfile(member)):
                    data = file.read(room + 1)  # A sparse file can be far larger than its archive.
                else:
                    continue
                if data is not None:
                    contents[name] = data
                    if (room := room - len(data)) < 0:
                        raise SandboxError(TOO_LARGE)
    except tarfile.TarError as error:
        raise SandboxError(f"The sandbox sent a broken archive: {error}.") from None
    return contents


def pack(source: Path, name: str = "", *, attached: bool = False) -> bytes:
    """A tar archive of a file or a folder. Links inside a folder stay links.

    An `attached` one is read-only, and has none of a folder's hidden or ignored files.
    """
    room, name = MAX_COPY, name or own_name(source)
    wanted = None
    if attached and source.is_dir():
        files = [PurePosixPath(name, file.relative_to(source)) for file in folder_files(source)]
        wanted = {name, *(str(path) for file in files for path in (file, *file.parents))}

    def checked(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        nonlocal room
        if wanted and member.name not in wanted:
            return None
        if (room := room - member.size) < 0:
            raise SandboxError(TOO_LARGE)
        if attached:
            member.mode = 0o755 if member.isdir() else 0o555 if member.mode & 0o100 else 0o444
        return member

    archive = io.BytesIO()
    try:
        with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
            tar.add(source.resolve(), name, filter=checked)
    except OSError as error:
        raise SandboxError(f"Cannot copy {error.filename}: {error.strerror}.") from None
    return archive.getvalue()


def own_name(source: Path) -> str:
    return source.resolve().name if source.name in ("", "..") else source.name
