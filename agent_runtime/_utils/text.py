"""Reads the text files that users give us, in whichever encoding their programs saved them."""

from pathlib import Path

from agent_runtime.errors import ConfigError

# Added to chardet's confidence. A few accents fit several code pages about equally, and
# Windows-1252 is by far the most used. Its "°C" is also one common character of Big5.
_PRIOR = {"Windows-1252": 0.02, "Big5": -0.1}


def decode_text(data: bytes, name: object) -> str:
    """The text, with no BOM and with "\\n" for every line end. `name` is for the error."""
    import chardet

    guesses = chardet.detect_all(
        data,
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(data) + 1,
        prefer_superset=True,
    )
    best = max(guesses, key=lambda g: g["confidence"] + _PRIOR.get(g["encoding"] or "", 0))
    try:
        text = data.decode(best["encoding"] or "utf-8")
    except UnicodeError:
        raise ConfigError(f"{name} is not text in a known encoding. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    """A file's text, as `decode_text` gives it. Raises ConfigError if it cannot be read."""
    try:
        return decode_text(path.read_bytes(), path)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
