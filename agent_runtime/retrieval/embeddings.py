"""Sentence embeddings from a model that is loaded once and shared."""

from __future__ import annotations

import copy
import hashlib
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from agent_runtime._utils.portal import in_fresh_thread
from agent_runtime._utils.quiet import quiet
from agent_runtime.errors import ConfigError, ModelError
from agent_runtime.retrieval.vector_cache import VectorCache

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

Floats: TypeAlias = NDArray[np.float32]
EmbedderSource: TypeAlias = "str | os.PathLike[str] | SentenceTransformer | None"

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_SMALL_MODEL = 50_000_000
_CHUNK = 256  # Texts between two saves, so that an interrupted first start keeps its work.
_RELATED = 0.6
"""The similarity of a question and its answer. That of unrelated texts is 0."""
_ANCHORS = {
    "When does my train leave?": "The train to Leeds departs at 9:40 from platform two.",
    "What is the dog called?": "We named our new puppy Biscuit.",
    "How much was the invoice?": "The invoice came to 412 euros, with tax.",
    "Why did the build fail?": "The build stopped because a library was missing.",
    "Which foods can she not eat?": "Maria is allergic to peanuts and shellfish.",
    "Who wrote the report?": "The annual report was drafted by the finance team.",
    "How do I reset the router?": "Hold the button on the router for ten seconds to reset it.",
    "Where is the spare key?": "A second key is kept under the blue flower pot.",
}


class Embedder:
    """Turns texts into unit vectors with a sentence-transformers model. It is thread-safe."""

    def __init__(self, model: SentenceTransformer) -> None:
        self.model = model
        self.cache = VectorCache(in_fresh_thread(partial(_fingerprint, model)))
        self._lock = threading.Lock()  # A tokenizer's padding and truncation are mutable state.

    def queries(self, texts: Sequence[str]) -> Floats:
        """Embed requests, one a row. Requests are never written to disk."""
        return self._encode(lambda: self._quick.encode_query, texts)

    def passages(self, texts: Sequence[str]) -> Floats:
        """Embed texts that are to be searched, without the disk cache."""
        return self._encode(lambda: self._quick.encode_document, texts)

    def similarity(self, cosines: Floats) -> Floats:
        """Cosines on a scale that is the same for every model, so one cut-off suits them all."""
        return (cosines - self._anchors[0]) * self.gain

    @property
    def gain(self) -> float:
        """What `similarity` multiplies by. It is large if a model's cosines lie close."""
        unrelated, related = self._anchors
        return _RELATED / max(related - unrelated, 1e-3)

    @cached_property
    def _anchors(self) -> tuple[float, float]:
        """This model's mean cosines for a question with another's answer, and with its own."""
        cosines = self.queries(list(_ANCHORS)) @ self.passages(list(_ANCHORS.values())).T
        own = np.eye(len(cosines), dtype=bool)
        return float(cosines[~own].mean()), float(cosines[own].mean())

    @cached_property
    def _quick(self) -> SentenceTransformer:
        """A bf16 copy of a small model if the CPU suits it: twice as fast, and nearly exact."""
        from agent_runtime.engine.layers.quantization import has_fast_bf16

        size = sum(weights.numel() for weights in self.model.parameters())
        if self.model.device.type == "cpu" and size <= _SMALL_MODEL and has_fast_bf16():
            return copy.deepcopy(self.model).bfloat16()
        return self.model

    def _encode(self, method: Callable[[], Callable[..., object]], texts: Sequence[str]) -> Floats:
        def work() -> object:
            return method()(list(texts), normalize_embeddings=True, show_progress_bar=False)

        with self._lock:
            return np.asarray(in_fresh_thread(work), np.float32)

    def documents(self, texts: Sequence[str]) -> Floats:
        """Embed texts that are to be searched, reading and filling the disk cache."""
        known = self.cache.read(texts)
        missing = sorted(set(texts) - known.keys(), key=lambda text: (len(text), text))
        for start in range(0, len(missing), _CHUNK):
            chunk = missing[start : start + _CHUNK]
            vectors = self._encode(lambda: self.model.encode_document, chunk)
            fresh = dict(zip(chunk, map(bytes, vectors), strict=True))
            self.cache.write(fresh)
            known |= fresh
        packed = b"".join(known[text] for text in texts)
        return np.frombuffer(packed, np.float32).reshape(len(texts), -1)


_loading = threading.Lock()
_named: dict[str, Embedder] = {}  # Never evicted, since each takes time to make.
_in_use: WeakValueDictionary[int, Embedder] = WeakValueDictionary()


def load_embedder(source: EmbedderSource = None) -> Embedder:
    """Return the shared `Embedder` for a model name, a folder or a loaded model."""
    from sentence_transformers import SentenceTransformer

    with _loading:
        if source is None or isinstance(source, str | os.PathLike):
            name = DEFAULT_EMBEDDER if source is None else os.fspath(source)
            if not name.strip():
                raise ConfigError("embedder is empty. Give a model name or a folder, or omit it.")
            if (folder := Path(name).expanduser()).is_dir():
                name = str(folder.resolve())
            if name not in _named:
                model = in_fresh_thread(partial(_load, name))
                _named[name] = _in_use[id(model)] = Embedder(model)
            return _named[name]
        if not isinstance(source, SentenceTransformer):
            raise ConfigError(
                "embedder must be a model name, a folder or a SentenceTransformer, "
                f"not {type(source).__name__}."
            )
        return _in_use.get(id(source)) or _in_use.setdefault(id(source), Embedder(source))


def _load(name: str) -> SentenceTransformer:
    from huggingface_hub import try_to_load_from_cache
    from sentence_transformers import SentenceTransformer

    # On the CPU, because an accelerator's memory is better spent on the language model.
    with quiet():
        # Load from the cache's folder: given a name, the hub client always goes online.
        for repo in (name, f"sentence-transformers/{name}"):
            with suppress(Exception):  # Not a hub name, or downloaded only in part.
                if isinstance(file := try_to_load_from_cache(repo, "modules.json"), str):
                    return SentenceTransformer(str(Path(file).parent), device="cpu")
        try:
            return SentenceTransformer(name, device="cpu")
        except Exception as error:  # The hub, the weights and the tokenizer each have their own.
            cause = str(error).strip().partition("\n")[0][:160] or type(error).__name__
            raise ModelError(
                f"Cannot load the embedding model {name!r}: {cause}\n"
                "Check the name and the network, or set embedder to the folder of a "
                "sentence-transformers model."
            ) from error


def _fingerprint(model: SentenceTransformer) -> str:
    """Hash a model's settings and weights, since those behind a name or folder can change."""
    settings = (model, model.prompts, model.default_prompt_name, model.truncate_dim)
    digest = hashlib.sha256(repr((settings, model.max_seq_length)).encode())
    for weights in model.parameters():
        sample = weights.detach().flatten()[:: weights.numel() // 4096 + 1]
        digest.update(sample.float().cpu().numpy().tobytes())
    return digest.hexdigest()[:32]
