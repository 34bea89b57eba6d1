"""A prompt as tokens. Each message is encoded once, so a prompt that grows keeps its prefix."""

import re
from dataclasses import dataclass
from itertools import groupby
from weakref import WeakKeyDictionary

import jinja2

from agent_runtime.engine.cache import common_prefix
from agent_runtime.errors import ConfigError
from agent_runtime.messages import Message, Prompt, Reply, Results, ToolSpec
from agent_runtime.models.dialects.dialect import Dialect
from agent_runtime.models.turn_grammar import Thought
from agent_runtime.models.vocabulary import PLACEHOLDER, Chat, Vocabulary


@dataclass(frozen=True)
class Encoded:
    tokens: list[int]
    preamble: int
    """How many tokens come before the first message's text."""


class Transcript:
    def __init__(self, vocabulary: Vocabulary, dialect: Dialect, *, think: bool) -> None:
        self._vocabulary, self._dialect, self._think = vocabulary, dialect, think
        self._known = WeakKeyDictionary[Message, tuple[object, list[int], int]]()
        chat = [{"role": "system", "content": PLACEHOLDER}, {"role": "user", "content": "."}]
        try:
            self._has_system_role = PLACEHOLDER in vocabulary.render(chat)
        except jinja2.TemplateError:
            self._has_system_role = False
        if think and dialect.thought.start not in vocabulary.template:
            raise ConfigError("This model's chat template has no thinking mode. Leave think off.")

    def thought(self, tokens: list[int]) -> Thought:
        """Whether a thought comes first in the reply that follows `tokens`."""
        marks, tail = self._dialect.thought, self._vocabulary.guide.decode_str(tokens[-8:])
        if re.search(rf"{re.escape(marks.start)}\w*\s*$", tail):
            return "open"
        return "optional" if self._think and not tail.rstrip().endswith(marks.end) else "none"

    def count_tool(self, tool: ToolSpec) -> int:
        return len(self._vocabulary.encode(self._dialect.write_tool(tool))) + 1

    def encode(self, prompt: Prompt) -> Encoded:
        tokens: list[int] = []
        preamble = 0
        for _, run in groupby(prompt.messages, lambda message: isinstance(message, Reply)):
            *earlier, last = group = list(run)
            # All else that the tokens of this group depend on.
            setting = (earlier, tokens[-8:] or (prompt.instructions, prompt.tools))
            known = self._known.get(last)
            if known is None or known[0] != setting:
                fresh = (self._later(group, tokens), 0) if tokens else self._opening(prompt, group)
                known = self._known[last] = (setting, *fresh)
            preamble += known[2]
            tokens += known[1]
        return Encoded(tokens, preamble)

    def _opening(self, prompt: Prompt, group: list[Message]) -> tuple[list[int], int]:
        system, tools = self._dialect.preamble(prompt.instructions, prompt.tools)

        def encode(chat: Chat) -> list[int]:
            if system and self._has_system_role:
                chat = [{"role": "system", "content": system}, *chat]
            elif system:
                chat = [chat[0] | {"content": f"{system}\n\n{chat[0]['content']}"}, *chat[1:]]
            return self._vocabulary.encode(self._vocabulary.render(chat, tools, think=self._think))

        tokens = encode(self._chat(group))
        return tokens, common_prefix(tokens, encode([{"role": "user", "content": PLACEHOLDER}]))

    def _later(self, group: list[Message], before: list[int]) -> list[int]:
        vocabulary = self._vocabulary
        if replies := [message for message in group if isinstance(message, Reply)]:
            return [token for reply in replies for token in self._reply(reply, before)]
        text = vocabulary.render_after_reply(self._chat(group), think=self._think)
        return vocabulary.encode(self._dialect.after_calls(text))

    def _reply(self, reply: Reply, before: list[int]) -> list[int]:
        vocabulary, marks = self._vocabulary, self._dialect.thought
        if reply.tokens and reply.tokens[0] == vocabulary.id:
            return reply.tokens[1]
        calls = vocabulary.quote([(call.name, call.arguments) for call in reply.calls])
        text = self._dialect.write_reply(vocabulary.quote(reply.text), calls)
        closing = f"\n{marks.end}{marks.gap}" if self.thought(before) == "open" else ""
        return vocabulary.encode(closing + text)

    def _chat(self, group: list[Message]) -> Chat:
        chat: Chat = []
        for message in group:
            assert not isinstance(message, Reply)
            added = [self._dialect.more_tools(message.tools)] if message.tools else []
            if isinstance(message, Results):
                parts = self._dialect.results(message.calls, added, last=message is group[-1])
            else:
                parts = [{"role": "user", "content": "\n\n".join([*added, message.text])}]
            for part in parts:
                if chat and chat[-1]["role"] == part["role"] == "user":  # Roles must alternate.
                    part = part | {"content": f"{chat.pop()['content']}\n\n{part['content']}"}
                chat.append(part)
        return chat
