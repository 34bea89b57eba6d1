import os
import subprocess

import pytest

from agent_runtime.attachments import folder_files, read_attachment, walk
from agent_runtime.errors import ConfigError
from tests.attachments.support import TEXT, pdf, write


def names(folder):
    return [path.relative_to(folder).as_posix() for path in folder_files(folder)]


def test_a_project_gives_its_text_and_one_remark(tmp_path, monkeypatch):
    app = tmp_path / "app"
    secret = [".env", ".git/config", "key.pem", "node_modules/a.js", "env3/pyvenv.cfg", "env3/a.py"]
    write(app, dict.fromkeys(secret, "SECRET") | {".gitignore": "\ufeff*.pem\r\n"})
    write(app, {"src/b.py": "b\r\n", "a.md": "a", "logo.png": b"\0", "old.txt": bytes(range(256))})
    write(app, {"spec.PDF": pdf("Terms", None), "bad.pdf": "no"})
    os.mkfifo(app / "pipe")
    os.mkfifo(app / "src/.gitignore")
    monkeypatch.chdir(app)
    found = read_attachment(".", TEXT)
    assert [(d.name, d.text) for d in found.documents] == [
        ("app/a.md", "a"),
        ("app/spec.PDF", "[Page 1]\nTerms\n"),
        ("app/src/b.py", "b\n"),
    ]
    [remark] = found.remarks
    for word in ["key.pem", "env3", "logo.png", "old.txt", "bad.pdf", "pipe", "no text (spec.PDF)"]:
        assert word in remark
    assert str(tmp_path) not in remark
    assert names(app) == ["a.md", "bad.pdf", "logo.png", "old.txt", "spec.PDF", "src/b.py"]


def test_a_link_reveals_nothing_new(tmp_path):
    write(tmp_path, {"outside.txt": "x", "app/.env": "x", "app/a.txt": "x"})
    links = {"out": "../outside.txt", "up": "..", "env": ".env", "loop": "loop", "alias": "a.txt"}
    for name, target in links.items():
        (tmp_path / "app" / name).symlink_to(target)
    assert names(tmp_path / "app") == ["a.txt", "alias"]


@pytest.mark.parametrize("part", [".", "src"])
def test_ignoring_agrees_with_git(tmp_path, part):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    files = ["a.log", "keep.log", "top", "build/keep.log", "mine", "gen/a.c", "gen/a.h", "d/e/f.o"]
    write(tmp_path, {folder + file: "x" for file in files for folder in ("", "src/", "src/in/")})
    rules = {
        ".gitignore": "# note\n*.log\n!keep.log\n/top\nbuild/\nsrc/gen/*\n!*.h\nd/**/*.o\n",
        "src/in/.gitignore": "!a.log\n!\ngen\\\n[z-a]\n/top\n",
        ".git/info/exclude": "mine\n",
    }
    write(tmp_path, rules)
    command = ["git", "-c", "core.excludesFile=", "ls-files", "--others", "--exclude-standard"]
    listed = subprocess.check_output(command, cwd=tmp_path / part, text=True).split()
    assert set(names(tmp_path / part)) == {name for name in listed if ".gitignore" not in name}


def test_an_ignored_folder_can_be_attached_by_name(tmp_path):
    files = {".git/HEAD": "", ".gitignore": "data/\n*.pem", "data/a.csv": "x", "data/b.pem": "x"}
    write(tmp_path, files)
    assert names(tmp_path / "data") == ["a.csv"]


def test_an_ignore_file_from_powershell_holds(tmp_path):
    write(tmp_path, {".gitignore": "key.pem\r\n".encode("utf-16"), "key.pem": "x", "a": "x"})
    assert names(tmp_path) == ["a"]


def test_empty_and_huge_folders(tmp_path, monkeypatch):
    assert "no text to read" in read_attachment(tmp_path, TEXT).remarks[0]
    write(tmp_path, dict.fromkeys("abc", "x"))
    monkeypatch.setattr(walk, "MAX_FILES", 2)
    with pytest.raises(ConfigError, match="over 2 files"):
        read_attachment(tmp_path, TEXT)
