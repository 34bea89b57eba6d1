"""One file for each family's way of writing tools, calls and results."""

from agent_runtime.errors import ConfigError
from agent_runtime.models.formats.base import CallFormat
from agent_runtime.models.formats.gemma4 import Gemma4
from agent_runtime.models.formats.generic import Generic
from agent_runtime.models.formats.hermes import Hermes
from agent_runtime.models.formats.llama3 import Llama3
from agent_runtime.models.formats.mistral import Mistral
from agent_runtime.models.formats.qwen35 import Qwen35
from agent_runtime.models.formats.smollm2 import SmolLM2

DIALECTS: dict[str, CallFormat] = {
    d.name: d for d in (Qwen35(), Hermes(), Llama3(), Mistral(), Gemma4(), SmolLM2(), Generic())
}


def pick_dialect(name: str | None, template: str) -> CallFormat:
    """The named dialect, or else the first that recognises the chat template."""
    native = next(dialect for dialect in DIALECTS.values() if dialect.recognises(template))
    if name is None:
        return native
    for known, dialect in DIALECTS.items():
        if _plain(known) == _plain(name):
            return type(dialect)(native=dialect is native)
    raise ConfigError(f"dialect is one of {', '.join(DIALECTS)}, not {name!r}.")


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
