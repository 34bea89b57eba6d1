"""The hook that holds back calls until the user approves them."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext

from agent_runtime.errors import Refusal
from agent_runtime.messages import Call
from agent_runtime.run.budget import BudgetExceeded
from agent_runtime.run.hooks import Hook, call_sync_or_async
from agent_runtime.run_context import RunContext
from agent_runtime.tools.tool import Tool


class ApprovalNeeded(Refusal):
    """A call needs approval and there is no one to ask, so the run pauses."""


class ApprovalHook(Hook):
    """Asks `run.approve` about each call that needs it, unless `decisions` has its id."""

    def __init__(
        self, find: Callable[[str], Tool | None], decisions: Mapping[str, bool] | None = None
    ) -> None:
        self._find, self._decisions = find, decisions

    async def before_call(self, run: RunContext, call: Call) -> None:
        decision = await self._decision(run, call)
        if decision is None:
            raise ApprovalNeeded("it needs approval, and has none yet.")
        if not decision:
            raise Refusal("the user did not approve it.")

    async def _decision(self, run: RunContext, call: Call) -> bool | None:
        if self._decisions is not None:
            return self._decisions[call.id]
        tool = self._find(call.name)
        if not tool or tool.needs_approval is False:
            return True
        if run.approve is None:
            return None if tool.needs_approval else True
        try:
            async with run.budget.deadline() if run.budget else nullcontext():
                decision = await call_sync_or_async(run.approve, call)
        except BudgetExceeded:
            raise Refusal("the run's time was up.") from None
        if not isinstance(decision, bool):
            raise Refusal(f"approve gave {decision!r:.40}, not True or False.")
        return decision
