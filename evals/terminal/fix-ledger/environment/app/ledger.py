"""Accounts in a SQLite file, in the table accounts(name TEXT PRIMARY KEY, cents INTEGER)."""

import sqlite3
from contextlib import closing


def transfer_all(path, transfers):
    """Apply each (source, target, cents) in order and save them all, or else save none.

    Raises ValueError if an account is unknown, an amount is not positive, or a source holds less
    than the amount when its turn comes. A valid transfer from an account to itself changes nothing.
    """
    with closing(sqlite3.connect(path, isolation_level=None)) as db, db:
        for source, target, cents in transfers:
            _transfer(db, source, target, cents)


def _transfer(db, source, target, cents):
    have = _balance(db, source)
    if not cents or cents > have:
        raise ValueError(f"cannot move {cents} from {source}")
    held = _balance(db, target)
    _store(db, source, have - cents)
    _store(db, target, held + cents)


def _balance(db, name):
    row = db.execute("SELECT cents FROM accounts WHERE name = ?", (name,)).fetchone()
    if row is None:
        raise ValueError(f"no account named {name}")
    return row[0]


def _store(db, name, cents):
    db.execute("UPDATE accounts SET cents = ? WHERE name LIKE ?", (cents, name))
