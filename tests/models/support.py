"""Each family's real chat template, with what is needed to drive its grammar by hand."""

from dataclasses import dataclass
from functools import cache

from llguidance import LLMatcher

from agent_runtime import load_model
from agent_runtime.messages import ToolDefinition
from agent_runtime.models.formats import pick_dialect
from agent_runtime.models.formats.parser import StreamingToolParser
from agent_runtime.models.formats.turn_grammar import turn_grammar
from agent_runtime.models.grammar.lark import LarkBuilder
from agent_runtime.models.local.encoder import PromptEncoder
from agent_runtime.models.local.tokenizer import ChatTokenizer
from agent_runtime.models.profile import ModelProfile
from tests.real_parts import QWEN_TAGS

_LLAMA = ("<|start_header_id|>", "<|end_header_id|>"), ("<|eot_id|>", "<|eom_id|>")
_MISTRAL_PAIRS = ("INST", "SYSTEM_PROMPT", "AVAILABLE_TOOLS", "TOOL_RESULTS", "THINK")
_MISTRAL = (
    ("[TOOL_CALLS]", "[ARGS]", *(f"[{s}{tag}]" for tag in _MISTRAL_PAIRS for s in ("", "/"))),
    ("</s>",),
)
_GEMMA_PAIRS = ("turn", "tool", "tool_call", "tool_response", "channel")
_GEMMA = (
    ('<|"|>', "<|think|>", *(t for tag in _GEMMA_PAIRS for t in (f"<|{tag}>", f"<{tag}|>"))),
    ("<turn|>", "<|tool_response>"),
)
# By template: the dialect that it should get, its control tokens, and those that end a turn.
TEMPLATES = {
    "smollm2": ("smollm2", (), ()),
    "gemma3": ("generic", ("<start_of_turn>",), ("<end_of_turn>",)),
    "qwen2_5": ("hermes", QWEN_TAGS[:2], ()),
    "qwen3": ("hermes", QWEN_TAGS, ()),
    "smollm3": ("hermes", QWEN_TAGS, ()),
    "qwen3_5_nothink": ("qwen3.5", QWEN_TAGS, ()),
    "llama3_1": ("llama3", *_LLAMA),
    "mistral_medium_3_5": ("mistral", *_MISTRAL),
    "gemma4_v5": ("gemma4", *_GEMMA),
}
ONE_EACH = [name for name in TEMPLATES if name not in ("qwen2_5", "smollm3")]
THINKERS = ["qwen3", "smollm3", "qwen3_5_nothink", "mistral_medium_3_5", "gemma4_v5"]


def listing(name="f", description="Does it.", /, required=(), extra=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return ToolDefinition(name, description, schema | dict(extra))


WEATHER = listing(
    "weather", required=["city"], city={"type": "string"}, days={"type": "integer", "minimum": 0}
)


@dataclass(frozen=True)
class Family:
    template: str
    folder: object
    tokenizer: ChatTokenizer

    @property
    def dialect(self):
        """With SmolLM3's own wording off, so that its template is tested like the others."""
        found = pick_dialect(None, self.tokenizer.template)
        plain = ModelProfile(thought_gap=found.profile.thought_gap)
        return found.with_profile(plain) if self.template == "smollm3" else found

    def encoder(self, think=False):
        return PromptEncoder(self.tokenizer, self.dialect, think=think)

    def grammar(self, rules, thought="none"):
        return turn_grammar(self.dialect, rules, LarkBuilder(self.tokenizer.controls), thought)

    def write(self, calls, text=""):
        return self.dialect.write_reply(*self.tokenizer.quote([text, calls]))

    def accepts(self, rules, text, thought="none"):
        matcher = LLMatcher(self.tokenizer.ll_tokenizer, self.grammar(rules, thought), log_level=0)
        assert not matcher.is_error(), matcher.get_error()
        return matcher.consume_tokens(self.tokenizer.encode(text)) and matcher.is_accepting()

    def bytes(self, text):
        return self.tokenizer.ll_tokenizer.decode_bytes(self.tokenizer.encode(text))

    def read(self, rules, *chunks, thought="none", cut_off=False):
        parser = StreamingToolParser(self.dialect, rules, thought, lambda _: None)
        for chunk in chunks:
            parser.feed(chunk)
        parser.finish(cut_off=cut_off)
        return parser.text, [(call.name, call.arguments) for call in parser.calls]

    def passes(self, rules, calls):
        """Whether the grammar accepts `calls`. If it does, they must be read back equal."""
        text = self.write(calls)
        if accepted := self.accepts(rules, text):
            assert self.read(rules, self.bytes(text)) == ("", calls)
        return accepted

    @cache  # noqa: B019
    def model(self, **options):
        return load_model(self.folder, quantize=None, device="cpu", **options)


@cache
def family_of(parts, template):
    folder = parts.folder(template, "llama", *TEMPLATES[template][1:])
    return Family(template, folder, ChatTokenizer(folder))
