"""A real llama-server, on a tiny model whose every token fixes the next."""

import os
import shutil
from contextlib import contextmanager

import gguf
import numpy as np
import pytest

from evals.llama_server import serve

CONTEXT = 4096
PLAIN_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_WIDTH = 64


@contextmanager
def llama_server(folder, template, pieces, *options):
    """Its model writes `pieces`, a token each, wherever no grammar stops it."""
    program = shutil.which(os.environ.get("LLAMA_SERVER", "llama-server"))
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No llama-server: see .ci/llama.sh.")
    _write_model(folder / "model.gguf", template, pieces)
    sizes = ["-t", "1", "-np", "1", "-c", str(CONTEXT), "--no-warmup"]
    with serve(program, folder / "model.gguf", [*sizes, *options]) as server:
        yield server.url


def _write_model(file, template, pieces):
    letters = gguf.vocab.bytes_to_unicode()
    spelt = ["".join(letters[byte] for byte in piece.encode()) for piece in pieces]
    words = [*(letters[byte] for byte in range(256)), "~~", "<|im_start|>", "<|im_end|>", *spelt]
    end = words.index("<|im_end|>")
    # Each piece has a direction of its own, and the rest share one. The layer adds nothing.
    embedding, output = (np.zeros((len(words), _WIDTH), np.float32) for _ in range(2))
    embedding[: end + 1, 0] = 1
    output[end] = 1  # The second choice, so that a grammar ends as soon as it may.
    for at in range(len(pieces)):
        embedding[end + 1 + at, at + 1] = 1
        output[end + 1 + at, at] = 2
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(words)
    writer.add_token_types([3 if word.startswith("<|im_") else 1 for word in words])
    writer.add_token_merges(["~ ~"])
    writer.add_bos_token_id(end - 1)
    writer.add_eos_token_id(end)
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)
    writer.add_tensor("token_embd.weight", embedding)
    writer.add_tensor("output.weight", output)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(_WIDTH, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((_WIDTH, _WIDTH), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
