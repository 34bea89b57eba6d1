"""Finds a model's architecture. To add one, subclass `LlamaArchitecture` and list it here."""

from typing import Any

from agent_runtime.engine.models.llama import LlamaArchitecture
from agent_runtime.engine.models.mistral import MistralArchitecture
from agent_runtime.engine.models.qwen2 import Qwen2Architecture
from agent_runtime.engine.models.qwen3 import Qwen3Architecture
from agent_runtime.engine.models.qwen3_5 import Qwen35Architecture
from agent_runtime.engine.models.smollm3 import SmolLM3Architecture

ARCHITECTURES: dict[str, type[LlamaArchitecture]] = {
    "llama": LlamaArchitecture,
    "mistral": MistralArchitecture,
    "qwen2": Qwen2Architecture,
    "qwen3": Qwen3Architecture,
    "qwen3_5_text": Qwen35Architecture,
    "smollm3": SmolLM3Architecture,
}


def find_architecture(config: Any) -> LlamaArchitecture | None:
    """None for a model, such as Gemma, that needs `HFFallbackModel`."""
    if config.model_type not in ARCHITECTURES:
        return None
    architecture = ARCHITECTURES[config.model_type](config)
    return architecture if architecture.is_supported else None
