"""The hook that keeps a stored conversation up to date."""

from contextlib import suppress

from agent_runtime.conversation.conversation import Conversation
from agent_runtime.errors import Refusal, StoreError
from agent_runtime.messages import Call, Prompt
from agent_runtime.run.hooks import Hook
from agent_runtime.run_context import RunContext


class SavingHook(Hook):
    """Saves before each turn, and before and after each call, so that no call runs twice.

    It is the last hook, so it stores results as the other hooks have left them.
    """

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._failure: StoreError | None = None

    async def before_turn(self, run: RunContext, prompt: Prompt) -> None:
        self.check()
        await self._conversation.save()

    async def before_call(self, run: RunContext, call: Call) -> None:
        try:
            await self._conversation.save()
        except StoreError as error:
            self._failure = error
            raise Refusal("it could not be recorded.") from None

    async def after_call(self, run: RunContext, call: Call) -> None:
        if self._conversation.update_call(call):
            with suppress(StoreError):  # The next save tries again.
                await self._conversation.save()

    def check(self) -> None:
        """Raise the error that kept a call from running, if there was one."""
        if self._failure:
            raise self._failure
