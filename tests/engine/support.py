"""Engines on tiny random models, whose tokens are bytes."""

import asyncio
import threading
from dataclasses import dataclass, replace

import torch
from llguidance import LLTokenizer, TokenizerWrapper

from agent_runtime.engine.engine import LLMEngine
from agent_runtime.engine.kv_cache.manager import KVCacheManager
from agent_runtime.engine.kv_cache.offload import KVOffload
from agent_runtime.engine.kv_cache.pins import PinStore
from agent_runtime.engine.layers import weights
from agent_runtime.engine.layers.quantization import Unquantized
from agent_runtime.engine.model_runner import ModelRunner
from agent_runtime.engine.models.hf_fallback import HFFallbackModel
from agent_runtime.engine.models.registry import find_architecture
from agent_runtime.engine.models.transformer import Transformer
from agent_runtime.engine.options import EngineOptions
from agent_runtime.engine.request import Decoded, EngineRequest, Finished, Prefilled
from agent_runtime.engine.sampling import Sampler

VOCABULARY, PAGE = 257, 16
LETTERS = "start: /[a-d ]{2000}/"


class _Bytes:
    eos_token_id, bos_token_id, special_token_ids = 256, None, (256,)
    tokens = (*(bytes([byte]) for byte in range(256)), b"<end>")

    def __call__(self, text):
        return list(text if isinstance(text, bytes) else text.encode())


BYTES = LLTokenizer(TokenizerWrapper(_Bytes()))


def model_of(stock, kernel=None, record=None):
    kernel = kernel or Unquantized("fp32", torch.float32)
    architecture = find_architecture(stock.config)
    if architecture is None:
        return HFFallbackModel(stock, kernel, torch.device("cpu"))
    encoded = weights.encode(architecture.convert(stock.state_dict()), kernel)
    source = weights.Weights(kernel, torch.device("cpu"), set(encoded), encoded.pop)
    model = Transformer(architecture, source, record)
    model.page = replace(model.page, tokens=PAGE)
    return model


def runner_of(stock, *, pages=1000, offload=None, reuse=True):
    model = model_of(stock)
    offload = offload or KVOffload(0, 0, exact=True)
    budget = pages * (model.page.bytes or 1 << 20)
    return ModelRunner(
        model,
        KVCacheManager(model.page, budget, offload, recurrent=model.recurrent, reuse=reuse),
    )


def engine_of(stock, *, pages=1000, offload=None, draft_models=None, weights_id="w", **options):
    options = EngineOptions(**options)
    runner = runner_of(stock, pages=pages, offload=offload, reuse=options.prefix_cache)
    return LLMEngine(
        runner, BYTES, PinStore(weights_id, PAGE, exact=True), draft_models or {}, options
    )


@dataclass
class Generated:
    tokens: list
    finished: Finished
    prefill: list


async def collect(engine, prompt, max_tokens=30, grammar=LETTERS, **more):
    tokens, prefill = [], []
    async for update in engine.generate(EngineRequest(list(prompt), max_tokens, grammar, **more)):
        if isinstance(update, Decoded):
            tokens += update.tokens
        elif isinstance(update, Prefilled):
            prefill.append(update.done)
    return Generated(tokens, update, prefill)


def generate(*args, **kwargs):
    return asyncio.run(collect(*args, **kwargs))


@torch.inference_mode()
def stock_logits(stock, tokens):
    return stock(torch.tensor([list(tokens)]), use_cache=False).logits[0]


def stock_greedy(stock, prompt, count):
    """What `LETTERS` should give, with no cache and no draft."""
    tokens, letters = list(prompt), list(b"abcd ")
    for _ in range(count):
        tokens.append(letters[stock_logits(stock, tokens)[-1, letters].argmax()])
    return tokens[len(prompt) :]


def record_choices(monkeypatch):
    """By grammar, which is to say by request: the logits from which each token was chosen."""
    rows, choose = {}, Sampler.choose

    def recording(sampler, logits, grammar):
        rows.setdefault(grammar, []).append(logits.clone())
        return choose(sampler, logits, grammar)

    monkeypatch.setattr(Sampler, "choose", recording)
    return rows


def priced(runner, fixed, per_token):
    runner.costs.observe = lambda rows, seconds: None
    runner.costs.fixed, runner.costs.per_token = fixed, per_token
    return runner


def eager(engine):
    """Make rows look free, so that every guess is tried however fast this machine is."""
    priced(engine.runner, 0.1, 1e-6)
    return engine


def held(engine):
    """No pass runs until the event is set."""
    gate, run = threading.Event(), engine.runner.run
    engine.runner.run = lambda segments: gate.wait() and run(segments)
    return gate


def together(engine, *requests):
    gate, order = held(engine), []

    async def one(index, prompt, options):
        result = await collect(engine, prompt, **options)
        order.append(index)
        return result

    async def main():
        tasks = [asyncio.create_task(one(i, *request)) for i, request in enumerate(requests)]
        await asyncio.sleep(0)
        gate.set()
        return await asyncio.gather(*tasks)

    return asyncio.run(main()), order
