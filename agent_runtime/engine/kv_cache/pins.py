"""Pinned prefixes: the only part of the KV cache that outlives the process.

A pin is a zip file, whose checksums reveal damage: `manifest.json`, then one entry for each page.
Its name is a hash of the weights, the kernel and the tokens. Its modification time is its expiry.
"""

import hashlib
import json
import os
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agent_runtime._utils.home import replacing, state_dir
from agent_runtime.engine.kv_cache.offload import pack
from agent_runtime.engine.kv_cache.pages import Sequence
from agent_runtime.errors import ModelError

MAX_BYTES = 8 << 30
_FORMAT = 1


@dataclass(frozen=True)
class Pin:
    """A pinned prefix and its file."""

    file: Path
    tokens: list[int]

    @property
    def expires(self) -> float:
        try:
            return self.file.stat().st_mtime
        except OSError:
            return 0.0


@dataclass(frozen=True)
class PinnedPage:
    """One packed page in a pin's file."""

    file: Path
    index: int

    def read(self) -> bytes:
        with self.file.open(
            "rb"
        ) as opened:  # A file that cannot be opened now may still be intact.
            try:
                return zipfile.ZipFile(opened).read(str(self.index))
            except Exception:
                self.file.unlink(missing_ok=True)  # So that pinning it again writes a new file.
                raise


class PinStore:
    """Saves and finds the pins of one model and kernel."""

    def __init__(self, fingerprint: str, page_size: int, *, exact: bool) -> None:
        self._model = hashlib.sha256(repr((_FORMAT, fingerprint, page_size)).encode()).hexdigest()
        self._exact = exact

    def file(self, tokens: list[int]) -> Path:
        content = hashlib.sha256(json.dumps(tokens).encode()).hexdigest()
        return state_dir("pins") / f"{self._model[:16]}-{content[:32]}.zip"

    def load(self) -> list[Pin]:
        """This model's valid pins, the longest-lived first. Expired files are deleted."""
        pins = []
        for _, _, file in reversed(_unexpired()):
            if file.name.startswith(self._model[:16]):
                with suppress(Exception), zipfile.ZipFile(file) as archive:
                    tokens = json.loads(archive.read("manifest.json"))["tokens"]
                    if self.file(tokens) == file:
                        pins.append(Pin(file, tokens))
        return pins

    def save(self, sequence: Sequence, ttl: float) -> Pin:
        """Pin all of a sequence's computed tokens."""
        tokens = [token for page in sequence.pages for token in page.tokens][: sequence.length]
        pin = Pin(self.file(tokens), tokens)
        try:
            with replacing(pin.file) as temporary:
                with zipfile.ZipFile(temporary, "w") as archive:
                    archive.writestr("manifest.json", json.dumps({"tokens": tokens}))
                    for index, start in enumerate(range(0, len(tokens), sequence.page_size)):
                        count = min(sequence.page_size, len(tokens) - start)
                        data = pack(sequence.pages[index], count, exact=self._exact)
                        archive.writestr(str(index), data)
                        if temporary.stat().st_size > MAX_BYTES:
                            raise OSError(f"it takes more than the limit of {MAX_BYTES:,} bytes")
                _make_room(temporary.stat().st_size)
                renew(temporary, ttl)
        except OSError as error:
            raise ModelError(f"Cannot pin {len(tokens):,} tokens: {error}") from None
        return pin


def renew(file: Path, ttl: float) -> None:
    os.utime(file, (time.time(), time.time() + ttl))


def _unexpired() -> list[tuple[float, int, Path]]:
    """Every model's pins as expiry, size and file, the next to expire first."""
    found = []
    for file in state_dir("pins").glob("*.zip"):
        with suppress(OSError):
            status = file.stat()
            if status.st_mtime > time.time():
                found.append((status.st_mtime, status.st_size, file))
            else:
                file.unlink()
    return sorted(found)


def _make_room(needed: int) -> None:
    pins = _unexpired()
    while pins and needed + sum(size for _, size, _ in pins) > MAX_BYTES:
        pins.pop(0)[2].unlink(missing_ok=True)
