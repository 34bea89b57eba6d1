"""Files that a run made. Their names may be a model's, so none is trusted."""

import io
import os
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, count
from pathlib import Path, PurePosixPath

from agent_runtime.errors import SandboxError

StrPath = str | os.PathLike[str]

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class Files(Mapping[str, bytes]):
    """The files that a run made, by relative path. `left_out` names those past a limit."""

    def __init__(
        self, contents: Mapping[str, bytes] | None = None, left_out: tuple[str, ...] = ()
    ) -> None:
        self._contents = dict(contents or {})
        self.left_out = left_out
        for name in self._contents:
            if not is_inside(name):
                raise SandboxError(f"{name!r} is not a path inside a folder.")

    def __getitem__(self, name: str) -> bytes:
        return self._contents[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._contents)

    def __len__(self) -> int:
        return len(self._contents)

    def __repr__(self) -> str:
        return f"Files({list(self)})"

    def save(self, folder: StrPath, overwrite: bool = False) -> list[Path]:
        """Write every file under `folder`, and return the paths written. No link is followed.

        If `data.csv` is there already, the new file becomes `data-2.csv`, unless `overwrite`.
        """
        root, written, errors = Path(folder), [], []
        try:
            root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SandboxError(f"Cannot save files under {root}: {error.strerror}.") from None
        for name in self:
            try:
                written.append(root / self._write(root, name, overwrite))
            except OSError as error:  # Save the others first: the sandbox may be gone.
                errors.append(error)
        if errors:
            raise SandboxError(
                f"Cannot save {errors[0].filename!r} under {root}: {errors[0].strerror}. "
                f"Links there are not followed. {len(written)} of {len(self)} files were saved. "
                "Choose an empty folder."
            )
        return written

    def _write(self, root: Path, name: str, overwrite: bool) -> PurePosixPath:
        path = _around_files(root, PurePosixPath(name))
        numbered = (path.with_stem(f"{path.stem}-{n}") for n in count(2))
        candidates = chain([path], (other for other in numbered if str(other) not in self))
        with _open_folder(root, path.parent) as folder:
            for new in candidates:
                with suppress(FileExistsError):
                    fd = os.open(new.name, _CREATE, 0o666, dir_fd=folder)
                    break
            with os.fdopen(fd, "wb") as file:
                file.write(self[name])
            if not overwrite:
                return new
            # Renamed only once it is whole, so that a full disk cannot cost the old file.
            os.replace(new.name, path.name, src_dir_fd=folder, dst_dir_fd=folder)
            return path


def _around_files(root: Path, path: PurePosixPath) -> PurePosixPath:
    """`path`, with a number added to each folder whose name a file under `root` has taken."""
    free = PurePosixPath()
    for part in path.parent.parts:
        names = chain([part], (f"{part}-{n}" for n in count(2)))
        free /= next(name for name in names if not (root / free / name).is_file())
    return free / path.name


def is_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts


@contextmanager
def _open_folder(root: Path, path: PurePosixPath) -> Iterator[int]:
    """By descriptor, as a sandbox that shares the folder could swap in a link after any check."""
    with ExitStack() as stack:
        folder = os.open(root, os.O_DIRECTORY)
        stack.callback(os.close, folder)
        for part in path.parts:
            with suppress(FileExistsError):
                os.mkdir(part, dir_fd=folder)
            folder = os.open(part, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            stack.callback(os.close, folder)
        yield folder


def stamp(path: Path) -> tuple[int, int] | None:
    """Changes when the file does, as when a service reuses a path for another user's upload."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def extract_own(archive: bytes, folder: str) -> None:
    """Unpack a tar archive that this package made."""
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extraction_filter = getattr(tarfile, "tar_filter", None)  # Debian 12's Python has none.
        tar.extractall(folder)
