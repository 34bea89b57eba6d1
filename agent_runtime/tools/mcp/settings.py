"""One server's address and options, and the secrets to hide in messages about it."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import parse_qsl, urlsplit

from agent_runtime.errors import ConfigError

if TYPE_CHECKING:
    import httpx2

LAUNCHERS = re.compile(r"npx|bunx|uvx|node|python[\d.]*")
MAX_MESSAGE_BYTES = 64 * 2**20  # The library's 1 MiB is less than one screenshot.
# Beyond the library's few, a server inherits what it needs to reach the network and to read text.
INHERITED = re.compile(
    r"(HTTPS?|ALL|NO)_PROXY|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL|AWS)_CA_BUNDLE|GIT_SSL_CAINFO"
    r"|NODE_(EXTRA_CA_CERTS|USE_ENV_PROXY|USE_SYSTEM_CA)|NPM_CONFIG_(CAFILE|(HTTPS_|NO)?PROXY)"
    r"|(PIP|DENO)_CERT|UV_(NATIVE_TLS|SYSTEM_CERTS)|LANG|LC_ALL|TZ|TMPDIR",
    re.IGNORECASE,
)
SHORTEST_SECRET = 8  # Hiding values such as "1" or "debug" would garble every message.


@dataclass(frozen=True)
class Progress:
    """A server's report on a call that is still running."""

    tool: str
    done: float
    total: float | None
    message: str | None


@dataclass(frozen=True, repr=False)
class StdioAddress:
    """The command that starts a local server."""

    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: Path | None

    def default_name(self) -> str:
        program, *arguments = self.argv
        if LAUNCHERS.fullmatch(Path(program).name) and not {"-c", "-e"} & set(arguments):
            program = next((word for word in arguments if not word.startswith("-")), program)
        return Path(Path(program).name.split("@")[0]).stem

    def inherited(self) -> dict[str, str]:
        """The variables passed on from this process, unless `env` sets them in either case."""
        own = {name.upper() for name in self.env}
        return {
            name: value
            for name, value in os.environ.items()
            if INHERITED.fullmatch(name) and name.upper() not in own
        }

    def secrets(self) -> Iterable[str]:
        yield from self.env.values()
        for value in self.inherited().values():
            yield from re.findall(r":([^:/]+)@", value)  # A proxy's password.


@dataclass(frozen=True, repr=False)
class HTTPAddress:
    """The URL of a remote server, and the credentials for it."""

    url: str
    headers: Mapping[str, str]
    token: str | None
    auth: "httpx2.Auth | Literal['oauth'] | None"
    transport: Literal["http", "sse"] | None

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise ConfigError("An MCP server's URL must look like https://host[:port]/path.")
        if self.transport not in ("http", "sse", None):
            raise ConfigError(f"transport must be 'http' or 'sse', not {self.transport!r}.")
        if isinstance(self.auth, str) and self.auth != "oauth":
            raise ConfigError("auth must be 'oauth' or an httpx2.Auth. Pass a token as token=.")
        if self.token and self.auth:
            raise ConfigError("Pass token or auth, not both.")
        for key, value in {**self.headers, "token": self.token or ""}.items():
            if not (value.isascii() and value.isprintable()):
                raise ConfigError(f"The value of {key!r} must be one line of ASCII text.")

    def default_name(self) -> str:
        return urlsplit(self.url).hostname or "mcp"

    def secrets(self) -> Iterable[str]:
        parts = urlsplit(self.url)
        yield from (self.url, self.token or "", parts.password or "")
        yield from (value for _, value in parse_qsl(parts.query))
        yield from (value.split(" ")[-1] for value in self.headers.values())


@dataclass(frozen=True)
class ServerSettings:
    """The options of `MCP` that its client and connections need."""

    name: str
    address: StdioAddress | HTTPAddress
    timeout: float
    startup_timeout: float
    on_progress: Callable[[Progress], object] | None
    parallel: bool
    allows: Callable[[str], bool]

    def redact(self, text: str) -> str:
        for secret in sorted(self.address.secrets(), key=len, reverse=True):
            if len(secret) >= SHORTEST_SECRET:
                text = text.replace(secret, "***")
        return text


def split_command(command: str | os.PathLike[str] | Sequence[str]) -> list[str]:
    """The words of a command. No shell runs it, and a program's path may hold spaces."""
    if isinstance(command, str) and not shutil.which(command):
        try:
            words = shlex.split(command, posix=os.name == "posix")
        except ValueError as error:
            raise ConfigError(f"Cannot read the MCP command: {error}.") from None
        if os.name != "posix":  # That mode keeps a path's backslashes, but its quotes too.
            words = [re.sub(r'^"(.*)"$', r"\1", word) for word in words]
    elif isinstance(command, str | os.PathLike):
        words = [os.fspath(command)]
    else:
        words = [os.fspath(word) for word in command]
    if not words or not words[0]:
        raise ConfigError("The MCP command is empty. Give a program to run, or a URL.")
    return words
