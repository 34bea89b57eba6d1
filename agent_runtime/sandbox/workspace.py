"""Lets root share a folder with a sandbox whose code does not run as root.

Otherwise that code could leave a setuid-root program on the host. It runs in a group of its own,
and a POSIX ACL gives that group access to the folder for as long as the sandbox is open.
"""

import errno
import fcntl
import os
import re
import stat
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from agent_runtime.errors import SandboxError

SANDBOX_ID = 65530
"""A user and group id that neither Debian nor systemd gives out."""

# Linux keeps an ACL in an extended attribute: a version, then (tag, permissions, id) in order.
_ACCESS, _DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
_VERSION, _ENTRY = struct.pack("<I", 2), struct.Struct("<HHI")
_OWNER, _GROUP, _MASK, _OTHERS = ((tag, 0xFFFFFFFF) for tag in (0x01, 0x04, 0x10, 0x20))
_SANDBOX = (0x08, SANDBOX_ID)
_Acl = dict[tuple[int, int], int]


def workspace_user(folder: Path | None) -> tuple[int, int]:
    """The host's user and group that sandboxed code acts as."""
    if os.geteuid():
        return os.geteuid(), os.getegid()
    return (folder.stat().st_uid if folder else 0) or SANDBOX_ID, SANDBOX_ID


@contextmanager
def shared_with_sandbox(folder: Path | None, read_only: bool) -> Iterator[None]:
    """The last sandbox to leave a folder removes the access, also any that a killed one left."""
    if not folder or os.geteuid() or sys.platform != "linux":
        yield
        return
    umask = int(re.findall(r"Umask:\s*(\d+)", Path("/proc/self/status").read_text())[0], 8)
    grant = partial(_grant, read_only=read_only, umask=umask)
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_SH)
        _check(folder, grant)
        _apply(grant, folder)
        yield
    finally:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _apply(_revoke, folder)
        os.close(lock)


def _check(folder: Path, grant: Callable[[str, int], None]) -> None:
    status = folder.stat()
    try:
        grant(str(folder), status.st_mode)
    except OSError as error:
        if status.st_uid == 0 and error.errno != errno.EROFS:
            raise SandboxError(
                f"Sandboxed code never runs as root, and {folder} takes no ACL to let it in "
                f"({error.strerror}). Give the folder to another user, or run as one."
            ) from None


def _apply(change: Callable[[str, int], None], folder: Path) -> None:
    """Visit by descriptor, as code in another sandbox could swap a file for a link meanwhile."""
    for _, _, files, parent in os.fwalk(folder):
        for name in (".", *files):
            with suppress(OSError):
                fd = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
                try:
                    mode = os.fstat(fd).st_mode
                    if stat.S_ISDIR(mode) or stat.S_ISREG(mode):
                        change(f"/proc/self/fd/{fd}", mode)
                finally:
                    os.close(fd)


def _grant(path: str, mode: int, *, read_only: bool, umask: int) -> None:
    if stat.S_ISREG(mode) and mode & (stat.S_ISUID | stat.S_ISGID):
        return
    wanted = mode >> 6 & (5 if read_only else 7)
    if read_only and wanted & mode == wanted:  # Anyone may read it.
        return
    _add(path, _ACCESS, mode, wanted)
    if stat.S_ISDIR(mode) and not read_only:  # For the files that the host adds later.
        _add(path, _DEFAULT, 0o777 & ~umask, 7)


def _add(path: str, name: str, mode: int, permissions: int) -> None:
    acl = _read(path, name) or {_OWNER: mode >> 6 & 7, _GROUP: mode >> 3 & 7, _OTHERS: mode & 7}
    acl = _unmasked(acl)
    _write(path, name, acl | {_SANDBOX: acl.get(_SANDBOX, 0) | permissions})


def _revoke(path: str, mode: int) -> None:
    for name in (_ACCESS, _DEFAULT) if stat.S_ISDIR(mode) else (_ACCESS,):
        acl = _unmasked(_read(path, name))
        if acl.pop(_SANDBOX, None) is None:
            continue
        if name == _DEFAULT and len(acl) == 3:
            os.removexattr(path, name)
        else:
            _write(path, name, acl)


def _unmasked(acl: _Acl) -> _Acl:
    """The permissions in effect, so that a wider mask gives no one else more."""
    mask = acl.pop(_MASK, 7)
    return {key: bits if key in (_OWNER, _OTHERS) else bits & mask for key, bits in acl.items()}


def _read(path: str, name: str) -> _Acl:
    if name not in os.listxattr(path):
        return {}
    entries = _ENTRY.iter_unpack(os.getxattr(path, name)[len(_VERSION) :])
    return {(tag, id): bits for tag, bits, id in entries}


def _write(path: str, name: str, acl: _Acl) -> None:
    """Linux stores an access ACL with no named entry as a plain mode."""
    if len(acl) > 3:
        mask = 0
        for key in acl.keys() - {_OWNER, _OTHERS}:
            mask |= acl[key]
        acl = acl | {_MASK: mask}
    entries = (_ENTRY.pack(tag, acl[tag, id], id) for tag, id in sorted(acl))
    os.setxattr(path, name, _VERSION + b"".join(entries))
