"""Keeps a step's calls on record as they run."""

import asyncio
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from agent_runtime.conversation.conversation import Conversation
from agent_runtime.errors import StoreError
from agent_runtime.events import CallEnd, Emit, Event
from agent_runtime.messages import Call
from agent_runtime.run.executor import ToolExecutor
from agent_runtime.run_context import Approver, RunContext
from agent_runtime.tools.tool import Tool

_UNSAVED = "Not run: it could not be recorded."


class RecordingExecutor(ToolExecutor):
    """Each call is saved before it runs, and again before its end is reported.

    `record` puts the calls as they stand into the conversation.
    """

    def __init__(
        self,
        conversation: Conversation,
        record: Callable[[], None],
        find: Callable[[str], Tool | None],
        approve: Approver | None,
        emit: Emit,
    ) -> None:
        scope = RunContext(conversation.session, uuid.uuid4().hex, conversation.context, emit=emit)
        super().__init__(find, scope, approve, self._note)
        self._conversation, self._record, self._report = conversation, record, emit
        self._ends: dict[str, CallEnd] = {}
        self._unsaved: StoreError | None = None

    async def wait(self) -> None:
        await super().wait()
        if self._unsaved:
            raise self._unsaved

    def _note(self, event: Event) -> None:
        self._record()
        if isinstance(event, CallEnd):
            self._ends[event.call.id] = event
        else:
            self._report(event)

    async def _run(self, call: Call, index: int, previous: asyncio.Task[None] | None) -> None:
        try:
            await self._conversation.save()
        except StoreError as error:
            self._unsaved, call = error, replace(call, error=_UNSAVED)
        await super()._run(call, index, previous)
        if end := self._ends.pop(call.id, None):  # None once the run has given the call up.
            with suppress(StoreError):  # A result that is not saved now is saved with its step.
                await self._conversation.save()
            self._report(end)
