"""Finds a model's architecture. To add one, subclass `Llama` in a new file and list it here."""

from typing import Any

from agent_runtime.engine.models.llama import Llama
from agent_runtime.engine.models.mistral import Mistral
from agent_runtime.engine.models.qwen2 import Qwen2
from agent_runtime.engine.models.qwen3 import Qwen3
from agent_runtime.engine.models.qwen3_5 import Qwen35
from agent_runtime.engine.models.smollm3 import SmolLM3

ARCHITECTURES: dict[str, type[Llama]] = {
    "llama": Llama,
    "mistral": Mistral,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "qwen3_5_text": Qwen35,
    "smollm3": SmolLM3,
}


def find_architecture(config: Any) -> Llama | None:
    """None for a model, such as Gemma, that needs `HFFallbackModel`."""
    if config.model_type not in ARCHITECTURES:
        return None
    architecture = ARCHITECTURES[config.model_type](config)
    return architecture if architecture.is_supported else None
