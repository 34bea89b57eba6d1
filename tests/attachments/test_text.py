import os
import sys
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_runtime._utils.text import decode_text
from agent_runtime.attachments import Attachment, Document, read, read_attachment
from agent_runtime.errors import ConfigError
from tests.attachments.support import TEXT, write


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_marks_and_line_ends_give_the_clean_text(tmp_path, mark, end):
    path = write(tmp_path, {"a.TXT": f"{mark}café{end}{end}two{end}"})
    assert read_attachment(path, TEXT) == Attachment("a.TXT", (Document("a.TXT", "café\n\ntwo\n"),))


WESTERN = ["name,town\nPeña,São Paulo\n", "item;cost\nCrème brûlée;4,50 €\n", "t\n25°C\n30°C\n"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *product(WESTERN, ["cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
        ("a,b\n" * 100_000 + "Søren,naïve\n", "cp1252"),
        ("имя;город\nИван;Москва\nОльга;Казань\n", "cp1251"),  # noqa: RUF001
        ("名前,都市\n田中,東京\nさくら,大阪です\n", "cp932"),
        ("\x1b[31mFAILED\x1b[0m\n" * 30, "utf-8"),
        ("# coding: latin-1\ncafé\n", "utf-8"),
    ],
    ids=lambda value: value[:9],
)
def test_other_encodings_read_like_utf8(tmp_path, text, encoding):
    path = write(tmp_path, {"a.csv": text.replace("\n", "\r\n").encode(encoding)})
    assert read_attachment(path, TEXT) == Attachment("a.csv", (Document("a.csv", text),))
    assert [document.text for document in read_attachment(tmp_path, TEXT).documents] == [text]


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
def test_utf8_is_never_taken_for_another_encoding(text):
    assert decode_text(text.encode(), "a") == text


def test_a_binary_file_with_a_text_suffix_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"a\.csv is not text"):
        read_attachment(write(tmp_path, {"a.csv": bytes(range(256))}), TEXT)


@pytest.mark.parametrize(
    ("name", "content", "remark"), [("a.zip", b"PK\3\4\0\0\xff", "binary"), ("a.md", b"", "empty")]
)
def test_a_file_with_no_text_is_remarked_on(tmp_path, name, content, remark):
    found = read_attachment(write(tmp_path, {name: content}), TEXT)
    assert not any(document.text for document in found.documents)
    assert remark in found.remarks[0]


def test_a_file_past_the_limit_is_refused(tmp_path):
    path = write(tmp_path, {"a.log": "x"})
    os.truncate(path, read.MAX_BYTES + 1)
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
