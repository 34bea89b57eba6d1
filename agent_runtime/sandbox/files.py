"""Files on the host's side of a copy. Their names may be a model's, so none is trusted."""

import io
import os
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath

from agent_runtime.errors import SandboxError

MAX_COPY = 128 << 20
TOO_LARGE = f"A copy may hold {MAX_COPY >> 20} MiB. For more, use workspace=."


class Files(Mapping[str, bytes]):
    """Contents by relative path. `left_out` names the files that were past a limit."""

    def __init__(
        self, contents: Mapping[str, bytes] | None = None, left_out: tuple[str, ...] = ()
    ) -> None:
        self._contents = dict(contents or {})
        self.left_out = left_out
        for name in self._contents:
            if not _is_inside(name):
                raise SandboxError(f"{name!r} is not a path inside a folder.")

    def __getitem__(self, name: str) -> bytes:
        return self._contents[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._contents)

    def __len__(self) -> int:
        return len(self._contents)

    def __repr__(self) -> str:
        return f"Files({list(self)})"

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write every file under `folder`, replacing any of the same name. No link is followed."""
        root = Path(folder)
        try:
            root.mkdir(parents=True, exist_ok=True)
            for name, data in self.items():
                _write_beneath(root, PurePosixPath(name), data)
        except OSError as error:
            raise SandboxError(
                f"Cannot save {error.filename!r} under {root}: {error.strerror}. "
                "Links there are not followed. Choose an empty folder."
            ) from None
        return [root / name for name in self]


def _is_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts


def _write_beneath(root: Path, path: PurePosixPath, data: bytes) -> None:
    # By descriptor, as a sandbox that shares the folder could swap in a link after any check.
    with ExitStack() as stack:
        folder = os.open(root, os.O_DIRECTORY)
        stack.callback(os.close, folder)
        for part in path.parent.parts:
            with suppress(FileExistsError):
                os.mkdir(part, dir_fd=folder)
            folder = os.open(part, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            stack.callback(os.close, folder)
        with suppress(FileNotFoundError):
            os.unlink(path.name, dir_fd=folder)
        fd = os.open(path.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
        with os.fdopen(fd, "wb") as file:
            file.write(data)


def unpack(archive: bytes) -> dict[str, bytes]:
    """The regular files of a tar archive, without links, devices or names that lead outside."""
    contents: dict[str, bytes] = {}
    room = MAX_COPY
    try:
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
            for member in tar:
                name = str(PurePosixPath(member.name))
                if not _is_inside(name):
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


def pack(source: Path) -> bytes:
    """A tar archive of a file or a folder. Links inside a folder stay links."""
    room = MAX_COPY

    def checked(member: tarfile.TarInfo) -> tarfile.TarInfo:
        nonlocal room
        if (room := room - member.size) < 0:
            raise SandboxError(TOO_LARGE)
        return member

    archive = io.BytesIO()
    try:
        with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
            real = source.resolve()
            name = real.name if source.name in ("", "..") else source.name
            tar.add(real, name, filter=checked)
    except OSError as error:
        raise SandboxError(f"Cannot copy {error.filename}: {error.strerror}.") from None
    return archive.getvalue()
