"""Checks the engine against transformers on a device, and times it beside `generate`.

    python -m evals.gpu                       # The best device, at the size of SmolLM3-3B.
    python -m evals.gpu --device cpu --tiny

All weights are random, so nothing is downloaded. Exits with 1 if any check fails.
"""

import argparse
import asyncio
import logging
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from llguidance import LLTokenizer, TokenizerWrapper
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM

from agent_runtime._utils.quiet import quiet
from agent_runtime.engine import model_loader
from agent_runtime.engine.build import build_engine
from agent_runtime.engine.engine import LLMEngine
from agent_runtime.engine.kv_cache.pages import Segment
from agent_runtime.engine.layers.quantization import QuantMethod, candidates
from agent_runtime.engine.models.registry import ARCHITECTURES
from agent_runtime.engine.options import EngineOptions
from agent_runtime.engine.request import CacheScope, Continuation, EngineRequest, Finished
from agent_runtime.engine.sampling import ANY_TEXT

END = 256
FALLBACK = "gemma3_text"
TINY = {
    "vocab_size": 512,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 16384,
    "initializer_range": 0.05,
}
SETTINGS: dict[str, dict[str, Any]] = {
    "mistral": {"sliding_window": 100},
    "qwen3_5_text": {"linear_num_key_heads": 2, "linear_num_value_heads": 4},
}
rng = random.Random(0)


class _Tokenizer:
    """Bytes, the end token, and numbered tokens that fill the vocabulary."""

    eos_token_id, bos_token_id, special_token_ids = END, None, (END,)

    def __init__(self, size: int) -> None:
        self.tokens = [bytes([i]) if i < END else b"<%d>" % i for i in range(size)]

    def __call__(self, text: str | bytes) -> list[int]:
        return list(text if isinstance(text, bytes) else text.encode())


@cache
def vocabulary(size: int) -> LLTokenizer:
    return LLTokenizer(TokenizerWrapper(_Tokenizer(size)))


def text(length: int) -> list[int]:
    return rng.choices(range(32, 127), k=length)


def random_model(kind: str, sizes: dict[str, Any], device: torch.device, folder: Path) -> Any:
    """A transformers model on `device`, also saved in `folder`."""
    torch.manual_seed(0)
    special = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"))
    config = AutoConfig.for_model(kind, **sizes, **special, **SETTINGS.get(kind, {}))
    auto: Any = AutoModelForCausalLM
    with device:
        model = auto.from_config(config, dtype=torch.float32 if sizes else torch.bfloat16)
    model.save_pretrained(folder)
    return model.eval()


def load(model: Any, folder: Path, *, draft: bool = False, **options: Any) -> LLMEngine:
    drafts = {"prose": folder} if draft else {}
    settings = EngineOptions(device=str(model.device), **options)
    return build_engine(folder, drafts, vocabulary(model.config.vocab_size), [*range(64)], settings)


def complete(
    engine: LLMEngine, prompts: list[list[int]], count: int, **more: Any
) -> list[Finished]:
    """Generate exactly `count` tokens for each prompt, all at once."""

    async def one(prompt: list[int]) -> Finished:
        request = EngineRequest(prompt, count, ANY_TEXT, bias=lambda _: {END: -1e9}, **more)
        last = [update async for update in engine.generate(request)][-1]
        assert isinstance(last, Finished)
        return last

    async def together() -> list[Finished]:
        return await asyncio.gather(*map(one, prompts))

    return asyncio.run(together())


def logit_error(model: Any, engine: LLMEngine, path: Callable[[LLMEngine], None]) -> float:
    """The largest relative error of the logits that `path` makes the engine compute."""
    found: list[tuple[list[int], list[int], Tensor]] = []
    run = engine.runner.run

    def recording(segments: list[Segment]) -> Tensor:
        logits = run(segments)
        for s, own in zip(
            segments, logits.split([len(s.logit_indices) for s in segments]), strict=True
        ):
            before = [token for page in s.sequence.pages for token in page.tokens]
            if indices := [len(before) + index for index in s.logit_indices]:
                found.append((before + s.tokens, indices, own.clone()))
        return logits

    with patch.object(engine.runner, "run", recording):
        path(engine)
    errors = []
    with torch.inference_mode():
        for tokens, indices, logits in found:
            ids, keep = (torch.tensor(x, device=model.device) for x in ([tokens], indices))
            expected = model(ids, use_cache=False, logits_to_keep=keep).logits[0].float().cpu()
            errors.append(((logits - expected).norm(dim=1) / expected.norm(dim=1)).max())
    return float(torch.stack(errors).max())


def prefill(engine: LLMEngine) -> None:
    complete(engine, [text(1100)], 3)


def batch(engine: LLMEngine) -> None:
    complete(engine, [text(5 + 9 * i) for i in range(7)], 3)


def rollback(engine: LLMEngine) -> None:
    """Random weights reject nearly every draft, and these costs make every draft worth trying."""
    costs = engine.runner.costs
    with patch.multiple(costs, fixed=0.3, per_token=1e-6, observe=lambda *_: None):
        complete(engine, [text(40)], 4, continuations=lambda _: [Continuation(b"a", "a", 1.0)])
        complete(engine, [text(40)], 4)  # Only a draft model can guess here.


def reuse(engine: LLMEngine, length: int = 300, evict: bool = False) -> None:
    prefix, scope = text(length), CacheScope(None, length)
    complete(engine, [prefix + text(5)], 1, scope=scope)
    if evict:
        complete(engine, [text(length)], 1)
    [second] = complete(engine, [[*prefix, 1]], 2, scope=scope)
    assert second.cached_tokens == length, f"{second.cached_tokens} of {length} were cached"


def pin(engine: LLMEngine) -> None:
    document = text(300)
    complete(engine, [document], 1, pin_seconds=600)
    [reader] = complete(engine, [[*document, 1]], 2, scope=CacheScope("reads the file"))
    assert reader.cached_tokens == 300, f"{reader.cached_tokens} of 300 were cached"


def check_paths(model: Any, folder: Path, *, small: bool) -> Iterator[tuple[str, float]]:
    engine = load(model, folder, draft=small)
    for path in (prefill, batch, rollback, reuse, pin):
        yield path.__name__, logit_error(model, engine, path)
    page = engine.runner.model.page
    del engine
    if page.bytes:
        evicting = partial(reuse, length=3 * page.tokens + 99, evict=True)
        for tier, other in (("ram", "cache_disk_bytes"), ("disk", "cache_ram_bytes")):
            sizes: dict[str, Any] = {"cache_bytes": 4 * page.bytes, other: 0}
            yield tier, logit_error(model, load(model, folder, **sizes), evicting)


def check(model: Any, folder: Path, kernel: QuantMethod, *, small: bool) -> bool:
    """Print one line of errors. Logits from a wrong context are off by about 1."""
    limit = 0.001 if kernel.name == "fp32" else 0.2
    print(f"{model.config.model_type:13} {kernel.name:12}", end="", flush=True)
    passed = True
    try:
        with patch.object(model_loader, "candidates", lambda *_: [kernel]):
            for name, error in check_paths(model, folder, small=small):
                print(f" {name} {error:.0e}", end="", flush=True)
                passed &= error < limit
    except Exception as error:
        print(f" {error!r}", end="")
        passed = False
    print(" ok" if passed else " FAILED")
    return passed


def benchmark(model: Any, folder: Path, count: int) -> None:
    """Drafts are off, since random weights repeat themselves and would flatter them."""
    engine = load(model, folder, drafts=False)

    def ours(prompts: list[list[int]]) -> None:
        assert all(done.output_tokens == count for done in complete(engine, prompts, count))

    def theirs(prompts: list[list[int]]) -> None:
        ids = torch.tensor(prompts, device=model.device)
        model.generate(ids, do_sample=False, max_new_tokens=count, min_new_tokens=count).cpu()

    for streams in (1, 32):
        best = dict.fromkeys((ours, theirs), 0.0)
        for side in (ours, theirs) * 3:  # Interleaved, and the first round warms up.
            prompts, started = [text(128) for _ in range(streams)], time.perf_counter()
            side(prompts)
            best[side] = max(best[side], streams * count / (time.perf_counter() - started))
        print(
            f"{streams:2} at once: {best[ours]:.0f} tokens a second in "
            f"{engine.runner.model.quant_method.name}, generate {best[theirs]:.0f} in "
            f"{model.dtype}, {best[ours] / best[theirs]:.2f}x"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--tiny", action="store_true", help="time a tiny model, not a 3B one")
    parser.add_argument("--only", nargs="*", default=[*ARCHITECTURES, FALLBACK], metavar="TYPE")
    args = parser.parse_args()
    logging.getLogger("agent_runtime").addFilter(lambda r: "through transformers" not in r.msg)
    device, passed = model_loader.pick_device(args.device), True
    kernels = [kernel for kernel in candidates(device, "auto") if kernel.works()]
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"torch {torch.__version__} on {name}. Relative errors of logits against transformers:")
    with tempfile.TemporaryDirectory() as temporary, quiet():
        os.environ["AGENT_RUNTIME_HOME"] = temporary
        for kind in args.only:
            model = random_model(kind, TINY, device, folder := Path(temporary, kind))
            for kernel in kernels:
                if kind in ARCHITECTURES or kernel.name in ("bf16", "fp32"):
                    passed &= check(model, folder, kernel, small=True)
        # transformers' default configuration for this type is that of SmolLM3-3B.
        folder = Path(temporary, "timed")
        model = random_model("smollm3", TINY if args.tiny else {}, device, folder)
        print(f"{model.num_parameters():,} parameters:")
        passed &= check(model, folder, kernels[0], small=False)
        benchmark(model, folder, 16 if args.tiny else 128)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
