"""The values that every layer shares."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Image:
    data: bytes = field(repr=False)
    media_type: str = "image/png"
