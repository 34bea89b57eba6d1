"""Config files, as Claude Desktop, Claude Code, Cursor and VS Code write them."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, ValidationError

from agent_runtime.errors import ConfigError
from agent_runtime.tools.mcp.settings import split_command

STRING = r'("(?:[^"\\\n]|\\.)*")'
COMMENT = re.compile(STRING + r"|//[^\n]*|/\*[\s\S]*?\*/")
TRAILING_COMMA = re.compile(STRING + r"|,(?=\s*[}\]])")
VARIABLE = re.compile(r"\$\{([^{}]+)\}")
# JSON reads "C:\temp" without complaint, as a tab.
BARE_WINDOWS_PATH = re.compile(r'"[A-Za-z]:\\(?![\\/"]|u[0-9a-fA-F]{4})')
ENV_LINE = re.compile(
    r"""(?:export\s+)?([\w.]+)\s*=\s*(?:"(.*?)"|'(.*?)'|(?!["'])(.*?))(?:\s+#.*)?"""
)

Scalar = str | bool | int
Kind = Literal["stdio", "sse", "http", "streamablehttp"]


def _word(value: object) -> object:
    """`streamable-http`, `streamable_http` and `streamableHttp` are one word."""
    return re.sub(r"[\s_-]", "", value).lower() if isinstance(value, str) else value


class ServerEntry(BaseModel):
    """One server, by lower-case keys. Others are ignored, because every client adds its own."""

    type: Annotated[Kind | None, BeforeValidator(_word)] = None
    command: str | None = None
    args: list[Scalar] | None = None
    env: dict[str, Scalar | None] | None = None
    env_file: str | None = Field(None, alias="envfile")
    cwd: str | None = None
    url: str | None = Field(None, validation_alias=AliasChoices("url", "serverurl"))
    headers: dict[str, Scalar] | None = None
    oauth: bool | dict[str, Any] | None = None


class ConfigFile:
    def __init__(self, path: Path, inputs: Mapping[str, str]) -> None:
        document = _lower_keys(_parse(path))
        settings = document.get("mcp")
        section = settings if isinstance(settings, dict) else document
        servers = document.get("mcpservers", section.get("servers"))
        if not isinstance(servers, dict):
            raise ConfigError(f'{path} needs an "mcpServers" or "servers" object, keyed by name.')
        self._servers = {name: _lower_keys(entry) for name, entry in servers.items()}
        folder = path.absolute().parent
        self._workspace = folder.parent if folder.name in (".vscode", ".cursor") else folder
        declared = section.get("inputs")
        self._inputs = {
            item.get("id"): _text(item["default"])
            for item in (declared if isinstance(declared, list) else ())
            if isinstance(item, dict) and isinstance(item.get("id"), str) and "default" in item
        }
        self._answers = inputs

    def names(self) -> list[str]:
        return [name for name, entry in self._servers.items() if not _disabled(entry)]

    def options(self, name: str) -> dict[str, Any]:
        """The arguments of `MCP` for one server."""
        try:
            entry = ServerEntry.model_validate(self._servers[name])
        except ValidationError as error:  # Its own text quotes values, which may be secret.
            first = error.errors()[0]
            problem = f"{first['loc'][0]}: {first['msg']}" if first["loc"] else "Not an object"
            raise ConfigError(f"{problem}.") from None
        if entry.command and not entry.url:
            return self._command(entry, entry.command)
        if entry.url and not entry.command:
            return self._endpoint(entry, entry.url)
        raise ConfigError('Give it either a "command" or a "url".')

    def _command(self, entry: ServerEntry, command: str) -> dict[str, Any]:
        env = _read_env(self._path(entry.env_file)) if entry.env_file else {}
        env |= {k: self._expand(v, env) for k, v in (entry.env or {}).items() if v is not None}
        words = [command.strip(), *entry.args] if entry.args else self._words(command.strip(), env)
        return {
            "command_or_url": [self._expand(word, env) for word in words],
            "env": env,
            "cwd": self._path(entry.cwd) if entry.cwd else None,
        }

    def _words(self, line: str, env: Mapping[str, str]) -> list[str]:
        """Cursor accepts a whole command line. A variable's value stays within its word."""
        masked = VARIABLE.sub(lambda match: match[0].replace(" ", "\0"), line)
        if " " not in masked or shutil.which(self._expand(line, env)):
            return [line]
        return [word.replace("\0", " ") for word in split_command(masked)]

    def _endpoint(self, entry: ServerEntry, url: str) -> dict[str, Any]:
        url = self._expand(url, {}).strip()
        if "://" not in url:
            raise ConfigError("Its url must start with https:// or http://.")
        return {
            "command_or_url": url,
            "headers": {k: self._expand(v, {}) for k, v in (entry.headers or {}).items()},
            # VS Code's "http" falls back to SSE, so only "sse" settles the matter.
            "transport": "sse" if entry.type == "sse" else None,
            "auth": None if entry.oauth in (None, False) else "oauth",
        }

    def _path(self, value: str) -> Path:
        return self._workspace / Path(self._expand(value, {})).expanduser()

    def _expand(self, value: Scalar, env: Mapping[str, str]) -> str:
        return VARIABLE.sub(lambda match: self._variable(match[1], env), _text(value))

    def _variable(self, reference: str, env: Mapping[str, str]) -> str:
        built_in = {
            "workspaceFolder": str(self._workspace),
            "workspaceFolderBasename": self._workspace.name,
            "userHome": str(Path.home()),
            "pathSeparator": os.sep,
            "/": os.sep,
        }
        if reference in built_in:
            return built_in[reference]
        if reference.startswith("input:"):
            key = reference.removeprefix("input:")
            name = re.sub(r"\W", "_", key).upper()
            value = self._answers.get(key, os.environ.get(name, self._inputs.get(key)))
        else:
            name, has_default, default = reference.removeprefix("env:").partition(":-")
            value = env.get(name, os.environ.get(name))
            if has_default:
                value = value or default
        if value is None:
            raise ConfigError(f"It uses ${{{reference}}}: set the environment variable {name}.")
        return value


def _disabled(entry: object) -> bool:
    return isinstance(entry, dict) and (
        _word(entry.get("disabled")) in (True, "true")
        or _word(entry.get("enabled")) in (False, "false")
    )


def _lower_keys(node: Any) -> Any:
    return {key.lower(): value for key, value in node.items()} if isinstance(node, dict) else node


def _text(value: Scalar) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8. Save it as UTF-8.") from None


def _parse(path: Path) -> dict[str, Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        merged = dict(pairs)
        for key, value in pairs:
            if merged[key] != value:
                raise ConfigError(f"{path} gives {key!r} twice. Rename or remove one.")
        return merged

    text = _read(path)
    # VS Code allows both. Blanking them keeps the positions in error messages true.
    for extra in (COMMENT, TRAILING_COMMA):
        text = extra.sub(lambda match: match[1] or re.sub(r".", " ", match[0]), text)
    if bare := BARE_WINDOWS_PATH.search(text):
        line = text.count("\n", 0, bare.start()) + 1
        raise ConfigError(f"{path} has a Windows path on line {line}. Write each \\ as \\\\ or /.")
    try:
        # Decimals stay as typed: as a number, the argument 3.10 would become 3.1.
        document = json.loads(text, object_pairs_hook=unique, parse_float=str)
    except json.JSONDecodeError as error:
        raise ConfigError(f"{path} is not valid JSON. {error}.") from None
    return document if isinstance(document, dict) else {}


def _read_env(path: Path) -> dict[str, str]:
    env = {}
    for number, line in enumerate(map(str.strip, _read(path).split("\n")), 1):
        if match := ENV_LINE.fullmatch(line):
            env[match[1]] = match[2] or match[3] or match[4] or ""
        elif line and not line.startswith("#"):
            raise ConfigError(f"Line {number} of {path} is not NAME=value.")
    return env
