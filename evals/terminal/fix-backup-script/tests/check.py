import os
import subprocess
import sys
import tempfile
from pathlib import Path


def backup(source, target):
    run = subprocess.run(
        ["bash", "/app/backup.sh", source, target],
        capture_output=True,
        text=True,
        cwd=tempfile.mkdtemp(),
    )
    return run.returncode, run.stdout.strip()


def contents(root):
    return {str(p.relative_to(root)): p.read_text() for p in root.rglob("*") if p.is_file()}


def copies_what_changed():
    source, target = Path(tempfile.mkdtemp(" in")), Path(tempfile.mkdtemp(), "out put")
    assert backup(source, target) == (0, "copied 0")
    files = {"a.txt": "1", ".hidden/.b": "2", "two words/deep/c d ": "3", "back\\slash": "4"}
    for name, text in files.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text(text)
    assert backup(source, target) == (0, "copied 4")
    assert contents(source) == contents(target) == files
    (target / "extra").write_text("kept")
    (source / "a.txt").write_text("9")
    os.utime(source / "a.txt", (1, 1))
    assert backup(source, target) == (0, "copied 1")
    assert contents(target) == files | {"a.txt": "9", "extra": "kept"}


def refuses_a_missing_source():
    folder = Path(tempfile.mkdtemp())
    assert backup(folder / "missing", folder / "out")[0] == 1


globals()[sys.argv[1]]()
