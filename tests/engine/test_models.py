import random
from dataclasses import replace

import pytest
import torch

from agent_runtime.engine.kv_cache.pages import Page, Segment, Sequence
from agent_runtime.engine.layers import attention
from agent_runtime.engine.layers.dense import gated_mlp
from agent_runtime.engine.model_loader import load_checkpoint
from agent_runtime.engine.models.llama import LlamaArchitecture
from agent_runtime.engine.models.qwen3 import Qwen3Architecture
from agent_runtime.engine.models.registry import ARCHITECTURES
from agent_runtime.engine.models.transformer import Transformer
from agent_runtime.engine.request import CacheScope
from agent_runtime.errors import ModelError
from tests.engine.support import PAGE, VOCABULARY, model_of, runner_of, stock_logits
from tests.real_parts import random_model

_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_ORIGINAL = {"original_max_position_embeddings": 4096, "rope_theta": 1e4}
_GEMMA4 = {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 21,
    "num_kv_shared_layers": 2,
    "global_head_dim": 32,
    "vocab_size_per_layer_input": VOCABULARY,
    "hidden_size_per_layer_input": 8,
}
FAMILIES = [
    ("llama", {"num_key_value_heads": 4}),
    ("llama", {"rope_parameters": _LLAMA3 | _ORIGINAL, "attention_bias": True, "mlp_bias": True}),
    ("mistral", {"sliding_window": 21}),
    ("qwen2", {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}),
    ("qwen3", {"rope_parameters": {"rope_type": "yarn", "factor": 4.0} | _ORIGINAL}),
    ("smollm3", {"no_rope_layer_interval": 2}),
    ("smollm3", {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 9}),
    ("qwen3_5_text", {}),
    ("gemma4_text", _GEMMA4),
]


def assert_matches(logits, expected):
    torch.testing.assert_close(logits, expected, atol=3e-4, rtol=1e-3)


@pytest.mark.parametrize(("kind", "settings"), FAMILIES)
def test_equals_the_stock_pass_under_batching_rollback_and_prefix_reuse(kind, settings):
    stock = random_model(kind, VOCABULARY, **settings)
    runner, rng = runner_of(stock), random.Random(1)
    cache, finished, live, reused = runner.cache, [[]], [], 0
    for _ in range(30):
        if len(live) < 3:
            earlier = rng.choice(finished)
            start = earlier[: rng.choice([len(earlier), rng.randint(0, len(earlier))])]
            sequence = cache.open(cache.match([*start, 0], CacheScope()))
            assert cache.make_writable(sequence)
            reused += sequence.length
            live.append((sequence, start[: sequence.length]))
        segments = []
        for sequence, _ in live:
            tokens = rng.choices(range(1, VOCABULARY), k=rng.choice([1, 2, 7, 20, 70]))
            segments.append(Segment(sequence, tokens, list(range(len(tokens)))))
        rows = runner.run(segments).split([len(segment.tokens) for segment in segments])
        for (sequence, read), segment, logits in zip(list(live), segments, rows, strict=True):
            assert_matches(logits, stock_logits(stock, read + segment.tokens)[len(read) :])
            kept = segment.tokens[: rng.randint(1, len(segment.tokens))]
            sequence.commit(kept)
            read += kept
            if rng.random() < 0.3:
                live.remove((sequence, read))
                cache.close(sequence)
                finished.append(read)
    assert reused > 100


def run_alone(model, tokens):
    pages = [Page(kv=model.page.allocate()) for _ in range(len(tokens) // PAGE + 1)]
    return model.forward([Segment(Sequence(PAGE, pages), tokens, list(range(len(tokens))))])


@pytest.mark.parametrize("limit", ["_MAX_SCORES", "_MANY_QUERIES"])
def test_long_contexts_are_attended_in_slices(stock, monkeypatch, limit):
    monkeypatch.setattr(attention, limit, 1000 if limit == "_MAX_SCORES" else 2)
    tokens = list(range(70))
    assert_matches(run_alone(model_of(stock), tokens), stock_logits(stock, tokens))


def test_recorded_passes_pad_their_rows_and_reuse_their_buffers(stock):
    replays = []

    def record(work):  # As a CUDA graph does: the same buffers in, the same buffer out.
        output = work()
        return lambda: replays.append(output.copy_(work())), output

    model = model_of(stock, record=record)
    for tokens in ([1, 2, 3, 4], [9, 8, 7], [5], list(range(70))):
        assert_matches(run_alone(model, tokens), stock_logits(stock, tokens))
    assert len(replays) == 3 * 2 * stock.config.num_hidden_layers


class Qwen3Moe(Qwen3Architecture):
    """All that a mixture of experts needs, to show that an architecture takes one file."""

    def attention_config(self, layer):
        return replace(
            LlamaArchitecture.attention_config(self, layer), qk_norm_eps=self.config.rms_norm_eps
        )

    def convert_mlp(self, state, layer):
        yield f"{layer}.router", state["mlp.gate.weight"].float()
        for expert in range(self.config.num_experts):
            yield f"{layer}.{expert}.up.matrix", state["mlp.experts.gate_up_proj"][expert]
            yield f"{layer}.{expert}.down.matrix", state["mlp.experts.down_proj"][expert]

    def build_mlp(self, weights, layer):
        router = weights.take(f"{layer}.router")
        experts = [gated_mlp(weights, f"{layer}.{i}") for i in range(self.config.num_experts)]

        def mlp(x):
            shares, chosen = (x.float() @ router.T).softmax(1).topk(self.config.num_experts_per_tok)
            output = torch.zeros(x.shape)
            for expert in chosen.unique().tolist():
                tokens, ranks = torch.where(chosen == expert)
                output[tokens] += experts[expert](x[tokens]) * shares[tokens, ranks, None]
            return output

        return mlp


def test_a_mixture_of_experts_is_one_subclass(tmp_path, monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, "qwen3_moe", Qwen3Moe)
    sizes = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    random_model("qwen3_moe", VOCABULARY, **sizes).save_pretrained(tmp_path)
    loaded = load_checkpoint(tmp_path, list(range(40)), torch.device("cpu"), None)
    assert isinstance(loaded.model, Transformer) and loaded.divergence < 1e-6


def test_a_model_that_cannot_be_rolled_back_is_refused_by_name(tmp_path):
    random_model("lfm2", VOCABULARY, layer_types=["conv", "full_attention"]).save_pretrained(
        tmp_path
    )
    with pytest.raises(ModelError, match="'lfm2'"):
        load_checkpoint(tmp_path, list(range(40)), torch.device("cpu"), "auto")


def test_another_architecture_loads_through_transformers(tmp_path, caplog):
    random_model("gemma3_text", VOCABULARY).save_pretrained(tmp_path)
    assert load_checkpoint(tmp_path, list(range(40)), torch.device("cpu"), "auto").divergence < 0.01
    assert "gemma3_text architecture runs through transformers" in caplog.text
