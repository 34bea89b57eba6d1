import random
import subprocess
import sys
import tempfile
from pathlib import Path


def top(lines):
    path = Path(tempfile.mkdtemp(), "log.txt")
    path.write_text("".join(f"{line}\n" for line in lines))
    run = subprocess.run(["bash", "/app/top.sh", path], stdout=subprocess.PIPE, text=True)
    return run.stdout.splitlines()


def ranks_clients():
    counts = {"yew": 9, "oak": 9, "pine": 12, "elm": 9, "ash": 2}
    lines = [f"{c} GET /x {599 - 9 * i} 10" for c, n in counts.items() for i in range(n)]
    random.Random(1).shuffle(lines)
    assert top(lines) == ["pine 12", "elm 9", "oak 9"]


def reads_only_the_status():
    others = ["fir GET /500 200 503", "fir GET /x 499 500"]
    assert top(others) == []
    assert top([*others, "box PUT /x 500 1"]) == ["box 1"]


globals()[sys.argv[1]]()
