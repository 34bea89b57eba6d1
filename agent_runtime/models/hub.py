"""Finds a model's files."""

import json
import logging
from contextlib import suppress
from pathlib import Path

from agent_runtime.errors import ModelError

log = logging.getLogger("agent_runtime")

_FILES = ["*.json", "*.jinja", "merges.txt", "tokenizer.model"]


def find_model(name: str, *, weights: bool = True) -> Path:
    """The folder `name`, or the hub's model of that id. One that is cached needs no network."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    folder = Path(name).expanduser()
    if not folder.exists():
        if folder.is_absolute() or name.startswith(".") or name.count("/") > 1:
            raise ModelError(
                f"There is no model folder {name}. Give a folder or a Hugging Face id."
            )
        with suppress(ValueError):  # A malformed id gets its message below.
            if isinstance(cached := try_to_load_from_cache(name, "config.json"), str):
                folder = Path(cached).parent
        if _missing(folder, weights):
            log.info("Downloading %s", name)
            files = _FILES + ["model*.safetensors"] * weights
            try:
                folder = Path(str(snapshot_download(name, allow_patterns=files)))
            except Exception as error:
                cause = str(error.__cause__ or error).strip().split("\n")[0][:160]
                raise ModelError(
                    f"Cannot download the model {name} ({cause}). Check the name and the network, "
                    "run `hf auth login` if it is gated, or give the path of a model folder."
                ) from None
    if missing := _missing(folder, weights):
        raise ModelError(
            f"{name} has no {missing}. Give a folder or a Hugging Face id of a model in the "
            "transformers format, with safetensors weights."
        )
    return folder


def _missing(folder: Path, weights: bool) -> str | None:
    """A file that the model needs and lacks, as after an interrupted download."""
    shards = ["model.safetensors"]
    with suppress(OSError, ValueError, KeyError):
        index = json.loads((folder / "model.safetensors.index.json").read_bytes())
        shards = sorted(set(index["weight_map"].values()))
    tokenizer = "tokenizer.model" if (folder / "tokenizer.model").exists() else "tokenizer.json"
    needed = ["config.json", "tokenizer_config.json", tokenizer, *shards * weights]
    return next((file for file in needed if not (folder / file).is_file()), None)
