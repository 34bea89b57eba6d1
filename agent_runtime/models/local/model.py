"""A model that runs in this process, on the embedded engine."""

import copy
from contextlib import aclosing
from dataclasses import replace
from typing import Self

from agent_runtime._utils.portal import in_thread
from agent_runtime.engine.engine import LLMEngine
from agent_runtime.engine.request import (
    CacheScope,
    Decoded,
    EngineRequest,
    Finished,
    Prefilled,
    common_prefix,
    text_tokens,
)
from agent_runtime.engine.sampling import ANY_TEXT
from agent_runtime.errors import ContextOverflow
from agent_runtime.events import Prefill
from agent_runtime.messages import (
    AssistantMessage,
    Modality,
    Prompt,
    ToolDefinition,
    ToolResultsMessage,
    Usage,
    UserMessage,
    media_of,
)
from agent_runtime.models.formats.base import CallFormat
from agent_runtime.models.formats.parser import StreamingToolParser
from agent_runtime.models.formats.turn_grammar import turn_grammar
from agent_runtime.models.grammar.lark import LarkBuilder
from agent_runtime.models.local.encoder import EncodedPrompt, PromptEncoder
from agent_runtime.models.local.images import find_image_processor
from agent_runtime.models.local.logits import PlanLogitsProcessor, ToolNameLogitsProcessor
from agent_runtime.models.local.proposer import ToolCallProposer
from agent_runtime.models.local.tokenizer import ChatTokenizer
from agent_runtime.models.model import GenerationParams, Listener, ModelResponse
from agent_runtime.models.prices import FREE, Prices
from agent_runtime.models.profile import ModelProfile, ProfileOverride, overridden
from agent_runtime.run_context import NO_RUN, RunContext


class LocalModel:
    """Encodes a prompt, decodes a turn under its grammar, and parses the calls as they come."""

    def __init__(
        self,
        engine: LLMEngine,
        tokenizer: ChatTokenizer,
        dialect: CallFormat,
        *,
        think: bool,
        name: str = "local",
        prices: Prices = FREE,
    ) -> None:
        self.name, self.price = name, prices.cost
        self.engine, self.tokenizer, self.dialect = engine, tokenizer, dialect
        transformer = engine.runner.model
        cpu = transformer.device.type == "cpu"
        image_processor = (
            find_image_processor(engine.vision_encoder.folder, tokenizer, cpu=cpu)
            if engine.vision_encoder
            else None
        )
        self.takes = frozenset[Modality](["image"] if image_processor else [])
        self._encoder = PromptEncoder(
            tokenizer, dialect, think=think, image_processor=image_processor
        )
        self._think, self._image_processor = think, image_processor
        self.kernel = transformer.quant_method.name
        self.context_limit = engine.context_limit
        self.context_tokens = 4096 if cpu else 32768

    def __repr__(self) -> str:
        return f"LocalModel(kernel={self.kernel!r}, dialect={self.dialect.name!r})"

    @property
    def profile(self) -> ModelProfile:
        return self.dialect.profile

    def with_profile(self, override: ProfileOverride) -> Self:
        other = copy.copy(self)
        other.dialect = self.dialect.with_profile(overridden(self.profile, override))
        other._encoder = PromptEncoder(
            self.tokenizer, other.dialect, think=self._think, image_processor=self._image_processor
        )
        return other

    def count(self, prompt: Prompt) -> int:
        return len(self._encoder.encode(prompt).tokens)

    def render(self, prompt: Prompt) -> str:
        return self.tokenizer.decode(text_tokens(self._encoder.encode(prompt).tokens))

    def count_tool(self, tool: ToolDefinition) -> int:
        return self._encoder.count_tool(tool)

    def reading_seconds(self, tokens: int) -> float:
        return self.engine.runner.costs.seconds(tokens)

    async def generate(
        self, prompt: Prompt, params: GenerationParams, listen: Listener, run: RunContext = NO_RUN
    ) -> ModelResponse:
        if self.profile.plan_characters and prompt.all_tools and not params.summarising:
            params = replace(params, plan=True)
        encoded = await self._encode(prompt)
        size = len(encoded.tokens)
        if size >= self.context_limit:
            raise ContextOverflow(
                f"The prompt has {size:,} tokens, and the model's context is "
                f"{self.context_limit:,}. Shorten it."
            )
        thought = self._encoder.thought(encoded.tokens)
        proposer = (
            ToolCallProposer(self.dialect, params.tools, _request(prompt)) if params.tools else None
        )
        request = EngineRequest(
            encoded.tokens,
            min(params.max_tokens or self.context_limit, self.context_limit - size),
            turn_grammar(self.dialect, params, LarkBuilder(self.tokenizer.controls), thought),
            continuations=proposer,
            bias=self._logits_processor(prompt, params),
            scope=CacheScope(run.cache_scope, 0 if prompt.private else encoded.preamble),
            interactive=run.priority == "interactive",
            images=encoded.images,
        )
        parser = StreamingToolParser(self.dialect, params, thought, listen)
        tokens: list[int] = []
        async with aclosing(self.engine.generate(request)) as updates:
            async for update in updates:
                if isinstance(update, Prefilled):
                    listen(Prefill(update.done, update.total))
                elif isinstance(update, Decoded):
                    tokens += update.tokens
                    parser.feed(self.tokenizer.ll_tokenizer.decode_bytes(update.tokens))
        assert isinstance(update, Finished)
        cut_off = update.reason == "length"
        parser.finish(cut_off=cut_off)
        # A turn that was cut off is written anew, without its broken call.
        reply = AssistantMessage(
            parser.text,
            tuple(parser.calls),
            None if cut_off else (self.tokenizer.id, tokens),
            thought=parser.thought.strip(),
        )
        usage = Usage(size, update.cached_tokens, update.output_tokens, size, update.passes)
        usage = replace(usage, image_tokens=encoded.image_tokens, video_tokens=encoded.video_tokens)
        return ModelResponse(
            reply, replace(usage, cost=self.price(usage)), cut_off, parser.declined
        )

    async def pin(self, prompt: Prompt, seconds: float) -> str:
        """Keep on disk the tokens that do not depend on how the last message goes on."""
        *earlier, last = prompt.messages
        assert isinstance(last, UserMessage)
        endings = (
            replace(prompt, messages=(*earlier, replace(last, text=last.text + end)))
            for end in ("a", "1", "\n\n.")
        )
        first, *others = [await self._encode(ending) for ending in endings]
        tokens = first.tokens[: min(common_prefix(first.tokens, other.tokens) for other in others)]
        request = EngineRequest(
            tokens, 1, ANY_TEXT, interactive=False, pin_seconds=seconds, images=first.images
        )
        async with aclosing(self.engine.generate(request)) as updates:
            async for _ in updates:
                pass
        return self.engine.pin_id(tokens)

    async def _encode(self, prompt: Prompt) -> EncodedPrompt:
        # Decoding a photo would stall the event loop.
        if self.takes and any(map(media_of, prompt.messages)):
            return await in_thread(lambda: self._encoder.encode(prompt))
        return self._encoder.encode(prompt)

    def _logits_processor(
        self, prompt: Prompt, params: GenerationParams
    ) -> ToolNameLogitsProcessor | PlanLogitsProcessor | None:
        dialect, weight = self.dialect, self.profile.retrieval_bias
        bias = dialect.call_bias(prompt, params.tools)
        if params.opening_bias:
            first = {self.tokenizer.encode(word)[0]: b for word, b in params.opening_bias.items()}
            return ToolNameLogitsProcessor(dialect, self.tokenizer, first, {})
        # Before any result, a plan such as "I need to translate this" may need no tool.
        has_begun = any(isinstance(m, ToolResultsMessage) for m in prompt.messages[-2:])
        if params.plan and self.profile.plan_bias and has_begun:
            return PlanLogitsProcessor(dialect, self.tokenizer)
        if not params.tools or not (bias or weight):
            return None
        names = {t.name: weight * params.odds.get(t.name, 0) for t in params.tools}
        # Held back from a real call, a model may write one as plain text, which would not run.
        spelled = [name for name in names if name[0].islower()]
        if not params.answer:
            spelled += ["{", "[{"]
        opening = {self.tokenizer.encode(text)[0]: 2 * bias for text in spelled}
        opening[self.tokenizer.encode(dialect.opener)[0]] = bias
        return ToolNameLogitsProcessor(dialect, self.tokenizer, opening, names)


def _request(prompt: Prompt) -> str:
    asked = (
        m for m in reversed(prompt.messages) if isinstance(m, UserMessage) and not m.from_runtime
    )
    return next((message.text for message in asked), "")
