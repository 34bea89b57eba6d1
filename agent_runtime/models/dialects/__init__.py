"""One file for each family's way of writing tools, calls and results."""

from agent_runtime.errors import ConfigError
from agent_runtime.models.dialects.dialect import Dialect
from agent_runtime.models.dialects.gemma4 import Gemma4
from agent_runtime.models.dialects.generic import Generic
from agent_runtime.models.dialects.hermes import Hermes
from agent_runtime.models.dialects.llama3 import Llama3
from agent_runtime.models.dialects.mistral import Mistral
from agent_runtime.models.dialects.qwen35 import Qwen35
from agent_runtime.models.dialects.smollm2 import SmolLM2

DIALECTS: dict[str, Dialect] = {
    d.name: d for d in (Qwen35(), Hermes(), Llama3(), Mistral(), Gemma4(), SmolLM2(), Generic())
}


def pick_dialect(name: str | None, template: str) -> Dialect:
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
