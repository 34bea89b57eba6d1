import sqlite3
import sys
import tempfile

sys.path.insert(0, "/app")

from ledger import transfer_all

START = {"a_b": 100, "a-b": 50, "Tax": 0, "tax": 7}


def expect(transfers, changes):
    """`changes` is None where the batch must be refused."""
    path = f"{tempfile.mkdtemp()}/books.db"
    db = sqlite3.connect(path)
    db.execute("PRAGMA synchronous = OFF")
    with db:
        db.execute("CREATE TABLE accounts (name TEXT PRIMARY KEY, cents INTEGER)")
        db.executemany("INSERT INTO accounts VALUES (?, ?)", START.items())
    try:
        transfer_all(path, transfers)
    except ValueError:
        assert changes is None, transfers
    else:
        assert changes is not None, transfers
    assert dict(db.execute("SELECT * FROM accounts")) == START | (changes or {}), transfers


expect([("a_b", "Tax", 100), ("Tax", "tax", 30)], {"a_b": 0, "Tax": 70, "tax": 37})
expect([("a-b", "a-b", 20)], {})
for source, target, cents in [
    ("a-b", "tax", 41),
    ("a-b", "a-b", 41),
    ("tax", "a-b", -1),
    ("tax", "a-b", 0),
    ("tax", "TAX", 1),
    ("gone", "tax", 1),
]:
    expect([("a-b", "Tax", 10), (source, target, cents)], None)
print("all checks passed")
