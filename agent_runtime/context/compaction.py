"""Decides what leaves a prompt that has outgrown its budget."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from agent_runtime.context.clipping import clip_to_fit
from agent_runtime.context.conversation import Conversation
from agent_runtime.messages import Message, Reply, Results, ToolSpec, User, without_tools
from agent_runtime.tools.offer import Offer

# Well under the budget, as each compaction makes the model read its prompt again.
_TARGET_SHARE = 0.6

Count = Callable[[Sequence[ToolSpec], Sequence[Message]], int]


class Compaction:
    """A cut is an index in the view. What lies before it is summarised, but for the request."""

    def __init__(
        self,
        conversation: Conversation,
        offer: Offer,
        wanted: Sequence[ToolSpec],
        count: Count,
        budget: int,
    ) -> None:
        self._conversation, self._offer, self._wanted = conversation, offer, wanted
        self._count, self._budget = count, budget
        self._start = conversation.view.index(conversation.request)
        latest = (m for m in conversation.view[-2:] if isinstance(m, Results))
        self._fresh = [tool for results in latest for tool in results.tools]
        self._view = without_tools(conversation.view)
        self._request = self._view[self._start]

    def cut(self, summary_tokens: int) -> int:
        """The earliest cut that leaves room to grow. It never parts calls from their results."""
        view, start = self._view, self._start
        cuts = [i for i in range(start + 1) if isinstance(view[i], User)]
        cuts += [i for i in range(start + 2, len(view)) if isinstance(view[i], Reply)]
        coming = 0 if self._conversation.summary else summary_tokens

        def is_roomy(cut: int) -> bool:
            kept = self._kept(cut)
            return self._count(self._tools(kept), kept) + coming <= self._budget * _TARGET_SHARE

        cut = cuts[min(bisect_left(cuts, True, key=is_roomy), len(cuts) - 1)]
        alone = self._count(self._wanted, [self._request]) + coming
        if alone <= self._budget < self._count(self._wanted, self._bones(cut)) + coming:
            return len(view)  # Even the bare bones of the last step do not fit.
        return cut

    def apply(self, cut: int) -> None:
        """Drop unused tools, and used ones too if they crowd the request. Then clip."""
        kept = self._kept(cut)
        tools, bones = self._tools(kept), self._bones(cut)
        while len(tools) > len(self._wanted) and self._count(tools, bones) > self._budget:
            tools.pop()
        kept = clip_to_fit(
            kept, self._budget, lambda ms: self._count(tools, ms), keep=self._request
        )
        conversation = self._conversation
        assert isinstance(self._request, User)
        conversation.view, conversation.tools, conversation.request = (
            kept,
            tuple(tools),
            self._request,
        )

    def _kept(self, cut: int) -> list[Message]:
        return [self._request] * (cut > self._start) + self._view[cut:]

    def _bones(self, cut: int) -> list[Message]:
        return clip_to_fit(self._kept(cut), 0, lambda _: 1, keep=self._request)

    def _tools(self, kept: list[Message]) -> list[ToolSpec]:
        used = (call.name for m in kept if isinstance(m, Reply) for call in m.calls)
        listed = [*self._wanted, *self._fresh, *filter(None, map(self._offer.listing, used))]
        return list({tool.name: tool for tool in listed}.values())
