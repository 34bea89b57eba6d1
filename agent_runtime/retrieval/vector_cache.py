"""A disk cache of embeddings, keyed by text. After any failure the text is embedded again."""

import hashlib
import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

from agent_runtime._utils.home import state_dir


class VectorCache:
    """One model's vectors, in a SQLite file that several processes may share."""

    def __init__(self, model_id: str) -> None:
        self._file = f"{model_id}.sqlite"

    def read(self, texts: Sequence[str]) -> dict[str, bytes]:
        """The intact vectors that are stored for any of `texts`."""
        found = {}
        with self._ignoring_errors(), self._connect() as db:
            for text in texts:
                key = _key(text)
                row = db.execute("SELECT vector, crc FROM vectors WHERE key = ?", (key,)).fetchone()
                # SQLite notices a damaged page structure, but not a damaged value.
                if row and isinstance(row[0], bytes) and zlib.crc32(key + row[0]) == row[1]:
                    found[text] = row[0]
        return found

    def write(self, vectors: Mapping[str, bytes]) -> None:
        keyed = ((_key(text), vector) for text, vector in vectors.items())
        rows = [(key, vector, zlib.crc32(key + vector)) for key, vector in keyed]
        with self._ignoring_errors(), self._connect() as db:
            db.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(state_dir("embeddings") / self._file)) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector, crc)")
            db.execute("BEGIN")  # One file lock for all the rows.
            yield db

    @contextmanager
    def _ignoring_errors(self) -> Iterator[None]:
        with suppress(OSError):
            try:
                yield
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                # Delete a damaged file, or it would fail every time. A busy one is not damaged.
                if getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY:
                    (state_dir("embeddings") / self._file).unlink()


def _key(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()[:16]
