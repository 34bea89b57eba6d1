"""A conversation that is saved in the database."""

import asyncio
import hashlib
import json
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from itertools import groupby

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from agent_runtime._utils.portal import in_thread_shielded
from agent_runtime.conversation import records
from agent_runtime.conversation.conversation import Conversation, ConversationState
from agent_runtime.conversation.database import Database
from agent_runtime.errors import ConversationBusy, StoreError
from agent_runtime.messages import Call, Message, ToolResultsMessage, UserMessage, encodable

_STATE = TypeAdapter(ConversationState)


class StoredConversation(Conversation):
    """A conversation that saves itself. A process has one object for each, shared by its runs."""

    def __init__(self, database: Database, id: str) -> None:
        super().__init__()
        self._database, self.id = database, id
        self._revision: str | None = None
        self._written_count = 0
        self._written_calls: tuple[int, tuple[Call, ...]] = (-1, ())
        self._state = _dump(self.state)
        self._reading = threading.Lock()
        self._running = False
        self._saving = asyncio.Lock()
        self._failure: StoreError | None = None

    def refresh(self) -> None:
        """Read what another process has written."""
        with self._reading:
            if not self._running:
                self._read()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        # The system releases the lock of a process that is killed.
        lock = FileLock(
            self._database.locks / hashlib.sha256(self.id.encode()).hexdigest()[:32],
            thread_local=False,
        )
        with super().claimed():
            with self._database.translating_errors(), suppress(Timeout):
                lock.acquire(blocking=False)
            if not lock.is_locked:
                raise ConversationBusy
            try:
                with self._reading:
                    self._read()
                    self._running = True
                self._saving = asyncio.Lock()  # Each run may be on another loop.
                yield
            finally:
                self._running = False
                lock.release()

    async def save(self) -> None:
        """Write the changes on a thread, so that a locked or slow file blocks no other run."""
        failure = self._failure
        async with self._saving:
            # A write failed while this one was queued. Fail now, not after another timeout.
            if self._failure and self._failure is not failure:
                raise self._failure
            start, state = self._saved, _dump(self.state)
            if start == len(self.messages) == self._written_count and state == self._state:
                return
            self._saved = len(self.messages)
            try:
                await in_thread_shielded(partial(self._write, start, self.messages[start:], state))
            except BaseException as error:
                self._saved = min(self._saved, start)
                self._failure = error if isinstance(error, StoreError) else None
                raise

    def delete(self) -> None:
        with self.claimed():
            self._write(0, [], _dump(ConversationState()))
            self._reset([], ConversationState())
            self._end_session()
        self._database.truncate_log()

    def _write(self, start: int, messages: list[Message], state: str) -> None:
        """Put `messages` in place of those from `start` on."""
        count, rows = start + len(messages), list(self._changed_rows(start, messages))
        revision, now = uuid.uuid4().hex, time.time()
        with self._database.transaction(write=True) as db:
            query = "DELETE FROM parts WHERE conversation = ? AND position >= ?"
            db.execute(query, (self.id, count))
            for position, message in enumerate(messages, start):
                if isinstance(message, ToolResultsMessage):  # A guard may have dropped calls.
                    query = (
                        "DELETE FROM parts WHERE conversation = ? AND position = ? AND part >= ?"
                    )
                    db.execute(query, (self.id, position, len(message.calls)))
            db.executemany("INSERT OR REPLACE INTO parts VALUES (?, ?, ?, ?)", rows)
            if count:
                db.execute(
                    "INSERT INTO conversations VALUES (?1, ?2, ?3, ?3, ?4, ?5, ?6) "
                    "ON CONFLICT (id) DO UPDATE "
                    "SET revision = ?2, updated = ?3, messages = ?5, state = ?6",
                    (self.id, revision, now, self._title(), count, state),
                )
            else:
                db.execute("DELETE FROM conversations WHERE id = ?", (self.id,))
        self._state, self._revision = state, revision if count else None
        self._written_count = count
        last = messages[-1] if messages else None
        self._written_calls = (
            (count - 1, last.calls) if isinstance(last, ToolResultsMessage) else (-1, ())
        )

    def _changed_rows(
        self, start: int, messages: list[Message]
    ) -> Iterator[tuple[str, int, int, str]]:
        for position, message in enumerate(messages, start):
            if not isinstance(message, ToolResultsMessage):
                yield self.id, position, 0, json.dumps(records.dump_message(message))
                continue
            # Results are saved as each call ends, and may be megabytes, so skip unchanged ones.
            written = self._written_calls[1] if self._written_calls[0] == position else ()
            for part, call in enumerate(message.calls):
                if part >= len(written) or written[part] is not call:
                    yield self.id, position, part, json.dumps(records.dump_call(call))

    def _read(self) -> None:
        with self._database.transaction() as db:
            query = "SELECT revision, state FROM conversations WHERE id = ?"
            row = db.execute(query, (self.id,)).fetchone()
            revision, state = row or (None, _dump(ConversationState()))
            if revision == self._revision:
                return
            query = "SELECT position, record FROM parts WHERE conversation = ? ORDER BY 1, part"
            rows = groupby(db.execute(query, (self.id,)), lambda row: row[0])
            try:
                messages = [records.load_message([json.loads(r) for _, r in g]) for _, g in rows]
                self._reset(messages, _STATE.validate_python(json.loads(state)))
            except (ValueError, TypeError, KeyError) as error:
                raise StoreError(
                    f"The conversation {self.id!r} in {self._database.path} is damaged: {error}"
                ) from None
        if revision is None:
            self._end_session()
        self._revision, self._state, self._written_calls = revision, state, (-1, ())
        self._written_count = len(messages)

    def _end_session(self) -> None:
        """Release a deleted conversation's sandbox, so that a new one with its id cannot get it."""
        ended, self.session = self.session, uuid.uuid4().hex
        for release in self.on_delete:
            release(ended)

    def _title(self) -> str:
        first = self.messages[0]
        text = first.text[:400] if isinstance(first, UserMessage) else ""
        return " ".join(encodable(text).split())[:80]


def _dump(state: ConversationState) -> str:
    return json.dumps(asdict(state))
