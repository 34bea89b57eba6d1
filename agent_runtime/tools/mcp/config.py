"""Reads other MCP clients' config files, and starts each server as its own client would."""

import io
import json
import os
import re
import shutil
import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, ValidationError

from agent_runtime._utils.text import read_text
from agent_runtime.errors import ConfigError
from agent_runtime.tools.mcp.settings import split_command

STRING = r'("(?:[^"\\\n]|\\.)*")'
COMMENT = re.compile(STRING + r"|//[^\n]*|/\*[\s\S]*?\*/")
TRAILING_COMMA = re.compile(STRING + r"|,(?=\s*[}\]])")
# JSON reads "C:\temp" without complaint, as a tab.
BARE_WINDOWS_PATH = re.compile(r'"[A-Za-z]:\\(?![\\/"]|u[0-9a-fA-F]{4})')

Dialect = Literal["claude", "codex", "gemini", "opencode", "vscode", "zed"]
SERVER_TABLES: dict[tuple[str, ...], Dialect] = {
    ("mcpservers",): "claude",  # Also Cursor, Windsurf, Cline, Gemini CLI and many others.
    ("servers",): "vscode",
    ("mcp", "servers"): "vscode",
    ("contextservers",): "zed",
    ("mcp",): "opencode",
}
BRACED = re.compile(r"\$\{(?P<braced>[^{}]+)\}")
VARIABLES: dict[Dialect, re.Pattern[str]] = {  # Codex and Zed expand nothing.
    "claude": BRACED,
    "vscode": BRACED,
    "gemini": re.compile(BRACED.pattern + r"|\$(?P<bare>\w+)"),
    "opencode": re.compile(r"\{(?:env:(?P<optional>[^}]+)|file:(?P<file>[^}]+))\}"),
}
CLIENT_FOLDERS = {
    *(".vscode", ".cursor", ".gemini", ".qwen", ".codex", ".zed", ".opencode"),
    *(".roo", ".kiro", ".kilocode", ".amazonq", ".claude"),
}
PROJECT_FILES = (".mcp.json", "opencode.json", "opencode.jsonc")

Scalar = str | bool | int
Kind = Literal["stdio", "local", "sse", "http", "streamablehttp", "remote"]


def _word(value: Any) -> Any:
    """Normalise a key or keyword: `env_file`, `env-file` and `envFile` become `envfile`."""
    return re.sub(r"[\s_-]", "", value).lower() if isinstance(value, str) else value


def _keys(*names: str) -> Any:
    return Field(None, validation_alias=AliasChoices(*names))


class ServerEntry(BaseModel):
    """One server's settings, by normalised key. Unknown keys are ignored: each client adds some."""

    type: Annotated[Kind | None, BeforeValidator(_word)] = None
    command: str | list[Scalar] | None = None
    args: list[Scalar] | None = None
    env: dict[str, Scalar | None] | None = _keys("env", "environment")
    env_file: str | None = _keys("envfile")
    env_vars: list[str | dict[str, str]] | None = _keys("envvars")
    cwd: str | None = None
    url: str | None = _keys("httpurl", "url", "serverurl")
    headers: dict[str, Scalar] | None = _keys("headers", "httpheaders")
    env_headers: dict[str, str] | None = _keys("envhttpheaders")
    token_variable: str | None = _keys("bearertokenenvvar")
    oauth: bool | dict[str, Any] | None = None
    include: list[str] | dict[str, Any] | None = _keys("includetools", "enabledtools", "tools")
    disabledtools: list[str] | None = None
    excludetools: list[str] | None = None
    parallel: bool | None = _keys("supportsparalleltoolcalls")
    timeout: float | None = _keys("tooltimeoutsec")
    startup_timeout: float | None = _keys("startuptimeoutsec")


class ConfigFile:
    """Translates the servers of one config file to arguments of `MCP`."""

    def __init__(self, path: Path, inputs: Mapping[str, str]) -> None:
        self._path = path = Path(os.path.abspath(path))  # noqa: PTH100 (links stay unresolved)
        self._document = _parse(path)
        self._dialect, self._servers = _find_servers(self._document, path)
        self._inputs = inputs
        folder = path.parent
        self._root = folder.parent if folder.name == ".claude-plugin" else folder
        self._is_plugin = (self._root / ".claude-plugin").is_dir()
        self._project = None if self._is_plugin else _project_of(path)
        # A user's or a plugin's file serves whichever project is open.
        roams = self._is_plugin or _is_user_level(path)
        self._workspace = self._project or (Path.cwd() if roams else folder)

    def names(self) -> list[str]:
        """The servers that the file does not switch off."""
        allowed = self._list("mcp", "allowed") or self._list("allowmcpservers") or self._servers
        excluded = self._list("mcp", "excluded") + self._list("excludemcpservers")
        return [
            name
            for name, entry in self._servers.items()
            if name in allowed
            and name not in excluded
            and _word(_get(entry, "disabled")) not in (True, "true")
            and _word(_get(entry, "enabled")) not in (False, "false")
        ]

    def options(self, name: str) -> dict[str, Any]:
        """The arguments of `MCP` for one server."""
        entry = _validate(self._servers[name])
        if bool(entry.command) == bool(entry.url):
            hint = " An extension's server runs only in Zed." if self._dialect == "zed" else ""
            raise ConfigError(f'Give it either a "command" or a "url".{hint}')
        address = self._http_options(entry, entry.url) if entry.url else self._stdio_options(entry)
        given = entry.model_dump(include={"timeout", "startup_timeout"}, exclude_none=True)
        return {
            **address,
            **given,
            "tools": partial(self._allows, name, entry),
            "parallel": bool(entry.parallel),
        }

    def _allows(self, server: str, entry: ServerEntry, tool: str) -> bool:
        """Whether a tool passes the server's own filters, and those of the whole file."""

        def listed(patterns: list[str], *names: str) -> bool:
            # Gemini CLI also accepts "name(arguments)".
            return any(fnmatchcase(n, p.partition("(")[0]) for p in patterns for n in names)

        if isinstance(entry.include, list) and not listed(entry.include, tool):
            return False
        excluded = [*(entry.disabledtools or ()), *(entry.excludetools or ())]
        excluded += self._list("excludetools") + self._list("tools", "exclude")
        if listed(excluded, tool, f"{server}__{tool}", f"mcp_{server}_{tool}"):
            return False
        if self._dialect == "opencode":  # The last rule that matches decides.
            rules = [*self._table("tools").items(), *self._table("permission").items()]
            name = re.sub(r"[^\w-]", "_", f"{server}_{tool}")
            verdicts = [verdict for pattern, verdict in rules if fnmatchcase(name, pattern)]
            return not verdicts or verdicts[-1] not in (False, "deny")
        if self._dialect == "zed":
            profile = _get(self._document, "agent", "defaultprofile") or "write"
            settings = self._table("agent", "profiles", profile)
            default = _get(settings, "enableallcontextservers") is not False
            switches = _get(settings, "contextservers", server, "tools") or {}
            return bool(switches.get(tool, default))
        return True

    def _list(self, *keys: str) -> list[Any]:
        return value if isinstance(value := _get(self._document, *keys), list) else []

    def _table(self, *keys: str) -> dict[str, Any]:
        return value if isinstance(value := _get(self._document, *keys), dict) else {}

    def _stdio_options(self, entry: ServerEntry) -> dict[str, Any]:
        passed = [v if isinstance(v, str) else v.get("name", "") for v in entry.env_vars or ()]
        env = {name: os.environ[name] for name in passed if name in os.environ}
        if self._is_plugin:
            env["CLAUDE_PLUGIN_ROOT"] = str(self._root)
        if entry.env_file:
            env |= _read_env(self._resolve(entry.env_file))
        env |= {k: self._expand(v, env) for k, v in (entry.env or {}).items() if v is not None}
        if isinstance(entry.command, list):
            words = entry.command
        else:
            line = (entry.command or "").strip()
            words = [line] if entry.args else [*self._split(line, env)]
        argv = [self._expand(word, env) for word in (*words, *(entry.args or ()))]
        if self._dialect == "vscode":
            argv = [str(Path.home()) + w[1:] if re.match(r"~(/|$)", w) else w for w in argv]
        cwd = self._resolve(entry.cwd) if entry.cwd else self._project
        return {"command_or_url": argv, "env": env, "cwd": cwd}

    def _split(self, line: str, env: Mapping[str, str]) -> list[str]:
        """Split a whole command line, as Cursor does. A variable's value stays in one word."""
        masked = BRACED.sub(lambda match: match[0].replace(" ", "\0"), line)
        program = self._expand(line, env)
        if " " not in masked or shutil.which(program) or shutil.which(self._workspace / program):
            return [line]
        return [word.replace("\0", " ") for word in split_command(masked)]

    def _http_options(self, entry: ServerEntry, url: str) -> dict[str, Any]:
        url = self._expand(url, {}).strip()
        if "://" not in url:
            raise ConfigError("Its url must start with https:// or http://.")
        headers = {key: self._expand(value, {}) for key, value in (entry.headers or {}).items()}
        headers |= {
            k: os.environ[v] for k, v in (entry.env_headers or {}).items() if v in os.environ
        }
        if entry.token_variable:
            headers["Authorization"] = f"Bearer {self._variable(f'env:{entry.token_variable}', {})}"
        no_oauth = entry.oauth in (None, False) or _get(entry.oauth, "enabled") is False
        return {
            "command_or_url": url,
            "headers": headers,
            # VS Code's "http" falls back to SSE, so only "sse" fixes the transport.
            "transport": "sse" if entry.type == "sse" else None,
            "auth": None if no_oauth else "oauth",
        }

    def _resolve(self, value: str) -> Path:
        base = self._root if self._is_plugin else self._workspace
        return base / Path(self._expand(value, {})).expanduser()

    def _expand(self, value: Scalar, env: Mapping[str, str]) -> str:
        def replace(match: re.Match[str]) -> str:
            kind = str(match.lastgroup)
            name = match[kind]
            if kind == "braced":
                return self._variable(name, env)
            if kind == "file":
                return read_text(self._path.parent / Path(name).expanduser()).strip()
            return os.environ.get(name, match[0] if kind == "bare" else "")

        text = value if isinstance(value, str) else json.dumps(value)
        return VARIABLES[self._dialect].sub(replace, text) if self._dialect in VARIABLES else text

    def _variable(self, reference: str, env: Mapping[str, str]) -> str:
        name, has_default, default = reference.removeprefix("env:").partition(":-")
        match reference.partition(":-")[0]:
            case "workspaceFolder" | "workspaceRoot" | "CLAUDE_PROJECT_DIR":
                return str(self._workspace)
            case "workspacePath" | "cwd":
                return str(self._project or Path.cwd())
            case "PWD" if self._project:
                return str(self._project)
            case "CLAUDE_PLUGIN_ROOT" | "extensionPath":
                return str(self._root)
            case "workspaceFolderBasename":
                return self._workspace.name
            case "userHome":
                return str(Path.home())
            case "pathSeparator" | "/":
                return os.sep
        if reference.startswith("input:"):
            key = reference.removeprefix("input:")
            name = re.sub(r"\W", "_", key).upper()
            declared = (*self._list("inputs"), *self._list("mcp", "inputs"))
            fallback = next((_get(i, "default") for i in declared if _get(i, "id") == key), None)
            value = self._inputs.get(key, os.environ.get(name, fallback))
        else:
            value = env.get(name, os.environ.get(name))
            if has_default:
                value = value or default
        if value is None:
            raise ConfigError(f"It uses ${{{reference}}}: set the environment variable {name}.")
        return value if isinstance(value, str) else json.dumps(value)


def _find_servers(document: dict[str, Any], path: Path) -> tuple[Dialect, dict[str, Any]]:
    """The file's servers by name, and the client whose conventions it follows."""
    # Claude Code's ~/.claude.json keeps more servers under each project's path.
    local = _get(document, "projects", str(Path.cwd()), "mcpservers") or {}
    if local:
        return "claude", {**(_get(document, "mcpservers") or {}), **local}
    for keys, dialect in SERVER_TABLES.items():
        servers = _get(document, *keys)
        if not isinstance(servers, dict) or _is_server(servers):
            continue
        _refuse_repeats(servers, path)
        if any(_word(key) == keys[0] for key in getattr(document, "repeated", ())):
            raise ConfigError(f"{path} gives its list of servers twice. Merge the two.")
        if path.suffix.lower() == ".toml":
            return "codex", servers
        if dialect == "claude" and path.name in ("settings.json", "gemini-extension.json"):
            return "gemini", servers
        return dialect, servers
    if any(map(_is_server, document.values())):  # A Claude Code plugin's .mcp.json.
        _refuse_repeats(document, path)
        return "claude", {k: v for k, v in document.items() if isinstance(v, dict)}
    raise ConfigError(
        f'{path} lists no MCP servers. They belong under "mcpServers" or "servers", '
        "or in TOML under [mcp_servers.NAME]."
    )


def _is_server(node: object) -> bool:
    return any(isinstance(_get(node, key), str) for key in ("command", "url"))


def _project_of(path: Path) -> Path | None:
    """The project that a config file belongs to. Its servers start there."""
    if _is_user_level(path):
        return None
    folder = path.parent.parent if path.parent.name == "settings" else path.parent  # Kiro.
    if folder.name in CLIENT_FOLDERS:
        return folder.parent
    return path.parent if path.name in PROJECT_FILES else None


def _is_user_level(path: Path) -> bool:
    home = Path.home()
    if path.parent == home:
        return path.name.startswith(".")
    if not path.is_relative_to(home):
        return False
    first, *rest = path.parent.relative_to(home).parts
    in_settings = first.startswith(".") or first in ("Library", "AppData")
    return in_settings and path.name != ".mcp.json" and not CLIENT_FOLDERS.intersection(rest)


def _validate(raw: Any) -> ServerEntry:
    if isinstance(raw, dict):
        raw = {_word(key): value for key, value in raw.items()}
        if isinstance(nested := raw.get("command"), dict):  # Zed's older form.
            raw |= {**nested, "command": nested.get("path")}
    try:
        return ServerEntry.model_validate(raw)
    except ValidationError as error:  # Its own text quotes values, which may be secret.
        first = error.errors()[0]
        problem = f"{first['loc'][0]}: {first['msg']}" if first["loc"] else "Not an object"
        raise ConfigError(f"{problem}.") from None


def _get(node: Any, *keys: str) -> Any:
    """Follow keys down nested objects, in any spelling. `None` where one is missing."""
    for key in keys:
        if not isinstance(node, dict):
            return None
        node = node.get(key, next((v for k, v in node.items() if _word(k) == key), None))
    return node


class _JSONObject(dict[str, Any]):
    """Remembers conflicting duplicate keys, which matter only among the servers' settings."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.repeated = [key for key, value in pairs if self[key] != value]


def _refuse_repeats(node: object, path: Path) -> None:
    if isinstance(node, _JSONObject):
        if node.repeated:
            raise ConfigError(f"{path} gives {node.repeated[0]!r} twice. Rename or remove one.")
        for child in node.values():
            _refuse_repeats(child, path)


def _parse(path: Path) -> dict[str, Any]:
    """Decimals stay as typed: as a number, the argument 3.10 would become 3.1."""
    if not (text := read_text(path)).strip():
        raise ConfigError(f"{path} is empty.")
    if path.suffix.lower() == ".toml":
        try:
            return tomllib.loads(text, parse_float=str)
        except tomllib.TOMLDecodeError as error:
            raise ConfigError(f"{path} is not valid TOML. {error}.") from None
    # Editors allow both. Blanking them keeps the positions in error messages true.
    for extra in (COMMENT, TRAILING_COMMA):
        text = extra.sub(lambda match: match[1] or re.sub(r".", " ", match[0]), text)
    if bare := BARE_WINDOWS_PATH.search(text):
        line = text.count("\n", 0, bare.start()) + 1
        raise ConfigError(f"{path} has a Windows path on line {line}. Write each \\ as \\\\ or /.")
    try:
        document = json.loads(text, object_pairs_hook=_JSONObject, parse_float=str)
    except json.JSONDecodeError as error:
        raise ConfigError(f"{path} is not valid JSON. {error}.") from None
    return document if isinstance(document, dict) else {}


def _read_env(path: Path) -> dict[str, str]:
    from dotenv.parser import parse_stream

    env = {}
    for line in parse_stream(io.StringIO(read_text(path))):
        if line.error:
            raise ConfigError(f"Line {line.original.line} of {path} is not NAME=value.")
        if line.key and line.value is not None:
            env[line.key] = line.value
    return env
