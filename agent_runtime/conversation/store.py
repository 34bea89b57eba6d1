"""Conversations on disk."""

import json
import os
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from agent_runtime._utils.files import StrPath
from agent_runtime._utils.home import state_dir
from agent_runtime.conversation import records
from agent_runtime.conversation.conversation import Conversation
from agent_runtime.conversation.database import FORMAT, Database
from agent_runtime.conversation.stored import StoredConversation
from agent_runtime.errors import ConfigError

MAX_ID = 200

_opening = threading.RLock()
_databases = WeakValueDictionary[Path, Database]()
_open = WeakValueDictionary[tuple[Path, str], StoredConversation]()


def _forget_after_fork() -> None:
    """A child process must not use its parent's SQLite connections or locks."""
    global _opening
    _opening = threading.RLock()
    _databases.clear()
    _open.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)


@dataclass(frozen=True)
class ConversationInfo:
    """Describes one stored conversation, for `Conversations.list`."""

    id: str
    title: str
    """The start of its first request."""
    messages: int
    created: float
    updated: float
    unfinished: bool


class Conversations:
    """Lists, opens, exports and deletes the conversations in one file.

    The default file is the one that holds the conversations that runs name by a string id.
    """

    def __init__(self, path: StrPath | None = None) -> None:
        file = Path(path or state_dir("conversations") / "sdk.db").expanduser().resolve()
        with _opening:
            self._database = _databases.get(file) or _databases.setdefault(file, Database(file))

    def open(self, id: str) -> Conversation:
        """The conversation with this id. A new one is stored when its first run starts."""
        return self._open(id)

    def find(self, id: str) -> Conversation:
        """The stored conversation with this id. Raises `ConfigError` if there is none."""
        return self._find(id)

    def list(self) -> list[ConversationInfo]:
        """All stored conversations, the most recently updated first."""
        query = (
            "SELECT id, title, messages, created, updated, state FROM conversations "
            "ORDER BY updated DESC"
        )
        with self._database.transaction() as db:
            rows = db.execute(query).fetchall()
        return [
            ConversationInfo(
                id, title, count, created, updated, bool(json.loads(state)["progress"])
            )
            for id, title, count, created, updated, state in rows
        ]

    def export(self, id: str) -> dict[str, Any]:
        """Everything said, attached, called and returned, as data for `json.dumps`."""
        conversation = self._find(id)
        messages = [records.dump_message(message) for message in conversation.messages]
        return {"format": FORMAT, "id": id, "summary": conversation.summary, "messages": messages}

    def delete(self, id: str) -> None:
        """Delete a conversation, and overwrite its messages and attachments in the file."""
        self._find(id).delete()

    def _find(self, id: str) -> StoredConversation:
        conversation = self._open(id)
        if not conversation.messages:
            raise ConfigError(f"There is no stored conversation {id!r}.")
        return conversation

    def _open(self, id: str) -> StoredConversation:
        if not (isinstance(id, str) and id.strip() and id.isprintable() and len(id) <= MAX_ID):
            raise ConfigError(
                f"A conversation's id is one line of 1 to {MAX_ID} characters, not {id!r:.80}."
            )
        key = self._database.path, id
        with _opening:
            conversation = _open.get(key) or _open.setdefault(
                key, StoredConversation(self._database, id)
            )
        conversation.refresh()
        return conversation
