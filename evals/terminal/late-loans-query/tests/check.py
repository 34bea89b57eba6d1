import sqlite3
from pathlib import Path

db = sqlite3.connect(":memory:")
db.executescript("""
CREATE TABLE members (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE loans (member_id INTEGER NOT NULL, due TEXT NOT NULL, returned TEXT);
INSERT INTO members VALUES (1, 'wren'), (2, 'lark'), (3, 'wren'), (4, 'dove'), (5, 'tern');
INSERT INTO loans VALUES
    (1, '2024-05-31', NULL), (1, '2024-05-31', NULL), (1, '2024-06-01', NULL),
    (2, '2024-03-01', '2024-03-01'), (2, '2024-07-01', NULL), (2, '2024-03-09', '2024-03-02'),
    (3, '2024-01-10', '2024-01-11'), (5, '2024-07-01', '2024-07-02');
""")
query = Path("/app/late.sql").read_text()
got = db.execute(query).fetchall()
assert got == [("wren", 2), ("tern", 1), ("wren", 1), ("dove", 0), ("lark", 0)], got
db.execute("DELETE FROM loans")
assert db.execute(query).fetchall() == [(n, 0) for n in ("dove", "lark", "tern", "wren", "wren")]
print("all checks passed")
