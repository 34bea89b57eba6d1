"""A prompt as tokens. Each message is encoded once, so a prompt that grows keeps its prefix."""

import re
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any
from weakref import WeakKeyDictionary

import jinja2

from agent_runtime.engine.request import ImageInput, common_prefix, text_tokens
from agent_runtime.errors import ConfigError, ModelError
from agent_runtime.messages import (
    AssistantMessage,
    Image,
    Media,
    Message,
    Prompt,
    ToolDefinition,
    ToolResultsMessage,
    media_of,
)
from agent_runtime.models.formats.base import CallFormat, Chat
from agent_runtime.models.formats.turn_grammar import ANSWER, PLAN, ThoughtMode
from agent_runtime.models.local.images import PAD, ImageProcessor, Part, ProcessedImage
from agent_runtime.models.local.tokenizer import PLACEHOLDER, ChatTokenizer

_SYSTEM = "\ufdd2"


@dataclass(frozen=True)
class EncodedPrompt:
    """A prompt's tokens, and the images that some of them stand for."""

    tokens: list[int]
    preamble: int = 0
    """How many tokens come before the first message's text."""
    images: tuple[ImageInput, ...] = ()
    video_tokens: int = 0

    @property
    def image_tokens(self) -> int:
        return sum(image.size for image in self.images) - self.video_tokens


class PromptEncoder:
    """Several threads may use one. With no `image_processor`, it leaves images out."""

    def __init__(
        self,
        tokenizer: ChatTokenizer,
        dialect: CallFormat,
        *,
        think: bool,
        image_processor: ImageProcessor | None = None,
    ) -> None:
        self._tokenizer, self._dialect, self._think = tokenizer, dialect, think
        self._image_processor = image_processor
        self._known = WeakKeyDictionary[Message, tuple[object, EncodedPrompt]]()
        self._lock = threading.Lock()  # Never held while encoding, which can take seconds.
        chat = [{"role": "system", "content": PLACEHOLDER}, {"role": "user", "content": "."}]
        try:
            self._has_system_role = PLACEHOLDER in tokenizer.render(chat)
        except jinja2.TemplateError:
            self._has_system_role = False
        if think and dialect.thought.start not in tokenizer.template:
            raise ConfigError("This model's chat template has no thinking mode. Leave think off.")

    def thought(self, tokens: list[int]) -> ThoughtMode:
        """Whether a thought comes first in the reply that follows `tokens`."""
        marks, tail = (
            self._dialect.thought,
            self._tokenizer.ll_tokenizer.decode_str(text_tokens(tokens[-8:])),
        )
        if re.search(rf"{re.escape(marks.start)}\w*\s*$", tail):
            return "open"
        return "optional" if self._think and not tail.rstrip().endswith(marks.end) else "none"

    def count_tool(self, tool: ToolDefinition) -> int:
        return len(self._tokenizer.encode(self._dialect.write_tool(tool))) + 1

    def encode(self, prompt: Prompt) -> EncodedPrompt:
        tokens: list[int] = []
        images: list[ImageInput] = []
        preamble = video_tokens = 0
        for _, run in groupby(
            prompt.messages, lambda message: isinstance(message, AssistantMessage)
        ):
            *earlier, last = group = list(run)
            # All else that the tokens of this group depend on.
            setting = (earlier, tokens[-8:] or (prompt.instructions, prompt.tools))
            with self._lock:
                known = self._known.get(last)
            if known is None or known[0] != setting:
                fresh = self._later(group, tokens) if tokens else self._opening(prompt, group)
                with self._lock:
                    known = self._known[last] = (setting, fresh)
            preamble += known[1].preamble
            tokens += known[1].tokens
            images += known[1].images
            video_tokens += known[1].video_tokens
        return EncodedPrompt(tokens, preamble, tuple(images), video_tokens)

    def _opening(self, prompt: Prompt, group: list[Message]) -> EncodedPrompt:
        tokenizer = self._tokenizer
        system, tools = self._dialect.preamble(prompt.instructions, prompt.tools, tokenizer.quote)
        # The profile's wording may hold control tokens, so it goes in after the chat is quoted.
        stand_in = _SYSTEM if self._dialect.profile.tools_prompt and prompt.tools else system

        def encode(chat: Chat) -> list[int]:
            if system and self._has_system_role:
                chat = [{"role": "system", "content": stand_in}, *chat]
            elif system:
                chat = [chat[0] | {"content": _joined(stand_in, chat[0]["content"])}, *chat[1:]]
            text = tokenizer.render(chat, tools, think=self._think)
            return tokenizer.encode(text.replace(stand_in, system, 1))

        encoded = self._expanded(encode(self._chat(group)), group)
        # Cache scopes share the preamble. No message starts like both of these, so it holds none.
        others = (encode([{"role": "user", "content": text}]) for text in (PLACEHOLDER, "a"))
        return replace(encoded, preamble=min(common_prefix(encoded.tokens, o) for o in others))

    def _later(self, group: list[Message], before: list[int]) -> EncodedPrompt:
        tokenizer = self._tokenizer
        if replies := [message for message in group if isinstance(message, AssistantMessage)]:
            return EncodedPrompt(
                [token for reply in replies for token in self._reply(reply, before)]
            )
        text = tokenizer.render_after_reply(self._chat(group), think=self._think)
        return self._expanded(tokenizer.encode(self._dialect.after_calls(text)), group)

    def _expanded(self, tokens: list[int], group: list[Message]) -> EncodedPrompt:
        """With each image's tokens in place of its pad. Only the template can write a pad."""
        processed = [s for message in group for s in self._processed(media_of(message))]
        if not (images := tuple(s.input for s in processed if s.input)):
            return EncodedPrompt(tokens)
        pad = self._tokenizer.controls[PAD]
        if tokens.count(pad) != len(images):
            raise ModelError(
                "This model's chat template drops images here. Use its original template."
            )
        runs = ([image.token] * image.size for image in images)
        expanded = [t for token in tokens for t in (next(runs) if token == pad else (token,))]
        frames = sum(s.input.size for s in processed if s.input and s.is_frame)
        return EncodedPrompt(expanded, 0, images, frames)

    def _processed(self, media: Iterable[Media]) -> list[ProcessedImage]:
        if self._image_processor is None:
            return []
        return [self._image_processor.process(item) for item in media if isinstance(item, Image)]

    def _with_images(self, media: Iterable[Media], entry: dict[str, Any]) -> dict[str, Any]:
        """A message of the chat, with images before its text."""
        parts = [part for processed in self._processed(media) for part in processed.parts]
        return entry | {"content": parts + _parts(entry["content"])} if parts else entry

    def _reply(self, reply: AssistantMessage, before: list[int]) -> list[int]:
        tokenizer, marks = self._tokenizer, self._dialect.thought
        if reply.tokens and reply.tokens[0] == tokenizer.id:
            return reply.tokens[1]
        calls = tokenizer.quote([(call.name, call.arguments) for call in reply.calls])
        text = self._dialect.write_reply(tokenizer.quote(reply.text), calls)
        if reply.thought and self._dialect.profile.plan_characters:
            plan = tokenizer.quote(reply.thought.splitlines()[-1])
            text = f"{PLAN}{plan}\n{'' if calls else ANSWER}{text}"
        closing = f"\n{marks.end}{marks.gap}" if self.thought(before) == "open" else ""
        return tokenizer.encode(closing + text)

    def _chat(self, group: list[Message]) -> Chat:
        chat: Chat = []
        for message in group:
            assert not isinstance(message, AssistantMessage)
            added = [self._dialect.more_tools(message.tools)] if message.tools else []
            if isinstance(message, ToolResultsMessage):
                parts = self._dialect.results(message.calls, added, last=message is group[-1])
            else:
                parts = [{"role": "user", "content": "\n\n".join([*added, message.text])}]
            # Where each result is a message, it shows its own images.
            if isinstance(message, ToolResultsMessage) and parts and parts[0]["role"] == "tool":
                for index, call in enumerate(message.calls):
                    parts[index] = self._with_images(call.images, parts[index])
            elif parts:
                parts[0] = self._with_images(media_of(message), parts[0])
            for part in parts:
                if chat and chat[-1]["role"] == part["role"] == "user":  # Roles must alternate.
                    part = part | {"content": _joined(chat.pop()["content"], part["content"])}
                chat.append(part)
        return chat


def _parts(content: str | list[Part]) -> list[Part]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _joined(first: str | list[Part], second: str | list[Part]) -> str | list[Part]:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    return _parts(first) + _parts("\n\n") + _parts(second)
