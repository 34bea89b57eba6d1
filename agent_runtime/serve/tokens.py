"""Bearer tokens: the given ones, the one made for the user, and the store that each names."""

import hashlib
import logging
import os
import re
import secrets
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from agent_runtime._utils.home import state_dir
from agent_runtime.errors import ConfigError

log = logging.getLogger("agent_runtime")

_TOKEN = re.compile(r"[!-~]{1,1024}")
_SHAPE = "A token is up to 1,024 ASCII letters, digits or signs, with no space."
_SAFE_LENGTH = 16


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def store_of(token: str) -> Path:
    return state_dir("serve") / f"{digest(token)}.db"


def checked(tokens: Sequence[str]) -> list[str]:
    """No message repeats a token, since messages end up in logs."""
    if isinstance(tokens, str) or not tokens:
        raise ConfigError("tokens must be a list of one or more. Leave it out to have one made.")
    for number, token in enumerate(tokens, 1):
        if not isinstance(token, str) or not _TOKEN.fullmatch(token):
            raise ConfigError(f"Token {number} cannot be used. {_SHAPE}")
        if len(token) < _SAFE_LENGTH:
            log.warning("Token %d is easy to guess. Use %d characters.", number, _SAFE_LENGTH)
    return list(dict.fromkeys(tokens))


def read_tokens(file: Path) -> list[str]:
    """One a line. Blank lines and those that start with # are skipped."""
    try:
        lines = [line.strip() for line in file.read_text("utf-8-sig").splitlines()]
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"Cannot read tokens from {file} as UTF-8 text: {error}") from None
    tokens = {n: line for n, line in enumerate(lines, 1) if line and not line.startswith("#")}
    for number, token in tokens.items():
        if not _TOKEN.fullmatch(token):
            raise ConfigError(f"{file}, line {number}, is not a token. {_SHAPE}")
    if not tokens:
        raise ConfigError(f"{file} holds no token. Write one a line.")
    return list(tokens.values())


def token_file() -> Path:
    return state_dir("serve") / "token"


def made_token() -> str:
    file = token_file()
    if not file.exists():
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:
            print(secrets.token_urlsafe(32), file=draft, flush=True)
            with suppress(FileExistsError):  # Of two servers that start at once, one's stays.
                os.link(draft.name, file)
    log.info("The bearer token is in %s", file)
    return read_tokens(file)[0]
