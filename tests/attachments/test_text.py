import os
import sys

import pytest

from agent_runtime.attachments import Attachment, Document, read_attachment, text
from agent_runtime.errors import ConfigError
from tests.attachments.support import TEXT, write


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_marks_and_line_ends_give_the_clean_text(tmp_path, mark, end):
    path = write(tmp_path, {"a.TXT": f"{mark}café{end}{end}two{end}"})
    assert read_attachment(path, TEXT) == Attachment("a.TXT", (Document("a.TXT", "café\n\ntwo\n"),))


@pytest.mark.parametrize(
    ("name", "encoding", "message"),
    [("a.py", "cp1252", "line 2"), ("a.py", "utf-16", "line 1"), ("a.csv", "utf-16-le", "")],
)
def test_other_encodings_are_refused(tmp_path, name, encoding, message):
    with pytest.raises(ConfigError, match=f"{name} is not UTF-8.*{message}.*Save it as UTF-8"):
        read_attachment(write(tmp_path, {name: "one\ncafé\n".encode(encoding)}), TEXT)


@pytest.mark.parametrize(
    ("name", "content", "remark"), [("a.xlsx", b"PK\3\4\0\0\xff", "binary"), ("a.md", b"", "empty")]
)
def test_a_file_with_no_text_is_remarked_on(tmp_path, name, content, remark):
    found = read_attachment(write(tmp_path, {name: content}), TEXT)
    assert not any(document.text for document in found.documents)
    assert remark in found.remarks[0]


def test_a_file_past_the_limit_is_refused(tmp_path):
    path = write(tmp_path, {"a.log": "x"})
    os.truncate(path, text.MAX_BYTES + 1)
    with pytest.raises(ConfigError, match="over the limit"):
        read_attachment(path, TEXT)


@pytest.mark.parametrize("path", ["missing.txt", "missing.pdf", "pipe", "", "a\0b", "~no-one/a"])
def test_what_is_not_a_file_is_refused(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    with pytest.raises(ConfigError, match="Cannot attach"):
        read_attachment(path, TEXT)


def test_a_name_stays_on_one_line(tmp_path):
    assert read_attachment(write(tmp_path, {"a\n\x1b.txt": "x"}), TEXT).name == "a??.txt"


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("a.PDF", "pypdfium2", "pdf"), ("a.MP3", "av", "media")]
)
def test_a_missing_extra_gives_its_command(tmp_path, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError) as error:
        read_attachment(write(tmp_path, {name: "x"}), TEXT)
    command = f'pip install "PATH_TO_AGENT_RUNTIME[{extra}]"'
    assert command in str(error.value)
    assert extra != "pdf" or command in read_attachment(tmp_path, TEXT).remarks[0]
