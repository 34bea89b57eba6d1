"""Keeps a conversation's prompt inside its budget."""

from collections.abc import Sequence
from dataclasses import replace

from agent_runtime.context.clipping import clip_to_fit
from agent_runtime.context.compaction import Compaction
from agent_runtime.context.conversation import Conversation
from agent_runtime.context.summary import summarise
from agent_runtime.errors import ContextOverflow, ModelError, Overloaded
from agent_runtime.events import Emit, Notice
from agent_runtime.messages import (
    Message,
    Prompt,
    Reply,
    Results,
    ToolSpec,
    Usage,
    User,
    without_tools,
)
from agent_runtime.models.model import Model, Priority
from agent_runtime.tools.offer import Offer

OUTPUT_TOKENS = 512
"""The context always has at least this much left for the model to write."""
_RESULTS_SHARE = 0.45
_EVIDENCE_SHARE = 0.15
_SUMMARY_SHARE = 0.1


def hard_cap(model: Model) -> int:
    return model.context_limit - min(OUTPUT_TOKENS, model.context_limit // 2)


class Window:
    def __init__(
        self,
        conversation: Conversation,
        model: Model,
        offer: Offer,
        instructions: str,
        budget: int,
        priority: Priority,
        emit: Emit,
    ) -> None:
        self._conversation, self._model, self._offer = conversation, model, offer
        self._instructions, self._budget = instructions, budget
        self._priority, self._emit = priority, emit
        self._extended = False
        self.usage = Usage()
        """Of the summaries."""

    @property
    def prompt(self) -> Prompt:
        return self._prompt(self._conversation.tools, self._conversation.view)

    async def add_request(self, text: str) -> None:
        bare = Prompt(self._instructions, (), (User(text),))
        self._check_cap(self._model.count(bare))  # Before the conversation takes it in.
        conversation, tools = self._conversation, await self._offer.for_request(text)
        shown = self.prompt.all_tools
        if not conversation.view or any(self._offer.listing(t.name) != t for t in shown):
            # The prompt must not show a tool that has changed, or that this run may not call.
            conversation.tools, conversation.view = tuple(tools), without_tools(conversation.view)
        conversation.request = User(text, self._unseen(tools))
        self.add(conversation.request)

    def add(self, message: Message) -> None:
        self._conversation.messages.append(message)
        if isinstance(message, Results):
            lead: list[Message] = [User("."), Reply(".")]
            room = self._count((), lead) + int(self._budget * _RESULTS_SHARE)
            [message] = clip_to_fit([message], room, lambda ms: self._count((), lead + ms))
        self._conversation.view.append(message)

    def withdraw_unanswered(self) -> None:
        """Forget a request that got no turn, so that trying again does not repeat it."""
        conversation = self._conversation
        if conversation.view and conversation.view[-1] is conversation.request:
            del conversation.messages[-1], conversation.view[-1]

    def replace_results(self, results: Results) -> None:
        """The model has not read the last results yet."""
        self._conversation.messages.pop()
        earlier = self._conversation.view.pop()
        self.add(results)
        self.show(earlier.tools if isinstance(earlier, Results) else ())

    def show(self, tools: Sequence[ToolSpec]) -> None:
        """Offer more tools after the last message, which leaves the KV cache valid."""
        view = self._conversation.view
        if (unseen := self._unseen(tools)) and isinstance(view[-1], Results):
            view[-1] = replace(view[-1], tools=view[-1].tools + unseen)

    async def fit(self) -> Prompt:
        if self._model.count(self.prompt) > self._budget:
            await self._compact()
            self._check_cap(self._model.count(self.prompt))
        return self.prompt

    async def _compact(self) -> None:
        conversation, before = self._conversation, self.prompt
        summary_tokens = min(int(self._budget * _SUMMARY_SHARE), 1024)
        request = User(conversation.request.text)
        self._offer.limit(int(self._budget * (1 - _EVIDENCE_SHARE)) - self._count((), [request]))
        wanted = await self._offer.for_request(request.text)
        self._make_room(self._count(wanted, [request]))
        if self._model.count(before) <= self._budget:
            return
        plan = Compaction(conversation, self._offer, wanted, self._count, self._budget)
        cut = plan.cut(summary_tokens)
        if cut:
            folded = before.messages[: len(before.messages) - len(conversation.view) + cut]
            await self._fold(replace(before, messages=folded), summary_tokens)
        plan.apply(cut)

    def _make_room(self, alone: int) -> None:
        """A request that passes the budget with its fewest tools extends it for this run."""
        if alone > self._budget and not self._extended:
            self._emit(
                Notice(
                    f"The request needs {alone:,} tokens, past the budget of "
                    f"{self._budget:,}. It will be slower."
                )
            )
            self._budget, self._extended = (
                min(alone + self._budget // 2, hard_cap(self._model)),
                True,
            )

    async def _fold(self, old: Prompt, most: int) -> None:
        self._emit(Notice(f"Summarising {len(old.messages)} earlier messages."))
        try:
            summary, usage = await summarise(self._model, old, self._budget, most, self._priority)
        except Overloaded:
            raise  # Nothing has changed yet, so a later try loses nothing.
        except ModelError as error:
            self._emit(
                Notice(f"The summary failed, so those messages only leave the prompt: {error}")
            )
        else:
            if summary:
                self._conversation.summary = summary
            self.usage += usage

    def _prompt(self, tools: Sequence[ToolSpec], messages: Sequence[Message]) -> Prompt:
        summary = [self._conversation.recap] if self._conversation.recap else []
        return Prompt(self._instructions, tuple(tools), (*summary, *messages))

    def _count(self, tools: Sequence[ToolSpec], messages: Sequence[Message]) -> int:
        return self._model.count(self._prompt(tools, messages))

    def _unseen(self, tools: Sequence[ToolSpec]) -> tuple[ToolSpec, ...]:
        shown = self.prompt.all_tools
        return tuple(tool for tool in tools if tool not in shown)

    def _check_cap(self, size: int) -> None:
        if size > hard_cap(self._model):
            raise ContextOverflow(
                f"The request needs a prompt of {size:,} tokens, and this model takes at most "
                f"{hard_cap(self._model):,}. Shorten it, or use a model with a longer context."
            )
