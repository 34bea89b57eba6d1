"""What a call printed, in bounded memory and as text that a model can read."""

import re
from dataclasses import dataclass, field

from agent_runtime.messages import Image

KEPT_BYTES = 128 << 10
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ufffd]")


@dataclass(frozen=True)
class Execution:
    """The outcome of one call in a sandbox."""

    text: str
    """stdout and stderr as they came, then any remarks of the sandbox, each in square brackets."""
    exit_code: int = 0
    images: tuple[Image, ...] = ()
    notices: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """What was lost, stopped or left out. `text` says so too."""


class Capture:
    """Keeps the first and the last `keep` bytes of a stream."""

    def __init__(self, keep: int = KEPT_BYTES) -> None:
        self._keep = keep
        self.head = bytearray()
        self._tail = bytearray()
        self.total = 0

    def add(self, data: bytes) -> None:
        self.total += len(data)
        room = self._keep - len(self.head)
        self.head += data[:room]
        self._tail += data[room:]
        del self._tail[: -self._keep]

    @property
    def ends_line(self) -> bool:
        return (self._tail or self.head).endswith(b"\n")

    @property
    def dropped(self) -> int:
        return self.total - len(self.head) - len(self._tail)

    def omissions(self) -> tuple[str, ...]:
        """A sentence for the caller, if `text` shows only a part."""
        if not self.dropped:
            return ()
        return (f"{self.dropped:,} of {self.total:,} bytes of output were left out.",)

    def text(self) -> str:
        if not self.dropped:
            return _readable(self.head + self._tail)
        head, tail = _readable(self.head), _readable(self._tail)
        return f"{head}\n[{self.dropped:,} bytes left out]\n{tail}"


def _readable(data: bytearray) -> str:
    text = _ESCAPES.sub("", data.decode(errors="replace"))
    clean, count = _UNPRINTABLE.subn("\ufffd", text)
    if count > 8 and count > len(text) / 4:
        return f"[{len(data):,} bytes of binary data, ending {bytes(data[-24:])!r}]"
    return clean


def with_remarks(text: str, *remarks: str) -> str:
    if remarks and text and not text.endswith("\n"):
        text += "\n"
    return text + "\n".join(f"[{remark}]" for remark in remarks)
