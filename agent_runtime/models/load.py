"""`load_model`."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from agent_runtime.engine.options import EngineOptions
from agent_runtime.errors import AgentRuntimeError, ConfigError, ModelError
from agent_runtime.messages import ToolSpec
from agent_runtime.models.hub import find_model
from agent_runtime.portal import on_own_thread

if TYPE_CHECKING:
    from agent_runtime.models.local import LocalModel

log = logging.getLogger("agent_runtime")

DEFAULT_MODEL = "Qwen/Qwen3.5-2B"
Name = str | os.PathLike[str]

_PROBE = (
    "Oslo is the capital of Norway, and Lima is the capital of Peru. In January, Lima is much "
    'warmer than Oslo. As JSON: {"city": "Lima", "celsius": 24}\ndef warmer(a, b):\n    return a'
)


def load_model(
    name: Name | None = None,
    *,
    device: str | None = None,
    quantize: str | None = "auto",
    dialect: str | None = None,
    temperature: float = 0.0,
    seed: int | None = None,
    drafts: bool = True,
    prefix_cache: bool = True,
    think: bool = False,
    draft_model: Name | Mapping[str, Name] | None = None,
    cache_bytes: int | None = None,
    cache_ram_bytes: int = EngineOptions.cache_ram_bytes,
    cache_disk_bytes: int = EngineOptions.cache_disk_bytes,
    first_token_seconds: float = EngineOptions.first_token_seconds,
    between_tokens_seconds: float = EngineOptions.between_tokens_seconds,
    max_queue: int = EngineOptions.max_queue,
) -> "LocalModel":
    """Load a Hugging Face id or a folder. One loaded model serves many agents and threads.

    `docs/engine.md` describes the options.
    """
    options = EngineOptions(
        device=device,
        quantize=quantize,
        temperature=temperature,
        seed=seed,
        drafts=drafts,
        prefix_cache=prefix_cache,
        cache_bytes=cache_bytes,
        cache_ram_bytes=cache_ram_bytes,
        cache_disk_bytes=cache_disk_bytes,
        first_token_seconds=first_token_seconds,
        between_tokens_seconds=between_tokens_seconds,
        max_queue=max_queue,
    )
    if not isinstance(draft_model, Mapping):
        draft_model = dict.fromkeys(("code", "prose"), draft_model) if draft_model else {}
    if not draft_model.keys() <= {"code", "prose"}:
        raise ConfigError("draft_model is a name, or a dict with the keys 'code' and 'prose'.")
    chosen = _chosen(name)
    folder = find_model(chosen)
    draft_folders = {kind: find_model(os.fspath(draft)) for kind, draft in draft_model.items()}
    log.info("Loading %s", chosen)
    try:
        # torch's worker threads end with the thread that used them. Idle ones slow the engine's.
        return on_own_thread(lambda: _load(folder, draft_folders, dialect, think, options)).result()
    except AgentRuntimeError:
        raise
    except Exception as error:
        cause = str(error).strip().split("\n")[0][:300]
        raise ModelError(
            f"Cannot load {chosen}: {cause} Check that its files are whole."
        ) from error


def tool_counter(name: Name | None, dialect: str | None) -> Callable[[ToolSpec], int]:
    """Counts a tool's prompt tokens for a model, with no need of its weights."""
    from agent_runtime.models.dialects import pick_dialect
    from agent_runtime.models.transcript import Transcript
    from agent_runtime.models.vocabulary import Vocabulary

    vocabulary = Vocabulary(find_model(_chosen(name), weights=False))
    return Transcript(
        vocabulary, pick_dialect(dialect, vocabulary.template), think=False
    ).count_tool


def _chosen(name: Name | None) -> str:
    return os.fspath(name or os.environ.get("AGENT_RUNTIME_MODEL") or DEFAULT_MODEL)


def _load(
    folder: Path, drafts: dict[str, Path], dialect: str | None, think: bool, options: EngineOptions
) -> "LocalModel":
    from agent_runtime.engine.build import build_engine
    from agent_runtime.models.dialects import pick_dialect
    from agent_runtime.models.local import LocalModel
    from agent_runtime.models.vocabulary import Vocabulary

    with _quiet_transformers():
        vocabulary = Vocabulary(folder)
        chosen = pick_dialect(dialect, vocabulary.template)
        for draft in set(drafts.values()):
            if Vocabulary(draft).id != vocabulary.id:
                raise ConfigError(
                    f"The draft model {draft} has another vocabulary. Use one of the same family."
                )
        # Some models misbehave unless a text starts as their template starts it.
        start = vocabulary.encode(vocabulary.render([{"role": "user", "content": "."}]))[:1]
        probe = (start + vocabulary.encode(_PROBE))[:64]
        engine = build_engine(folder, drafts, vocabulary.guide, probe, options)
    return LocalModel(engine, vocabulary, chosen, think=think)


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """The stock model runs only for the check, so its advice on speed would mislead."""
    from transformers.utils import logging as stock

    verbosity, bars = stock.get_verbosity(), stock.is_progress_bar_enabled()
    stock.set_verbosity(logging.ERROR)
    stock.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        yield
    finally:
        stock.set_verbosity(verbosity)
        if bars:
            stock.enable_progress_bar()  # type: ignore[no-untyped-call]
