"""Conversations on disk."""

import hashlib
import json
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import groupby
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from agent_runtime.context import records
from agent_runtime.context.conversation import Conversation, State
from agent_runtime.context.database import FORMAT, Database
from agent_runtime.errors import ConfigError, ConversationBusy, StoreError
from agent_runtime.home import state_dir
from agent_runtime.messages import Call, Results, User

MAX_ID = 200
_STATE = TypeAdapter(State)

_opening = threading.RLock()
_databases = WeakValueDictionary[Path, Database]()
_open = WeakValueDictionary[tuple[Path, str], "Stored"]()


@dataclass(frozen=True)
class Listed:
    id: str
    title: str
    """The start of its first request."""
    messages: int
    created: float
    updated: float
    unfinished: bool


class Conversations:
    """One file of conversations. By default, the one that string ids name."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        file = Path(path or state_dir("conversations") / "sdk.db").expanduser().resolve()
        with _opening:
            self._database = _databases.get(file) or _databases.setdefault(file, Database(file))

    def open(self, id: str) -> Conversation:
        """A new one is stored with its first run."""
        return self._open(id)

    def find(self, id: str) -> Conversation:
        """One that is stored already."""
        return self._find(id)

    def list(self) -> list[Listed]:
        """The latest first."""
        query = (
            "SELECT id, title, messages, created, updated, state FROM conversations "
            "ORDER BY updated DESC"
        )
        with self._database.transaction() as db:
            rows = db.execute(query).fetchall()
        return [
            Listed(id, title, count, created, updated, bool(json.loads(state)["progress"]))
            for id, title, count, created, updated, state in rows
        ]

    def export(self, id: str) -> dict[str, Any]:
        """Everything said, attached, called and returned, as data for `json.dumps`."""
        conversation = self._find(id)
        messages = [records.of_message(message) for message in conversation.messages]
        return {"format": FORMAT, "id": id, "summary": conversation.summary, "messages": messages}

    def delete(self, id: str) -> None:
        """With its attachments and images, overwritten in the file."""
        self._find(id).delete()

    def _find(self, id: str) -> "Stored":
        conversation = self._open(id)
        if not conversation.messages:
            raise ConfigError(f"There is no stored conversation {id!r}.")
        return conversation

    def _open(self, id: str) -> "Stored":
        if not (isinstance(id, str) and id.strip() and id.isprintable() and len(id) <= MAX_ID):
            raise ConfigError(
                f"A conversation's id is one line of 1 to {MAX_ID} characters, not {id!r:.80}."
            )
        key = self._database.path, id
        with _opening:
            conversation = _open.get(key) or _open.setdefault(key, Stored(self._database, id))
        conversation.refresh()
        return conversation


class Stored(Conversation):
    """A process has one object for each, so that its prompt, and the KV cache, stay valid."""

    def __init__(self, database: Database, id: str) -> None:
        super().__init__()
        self._database, self.id = database, id
        self._revision: str | None = None
        self._written: tuple[int, tuple[Call, ...]] = (-1, ())
        self._state = _dump(self.state)
        self._reading = threading.Lock()
        self._running = False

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
            with self._database.explained(), suppress(Timeout):
                lock.acquire(blocking=False)
            if not lock.is_locked:
                raise ConversationBusy
            try:
                with self._reading:
                    self._read()
                    self._running = True
                yield
            finally:
                self._running = False
                lock.release()

    def save(self) -> None:
        count, state = len(self.messages), _dump(self.state)
        if self._saved == count and state == self._state:
            return
        revision, now, rows = uuid.uuid4().hex, time.time(), list(self._changed())
        with self._database.transaction(write=True) as db:
            gone = "DELETE FROM parts WHERE conversation = ? AND position >= ?"
            db.execute(gone, (self.id, count))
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
        self._saved, self._state, self._revision = count, state, revision if count else None
        if count and isinstance(last := self.messages[-1], Results):
            self._written = count - 1, last.calls

    def delete(self) -> None:
        with self.claimed():
            self._begin([], State())
            self._state = ""
            self.save()
            self._written = (-1, ())
            self._end_session()
        self._database.scrub()

    def _changed(self) -> Iterator[tuple[str, int, int, str]]:
        for position in range(self._saved, len(self.messages)):
            message = self.messages[position]
            if not isinstance(message, Results):
                yield self.id, position, 0, json.dumps(records.of_message(message))
                continue
            # A step's results are saved as each ends, and may be megabytes each.
            written = self._written[1] if self._written[0] == position else ()
            for part, call in enumerate(message.calls):
                if part >= len(written) or written[part] is not call:
                    yield self.id, position, part, json.dumps(records.of_call(call))

    def _read(self) -> None:
        with self._database.transaction() as db:
            query = "SELECT revision, state FROM conversations WHERE id = ?"
            revision, state = db.execute(query, (self.id,)).fetchone() or (None, _dump(State()))
            if revision == self._revision:
                return
            query = "SELECT position, record FROM parts WHERE conversation = ? ORDER BY 1, part"
            rows = groupby(db.execute(query, (self.id,)), lambda row: row[0])
            try:
                messages = [records.to_message([json.loads(r) for _, r in g]) for _, g in rows]
                self._begin(messages, _STATE.validate_python(json.loads(state)))
            except (ValueError, TypeError, KeyError) as error:
                raise StoreError(
                    f"The conversation {self.id!r} in {self._database.path} is damaged: {error}"
                ) from None
        if revision is None:
            self._end_session()
        self._revision, self._state, self._written = revision, state, (-1, ())

    def _end_session(self) -> None:
        """A deleted conversation's sandbox must not serve a new one with its id."""
        ended, self.session = self.session, uuid.uuid4().hex
        for release in self.on_delete:
            release(ended)

    def _title(self) -> str:
        first = self.messages[0]
        text = first.text[:400] if isinstance(first, User) else ""
        return " ".join(text.encode(errors="replace").decode().split())[:80]


def _dump(state: State) -> str:
    return json.dumps(asdict(state))
