"""Call formats: the syntax in which each model family writes calls. Users name one as `dialect`."""

from dataclasses import replace

from agent_runtime.errors import ConfigError
from agent_runtime.models.formats.base import CallFormat
from agent_runtime.models.formats.gemma4 import Gemma4
from agent_runtime.models.formats.generic import Generic, SmolLM2
from agent_runtime.models.formats.hermes import Hermes
from agent_runtime.models.formats.llama3 import Llama3
from agent_runtime.models.formats.mistral import Mistral
from agent_runtime.models.formats.qwen35 import Qwen35
from agent_runtime.models.profile import SMOLLM2, profile_for

DIALECTS: dict[str, CallFormat] = {
    d.name: d for d in (Qwen35(), Hermes(), Llama3(), Mistral(), Gemma4(), SmolLM2(), Generic())
}


def pick_dialect(name: str | None, template: str, model: str = "") -> CallFormat:
    """The named format, or else the first that recognises the chat template.

    It has the built-in profile of the `model` with that template.
    """
    profile = profile_for(model, template)
    native = next(dialect for dialect in DIALECTS.values() if dialect.recognises(template))
    if name is None:
        return type(native)(profile)
    for known, dialect in DIALECTS.items():
        if _plain(known) == _plain(name):
            if isinstance(dialect, SmolLM2) and dialect is not native:
                profile = SMOLLM2
            elif (
                dialect is not native
            ):  # The profile's prompt shows calls in the model's own format.
                profile = replace(profile, tools_prompt="", plan_characters=0)
            return type(dialect)(profile, native=dialect is native)
    raise ConfigError(f"dialect is one of {', '.join(DIALECTS)}, not {name!r}.")


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
