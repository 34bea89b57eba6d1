import json
import subprocess
import tempfile
from pathlib import Path


def dupes(root):
    return json.loads(subprocess.check_output(["python3", "/app/dupes.py", root]))


root = Path(tempfile.mkdtemp())
assert dupes(root) == []
big = b"\xff" * 100_000
files = {"z": b"ab", ".h/x y": b"ab", "d/e/z": b"ab", "d/z": b"ba", "e1": b"", "e2": b""}
files |= {"big1": big + b"1", "big2": big + b"2", "d/big": big + b"1"}
for name, data in files.items():
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_bytes(data)
(root / "link").symlink_to("big2")
got = dupes(root)
assert got == [[".h/x y", "d/e/z", "z"], ["big1", "d/big"]], got
assert all((root / name).read_bytes() == data for name, data in files.items())
print("all checks passed")
