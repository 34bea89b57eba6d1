"""Finds a model's files, in a folder or on the Hugging Face hub."""

import json
import logging
from contextlib import suppress
from pathlib import Path

from agent_runtime.errors import ModelError, cause_of
from agent_runtime.models.profile import profile_for

log = logging.getLogger("agent_runtime")

_FILES = ["*.json", "*.jinja", "merges.txt", "tokenizer.model"]


def find_model(name: str, *, weights: bool = True) -> Path:
    """The folder `name`, or that of the hub's model `name`, downloaded unless it is cached."""
    from huggingface_hub import snapshot_download

    folder = Path(name).expanduser()
    if not folder.exists():
        if folder.is_absolute() or name.startswith(".") or name.count("/") > 1:
            raise ModelError(
                f"There is no model folder {name}. Give a folder or a Hugging Face id."
            )
        if cached := cached_model(name, weights=weights):
            folder = cached
        else:
            log.info("Downloading %s", name)
            files = [*_FILES, "model*.safetensors"] if weights else _FILES
            try:
                folder = Path(str(snapshot_download(name, allow_patterns=files)))
            except Exception as error:
                cause = cause_of(error.__cause__ or error)
                raise ModelError(
                    f"Cannot download the model {name} ({cause}). Check the name and the network, "
                    "run `hf auth login` if it is gated, or give the path of a model folder."
                ) from None
    if missing := _missing_file(folder, weights):
        raise ModelError(
            f"{name} has no {missing}. Give a folder or a Hugging Face id of a model in the "
            "transformers format, with safetensors weights."
        )
    return folder


def cached_model(name: str, *, weights: bool = True) -> Path | None:
    """The folder of a hub model, or None unless it is fully downloaded."""
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # A malformed id.
        config = try_to_load_from_cache(name, "config.json")
        if isinstance(config, str) and not _missing_file(Path(config).parent, weights):
            return Path(config).parent
    return None


def find_draft_model(name: str, *, download: bool) -> Path | None:
    """The folder of the draft model that the profile of `name` gives, if it is available."""
    if not (draft := profile_for(name).draft_model):
        return None
    with suppress(ModelError):
        if found := find_model(draft) if download else cached_model(draft):
            return found
    log.info("For faster prose and code, get the draft model: hf download %s", draft)
    return None


def _missing_file(folder: Path, weights: bool) -> str | None:
    """A file that the model needs and lacks, as after an interrupted download."""
    shards = ["model.safetensors"]
    with suppress(OSError, ValueError, KeyError):
        index = json.loads((folder / "model.safetensors.index.json").read_bytes())
        shards = sorted(set(index["weight_map"].values()))
    tokenizer = "tokenizer.model" if (folder / "tokenizer.model").exists() else "tokenizer.json"
    needed = ["config.json", "tokenizer_config.json", tokenizer, *(shards if weights else [])]
    return next((file for file in needed if not (folder / file).is_file()), None)
