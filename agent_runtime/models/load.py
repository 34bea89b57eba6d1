"""Loads a model from a name, a folder or a server's URL."""

import inspect
import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeGuard, TypeVar

from agent_runtime._utils.portal import in_fresh_thread
from agent_runtime._utils.quiet import quiet
from agent_runtime.engine.options import EngineOptions
from agent_runtime.errors import AgentRuntimeError, ConfigError, ModelError, cause_of
from agent_runtime.messages import ToolDefinition
from agent_runtime.models.local.hub import cached_model, find_draft_model, find_model
from agent_runtime.models.model import Model
from agent_runtime.models.remote.options import ServerOptions, SharedOptions

if TYPE_CHECKING:
    from agent_runtime.models.local.model import LocalModel

log = logging.getLogger("agent_runtime")

DEFAULT_MODEL = "Qwen/Qwen3.5-2B"
Name = str | os.PathLike[str]
ModelSource = Model | Name | Callable[[], Model] | None
P = ParamSpec("P")
T = TypeVar("T")

_DRAFT_KINDS = ("code", "prose")
# Building an engine checks its logits against those of transformers, on this text.
_PROBE = (
    "Oslo is the capital of Norway, and Lima is the capital of Peru. In January, Lima is much "
    'warmer than Oslo. As JSON: {"city": "Lima", "celsius": 24}\ndef warmer(a, b):\n    return a'
)


@dataclass(frozen=True)
class _Named:
    name: Name | None = None


@dataclass(frozen=True, kw_only=True)
class _LocalOptions(EngineOptions, SharedOptions):
    draft_model: Name | Mapping[str, Name] | Literal[False] | None = None


@dataclass(frozen=True, kw_only=True)
class _Options(_LocalOptions, ServerOptions, _Named):
    """The parameters of `load_model`. A dataclass lists its last base's fields first."""

    def __post_init__(self) -> None:
        EngineOptions.__post_init__(self)
        ServerOptions.__post_init__(self)

    def allow_only(self, group: type[SharedOptions], reason: str) -> None:
        """Raise if an option outside `group` was set."""
        allowed = {field.name for field in fields(group)}
        for field in fields(self):
            if field.name not in allowed and getattr(self, field.name) != field.default:
                raise ConfigError(f"{field.name} {reason}. Leave it out.")


def _signature_from(options: Callable[P, _Options]) -> Callable[[Callable[..., T]], Callable[P, T]]:
    """Shows the fields of `options` as a function's parameters, to type checkers and to `help`."""

    def decorate(function: Callable[..., T]) -> Callable[P, T]:
        name, *rest = inspect.signature(options).parameters.values()
        keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in rest]
        vars(function)["__signature__"] = inspect.Signature([name, *keywords])
        return function

    return decorate


@_signature_from(_Options)
def load_model(name: Name | None = None, **given: Any) -> "LocalModel | Any":
    """Load a Hugging Face id, a folder or a server's URL, for any number of agents and threads.

    A URL gives a `ServerModel`, which the argument's type cannot show, hence the `Any`.
    `docs/engine.md` and `docs/servers.md` describe the options.
    """
    if unknown := given.keys() - {field.name for field in fields(_Options)}:
        raise TypeError(f"load_model has no option {unknown.pop()!r}.")
    options, chosen = _Options(**given), _name_or_default(name)
    if is_url(chosen):
        from agent_runtime.models.remote.model import ServerModel

        options.allow_only(ServerOptions, reason="is for a local model, and not for a server")
        return ServerModel(chosen, options)
    options.allow_only(_LocalOptions, reason="is for a server, and the model is not a URL")
    return _load_local(chosen, options)


def is_model(value: object) -> TypeGuard[Model]:
    """Whether `value` has the members of `Model`.

    Unlike `isinstance` on Python 3.11, this runs no property, so it never loads a `Router`.
    """
    members = (name for name in vars(Model) if not name.startswith("_"))
    return all(hasattr(type(value), name) or hasattr(value, name) for name in members)


def is_factory(value: Any) -> bool:
    """Whether `value` can be called with no arguments, as a function that loads a model can."""
    try:
        inspect.signature(value).bind()
    except TypeError:
        return False
    return True


def resolve_model(source: ModelSource) -> Model:
    """A model that is ready to use. A `Router` is a factory too: calling it loads its models."""
    if source is None or isinstance(source, str | os.PathLike):
        return load_model(source)
    return source() if callable(source) else source


def is_url(name: Name | None) -> bool:
    """Whether `name`, or the default model if it is None, is a server's URL."""
    return "://" in _name_or_default(name)


def tool_counter(name: Name | None, dialect: str | None) -> Callable[[ToolDefinition], int]:
    """Counts a tool's prompt tokens for a model, with no need of its weights or its server."""
    from agent_runtime.models.formats import pick_dialect

    if is_url(name):
        from agent_runtime.models.remote.counting import estimate

        return lambda tool: estimate(pick_dialect(dialect, "").write_tool(tool))
    from agent_runtime.models.local.encoder import PromptEncoder
    from agent_runtime.models.local.tokenizer import ChatTokenizer

    tokenizer = ChatTokenizer(find_model(_name_or_default(name), weights=False))
    return PromptEncoder(
        tokenizer, pick_dialect(dialect, tokenizer.template), think=False
    ).count_tool


def _name_or_default(name: Name | None) -> str:
    return os.fspath(name or os.environ.get("AGENT_RUNTIME_MODEL") or DEFAULT_MODEL)


def _load_local(name: str, options: _Options) -> "LocalModel":
    drafts = options.draft_model
    if not isinstance(drafts, Mapping):
        drafts = dict.fromkeys(_DRAFT_KINDS, drafts) if drafts else {}
    if not drafts.keys() <= {*_DRAFT_KINDS}:
        raise ConfigError("draft_model is a name, or a dict with the keys 'code' and 'prose'.")
    is_new = not (cached_model(name) or Path(name).exists())
    folder = find_model(name)
    draft_folders = {kind: find_model(os.fspath(draft)) for kind, draft in drafts.items()}
    # Loading a cached model must need no network, so a draft model comes only with a download.
    if _wants_a_draft_model(options) and (found := find_draft_model(name, download=is_new)):
        draft_folders = dict.fromkeys(_DRAFT_KINDS, found)
    log.info("Loading %s", name)
    try:
        return in_fresh_thread(lambda: _load(name, folder, draft_folders, options))
    except AgentRuntimeError:
        raise
    except Exception as error:
        cause = cause_of(error)
        raise ModelError(f"Cannot load {name}: {cause} Check that its files are whole.") from error


def _wants_a_draft_model(options: _Options) -> bool:
    from agent_runtime.engine.model_loader import pick_device

    # int4 is chosen to save memory, and the gain on a GPU has not been measured.
    by_default = options.draft_model is None and options.drafts and options.quantize != "int4"
    return by_default and pick_device(options.device).type == "cpu"


def _load(name: str, folder: Path, drafts: dict[str, Path], options: _Options) -> "LocalModel":
    from agent_runtime.engine.build import build_engine
    from agent_runtime.models.formats import pick_dialect
    from agent_runtime.models.local.model import LocalModel
    from agent_runtime.models.local.tokenizer import ChatTokenizer

    with quiet():  # transformers runs only for a check, so its advice on speed would mislead.
        tokenizer = ChatTokenizer(folder)
        dialect = pick_dialect(options.dialect, tokenizer.template, name)
        for draft in set(drafts.values()):
            if ChatTokenizer(draft).id != tokenizer.id:
                raise ConfigError(
                    f"The draft model {draft} has another vocabulary. Use one of the same family."
                )
        # Some models misbehave unless a text starts as their template starts it.
        start = tokenizer.encode(tokenizer.render([{"role": "user", "content": "."}]))[:1]
        probe = (start + tokenizer.encode(_PROBE))[:64]
        engine = build_engine(folder, drafts, tokenizer.ll_tokenizer, probe, options)
    return LocalModel(
        engine, tokenizer, dialect, think=options.think, name=name, prices=options.prices
    )
