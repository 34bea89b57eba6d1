"""The SQLite file that holds conversations."""

import json
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from agent_runtime.errors import StoreError

FORMAT = 2
_APPLICATION = 0x41475254
_BUSY_SECONDS = 30
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE conversations (
    id TEXT PRIMARY KEY, revision TEXT NOT NULL, created REAL NOT NULL, updated REAL NOT NULL,
    title TEXT NOT NULL, messages INTEGER NOT NULL, state TEXT NOT NULL
);
CREATE TABLE parts (
    conversation TEXT NOT NULL, position INTEGER NOT NULL, part INTEGER NOT NULL,
    record TEXT NOT NULL, PRIMARY KEY (conversation, position, part)
);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Database:
    """Opens the file, brings it to the current format, and hands out transactions."""

    def __init__(self, path: Path) -> None:
        self.path, self.locks = path, path.with_name(f"{path.name}.locks")
        self._writing, self._reading = threading.Lock(), threading.Lock()
        with self.translating_errors():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.locks.mkdir(mode=0o700, exist_ok=True)
            # SQLite creates its log files with the same permissions.
            if not path.exists():
                path.touch(mode=0o600)
            # Reads have a connection of their own, so that a blocked write does not block them.
            self._writer, self._reader = self._connect(), self._connect()
            # Changing the journal mode ignores SQLite's busy timeout, so processes take turns.
            with FileLock(self.locks / "format", timeout=_BUSY_SECONDS):
                self._prepare()

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        lock, connection = (self._writing, self._writer) if write else (self._reading, self._reader)
        with lock, self.translating_errors(), connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection

    def truncate_log(self) -> None:
        """Empty the write-ahead log, which still holds the contents of deleted rows."""
        with self._writing, self.translating_errors():
            self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turn errors of SQLite and of the file system into a `StoreError`."""
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(
                f"Cannot use the conversations in {self.path}: {error}. Check the disk's space and "
                "the file's permissions. If the file is damaged, move it away."
            ) from None

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        weakref.finalize(self, connection.close).atexit = False
        return connection

    def _prepare(self) -> None:
        def scalar(query: str) -> object:
            return self._writer.execute(query).fetchone()[0]

        if not scalar("SELECT count(*) FROM sqlite_master"):
            self._writer.executescript(_SCHEMA)
        elif scalar("PRAGMA application_id") != _APPLICATION:
            raise StoreError(f"{self.path} is another program's database. Name another file.")
        elif (found := scalar("PRAGMA user_version")) not in (1, FORMAT):
            raise StoreError(
                f"{self.path} has format {found}, and this release reads format {FORMAT}. "
                "Upgrade agent-runtime."
            )
        # With these settings a commit survives a crash of the process, without an fsync.
        self._writer.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;"
        )
        if scalar("PRAGMA user_version") == 1:
            with self.transaction(write=True) as db:
                _migrate_from_1(db)


def _migrate_from_1(db: sqlite3.Connection) -> None:
    """Give each failed call a status.

    Format 1 had only the error's wording, and a list of waiting calls in the run's state.
    """
    waiting: set[str] = set()
    for (state,) in db.execute("SELECT state FROM conversations"):
        with suppress(ValueError, TypeError, KeyError):  # A damaged one is reported when opened.
            waiting.update(json.loads(state)["progress"]["waiting"])
    prefixes = {
        "Interrupted,": "interrupted",
        "Not run:": "refused",
        "Timed out after": "timed_out",
    }
    query = """SELECT rowid FROM parts WHERE instr(record, '"error": "')"""
    for row in db.execute(query).fetchall():
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            call = json.loads(
                db.execute("SELECT record FROM parts WHERE rowid = ?", row).fetchone()[0]
            )
            status = next(
                (s for start, s in prefixes.items() if call["error"].startswith(start)), "error"
            )
            call["status"] = "waiting" if call["id"] in waiting else status
            db.execute("UPDATE parts SET record = ? WHERE rowid = ?", (json.dumps(call), *row))
    db.execute(f"PRAGMA user_version = {FORMAT}")
