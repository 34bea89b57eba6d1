"""The files that run inside a container."""

from functools import cache
from pathlib import Path

# A wheel holds them beside this module, and a checkout in its top-level `sandbox` folder.
_PACKAGED = Path(__file__).with_name("guest_files")
FOLDER = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "sandbox"


@cache
def source(name: str) -> str:
    return (FOLDER / name).read_text(encoding="utf-8")


def script(name: str) -> str:
    """A shell script without its comments, which would show in the model's `ps`."""
    lines = (line.strip() for line in source(name).splitlines())
    return "\n".join(line for line in lines if not line.startswith("#"))
