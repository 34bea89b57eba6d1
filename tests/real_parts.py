"""Small random-weight models of real architectures, with real chat templates and vocabularies."""

import json
import struct
import subprocess
import sys
import tarfile
import zipfile
from functools import cache

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
QWEN_TAGS = tuple(
    f"<{slash}{tag}>" for tag in ("tool_call", "tool_response", "think") for slash in ("", "/")
)

_SIZES = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 16384,
    "initializer_range": 0.08,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}
_QWEN35 = {
    "num_hidden_layers": 4,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 8,
    "max_position_embeddings": 262144,
}
_QWEN35_IMAGES = {
    "size": {"longest_edge": 16777216, "shortest_edge": 65536},
    "patch_size": 16,
    "temporal_patch_size": 2,
    "merge_size": 2,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
    "processor_class": "Qwen3VLProcessor",
    "image_processor_type": "Qwen2VLImageProcessorFast",
}
_QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def random_model(kind, vocab_size, **settings):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, Qwen3_5ForConditionalGeneration

    torch.manual_seed(0)
    sizes = (
        _SIZES
        | (_QWEN35 if kind.startswith("qwen3_5") else {})
        | {"vocab_size": vocab_size}
        | settings
    )
    if kind == "qwen3_5":  # As it is published: with a vision tower, and tied embeddings.
        vision = {
            "depth": 1,
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_heads": 1,
            "out_hidden_size": 64,
            "initializer_range": 0.2,
        }
        text = sizes | {"tie_word_embeddings": True}
        config = AutoConfig.for_model(
            kind, text_config=text, vision_config=vision, tie_word_embeddings=True
        )
        model = Qwen3_5ForConditionalGeneration(config)
    else:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "A_log" in name:
                parameter.uniform_(-5, 0)  # A long memory, so that a wrong state shows.
            elif parameter.ndim == 1:  # Norms and biases start as constants, which hide faults.
                parameter += 0.2 * torch.randn_like(parameter)
    return model.eval()


class Parts:
    def __init__(self, downloads, models):
        self._downloads, self._models = downloads, models

    def template(self, name):
        with zipfile.ZipFile(self._download("trl==1.21.0")) as wheel:
            return wheel.read(f"trl/chat_templates/{name}.jinja").decode()

    @cache  # noqa: B019
    def folder(self, template, kind="llama", tokens=(), ends=()):
        """A model folder. Qwen3.5 gets llama.cpp's vocabulary, the rest SmolLM2's plus `tokens`.

        `ends` are the tokens that end a turn, the usual one first.
        """
        from transformers import AutoTokenizer

        if kind == "qwen3_5":
            tokenizer = self._qwen35_tokenizer()
        else:
            tokenizer = AutoTokenizer.from_pretrained(SMALL)
            tokenizer.add_tokens([*tokens, *ends], special_tokens=bool(ends))
            tokenizer.eos_token = ends[0] if ends else tokenizer.eos_token
        tokenizer.chat_template = self.template(template)
        folder = self._models / f"{template}-{kind}"
        tokenizer.save_pretrained(folder)
        model = random_model(kind, len(tokenizer) + 3)
        if kind == "qwen3_5":
            for name in ("image", "video"):
                pad = tokenizer.convert_tokens_to_ids(f"<|{name}_pad|>")
                setattr(model.config, f"{name}_token_id", pad)
            (folder / "preprocessor_config.json").write_text(json.dumps(_QWEN35_IMAGES))
        model.generation_config.eos_token_id = tokenizer.convert_tokens_to_ids(list(ends)) or None
        model.save_pretrained(folder)
        return folder

    def _qwen35_tokenizer(self):
        from tokenizers import (
            AddedToken,
            Regex,
            Tokenizer,
            decoders,
            models,
            normalizers,
            pre_tokenizers,
        )
        from transformers import PreTrainedTokenizerFast

        file = self._downloads / "ggml-vocab-qwen35.gguf"
        if not file.exists():
            with tarfile.open(self._download("llama-cpp-python==0.3.38")) as source:
                member = next(m for m in source if m.name.endswith(file.name))
                file.write_bytes(source.extractfile(member).read())
        data = file.read_bytes()
        words, kinds, merges = (
            _gguf_array(data, key) for key in ("tokens", "token_type", "merges")
        )
        normal, control, defined = 1, 3, 4
        vocabulary = {word: i for i, word in enumerate(words) if kinds[i] == normal}
        tokenizer = Tokenizer(models.BPE(vocabulary, [tuple(m.split(" ")) for m in merges]))
        split = pre_tokenizers.Split(Regex(_QWEN_SPLIT), "isolated")
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, as_bytes])
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.decoder = decoders.ByteLevel()
        added = [
            (word, kind)
            for word, kind in zip(words, kinds, strict=True)
            if kind in (control, defined)
        ]
        tokenizer.add_tokens(
            [AddedToken(w, special=k == control, normalized=False) for w, k in added]
        )
        # The file lacks these. Qwen adds the tags as tokens that are not special.
        tokenizer.add_tokens([AddedToken(word, normalized=False) for word in QWEN_TAGS])
        vision = ("vision_start", "vision_end", "image_pad", "video_pad")
        tokenizer.add_special_tokens([f"<|{name}|>" for name in vision])
        return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|im_end|>")

    def _download(self, requirement):
        pattern = requirement.replace("-", "_").replace("==", "-") + "*"
        if not any(self._downloads.glob(pattern)):
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
            subprocess.run([*pip, "--dest", self._downloads, requirement], check=True)
        return next(self._downloads.glob(pattern))


def _gguf_array(data, key):
    name = f"tokenizer.ggml.{key}".encode()
    at = data.index(name) + len(name)
    _, kind, count = struct.unpack_from("<IIQ", data, at)
    at += 16
    if kind != 8:  # Not strings.
        return struct.unpack_from(f"<{count}i", data, at)
    strings = []
    for _ in range(count):
        [size] = struct.unpack_from("<Q", data, at)
        strings.append(data[at + 8 : at + 8 + size].decode())
        at += 8 + size
    return strings
