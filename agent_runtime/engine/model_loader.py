"""Loads a model folder on the best kernel that agrees with transformers on this machine."""

import hashlib
import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from agent_runtime._utils.home import state_dir
from agent_runtime.engine.kv_cache.pages import Page, Segment, Sequence
from agent_runtime.engine.layers import weights
from agent_runtime.engine.layers.cuda_graphs import record_on_cuda
from agent_runtime.engine.layers.quantization import QuantMethod, Unquantized, candidates
from agent_runtime.engine.models.hf_fallback import HFFallbackModel
from agent_runtime.engine.models.registry import ARCHITECTURES, find_architecture
from agent_runtime.engine.models.transformer import Transformer
from agent_runtime.errors import ConfigError, ModelError, cause_of

log = logging.getLogger("agent_runtime")

_ENCODING_VERSION = 1


@dataclass(frozen=True)
class LoadedModel:
    """A model, and its mean KL divergence from transformers on the probe text."""

    model: Transformer | HFFallbackModel
    fingerprint: str
    """Changes with the weights and the kernel."""
    divergence: float


def pick_device(name: str | None) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if name in (None, "auto"):
        return torch.device(next(kind for kind, found in present.items() if found))
    try:
        device = torch.device(name)
    except RuntimeError:
        raise ConfigError(
            f"device is 'auto', 'cpu', 'cuda', 'cuda:N' or 'mps', not {name!r}."
        ) from None
    if not present.get(device.type):
        raise ConfigError(f"torch finds no {device.type} device here. Use device='auto' or 'cpu'.")
    return device


def load_checkpoint(
    folder: Path,
    probe: list[int],
    device: torch.device,
    quantize: str | None,
) -> LoadedModel:
    """`probe` is some ordinary text, on which each kernel is compared with transformers."""
    kernels = candidates(device, quantize)
    checkpoint = _Checkpoint(folder, probe, device)
    if checkpoint.architecture is None:
        return checkpoint.with_fallback(
            next(k for k in kernels if isinstance(k, Unquantized) and not k.graphs)
        )
    for kernel in kernels:
        fault = "is missing or overflows on this CPU"
        if kernel.works():
            try:
                loaded = checkpoint.from_cache(kernel) or checkpoint.from_original(kernel)
            except RuntimeError as error:
                fault = f"failed ({cause_of(error)})"
            else:
                if loaded.divergence <= kernel.tolerance:
                    return loaded
                fault = f"differs from transformers by {loaded.divergence:.2f} nats a token"
                del loaded
        log.warning("The %s kernel %s, and is not used.", kernel.name, fault)
    raise ModelError(f"No kernel reproduces transformers in {folder}. Use another model.")


class _Checkpoint:
    def __init__(self, folder: Path, probe: list[int], device: torch.device) -> None:
        from transformers import AutoConfig

        self._folder, self._probe, self._device = folder, probe, device
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        self._config = config.get_text_config()
        self.architecture = find_architecture(self._config)
        if getattr(config, "quantization_config", None):
            raise ModelError(f"{folder} is already quantised. Use the model's original weights.")

    def from_cache(self, kernel: QuantMethod) -> LoadedModel | None:
        found = None
        if kernel.quantised:
            found = weights.stored(
                self._file(kernel), self._fingerprint(kernel), kernel, self._device
            )
        if found is None:
            return None
        loaded = self._check(found)
        return loaded if loaded.divergence <= kernel.tolerance else None

    def from_original(self, kernel: QuantMethod) -> LoadedModel:
        log.info("Preparing the %s weights", kernel.name)
        assert self.architecture is not None
        state, reference = self._original
        encoded = weights.encode(self.architecture.convert(state), kernel) | {
            "reference": reference
        }
        source = weights.Weights(kernel, self._device, set(encoded), encoded.pop)
        if kernel.quantised:
            place = self._file(kernel), self._fingerprint(kernel)
            weights.store(encoded, *place)
            # Reading them back lets the original model's memory be freed.
            source = weights.stored(*place, kernel, self._device) or source
        del encoded
        loaded = self._check(source)
        if not loaded.divergence <= kernel.tolerance:
            self._file(kernel).unlink(missing_ok=True)
        return loaded

    def with_fallback(self, kernel: Unquantized) -> LoadedModel:
        name = self._config.model_type
        log.warning(
            "The %s architecture runs through transformers, in %s, which is slower.",
            name,
            kernel.name,
        )
        model, reference = self._load_original(kernel.dtype)
        with suppress(AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            loaded = self._compare(HFFallbackModel(model, kernel, self._device), reference)
            if loaded.divergence <= kernel.tolerance:
                return loaded
        raise ModelError(
            f"The engine does not run the architecture {name!r}, whose state it cannot roll back. "
            f"Use one of {', '.join(ARCHITECTURES)}, or another that has only attention layers."
        )

    @cached_property
    def _original(self) -> tuple[dict[str, Tensor], Tensor]:
        model, reference = self._load_original("auto")
        return model.state_dict(), reference

    def _load_original(self, dtype: torch.dtype | str) -> tuple[Any, Tensor]:
        """transformers' model, mapped from its files, and its logits on the probe."""
        from transformers import AutoModelForCausalLM

        found: Any = AutoModelForCausalLM.from_pretrained(
            self._folder,
            dtype=dtype,
            use_safetensors=True,
            output_loading_info=True,
            trust_remote_code=False,
        )
        model, info = found
        if missing := sorted(info["missing_keys"]):
            raise ModelError(
                f"{self._folder} lacks weights such as {missing[0]}. Download it again."
            )
        with torch.inference_mode():
            logits = model(torch.tensor([self._probe]), use_cache=False).logits[0]
        return model, logits.contiguous()

    def _check(self, source: weights.Weights) -> LoadedModel:
        assert self.architecture is not None
        reference = source.read("reference")
        graphs = isinstance(source.quant_method, Unquantized) and source.quant_method.graphs
        return self._compare(
            Transformer(self.architecture, source, record_on_cuda if graphs else None), reference
        )

    def _compare(self, candidate: Transformer | HFFallbackModel, reference: Tensor) -> LoadedModel:
        """Run the probe as decoding would: half, a draft that is rolled back, then the rest."""
        sequence = Sequence(candidate.page.tokens, [Page(kv=candidate.page.allocate())])
        half, logits = len(self._probe) // 2, []
        for tokens, draft in ((self._probe[:half], self._probe[:2]), (self._probe[half:], [])):
            logits.append(
                candidate.forward([Segment(sequence, tokens + draft, [*range(len(tokens))])]).cpu()
            )
            sequence.commit(tokens)
        expected, actual = reference.float().log_softmax(1), torch.cat(logits).log_softmax(1)
        # The first token is an attention sink, whose own prediction is chaotic and never used.
        divergence = (expected.exp() * (expected - actual)).sum(1)[1:].mean()
        return LoadedModel(candidate, self._fingerprint(candidate.quant_method), float(divergence))

    def _file(self, kernel: QuantMethod) -> Path:
        place = hashlib.sha256(bytes(self._folder.resolve())).hexdigest()[:16]
        return state_dir("weights") / f"{place}-{kernel.name}.safetensors"

    def _fingerprint(self, kernel: QuantMethod) -> str:
        files = sorted([*self._folder.glob("*.safetensors"), self._folder / "config.json"])
        stamps = [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in files]
        identity = (_ENCODING_VERSION, kernel.name, str(kernel.dtype), stamps, self._probe)
        return hashlib.sha256(repr(identity).encode()).hexdigest()
