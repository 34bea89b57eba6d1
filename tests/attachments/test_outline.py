import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_runtime.attachments import Document, outline


@pytest.mark.parametrize(
    ("name", "text", "lines"),
    [
        ("a.MD", "# A\nx\n```sh\n# no\n```\n## B\nC\n---\n", ["1: # A", "6: ## B", "7: C"]),
        ("a.md", "# A \nx \n\nC \n--- \n", ["1: # A", "4: C"]),
        ("a.py", "x = 1\nclass A:\n  def f(): 1\ndef g(): 1", ["2: class A:", "4: def g(): 1"]),
        ("a.c", "#include <a.h>\nint main(void)\n{\n  f();\n}\n", ["2: int main(void)"]),
        (
            "a.txt",
            "Chapter 1\nIt began.\n2.1 The sea\nIt rose.\nTHE END\n",
            ["1: Chapter 1", "3: 2.1 The sea", "5: THE END"],
        ),
        ("a.csv", 'Title;\nid;note\n1;"two\nlines"\n \n2;x\n', ["2 rows under: id, note"]),
    ],
)
def test_each_kind_shows_its_shape(name, text, lines):
    shown = outline([Document(name, text)], 1000).split("\n")
    assert [line.strip() for line in shown[1:]] == lines


def test_long_documents_share_the_room_and_are_sampled_evenly():
    def log(lines):
        return "".join(f"entry {number}\n" for number in range(1, lines + 1))

    documents = [Document("a.log", log(100_000)), Document("b", "hi"), Document("c.log", log(2000))]
    text = outline(documents, 2000)
    first, second = text.split("\nb (1 line)\n  1: hi\n")
    assert len(text) > 1700 and 0.7 < len(first) / len(second) < 1.4
    pairs = re.findall(r"(\d+): entry (\d+)", first)
    assert all(number == entry for number, entry in pairs)
    assert pairs[0][0] == "1" and int(pairs[-1][0]) > 90_000


def test_minor_headings_give_way():
    text = "".join(f"# Part {part}\n" + "### Detail\n" * 50 for part in range(10))
    shown = outline([Document("a.md", text)], 500)
    assert shown.count("# Part") == 10 and "Detail" not in shown


def test_a_huge_folder_becomes_a_tree():
    documents = [Document(f"app/part{n % 10}/{n}.py", "x") for n in range(10_000)]
    text = outline(documents, 400)
    assert "app/ (10,000 files)" in text and text.count("/ (1,000 files)") == 10


NAMES = st.sampled_from(["a.md", "x/b.py", "x/y/c.csv", "d.txt", "x"])
TEXTS = st.lists(st.sampled_from(["\n", "# a", "def f", "```", '"', ",", "\r", "é" * 150, " "]))


@given(st.lists(st.builds(Document, NAMES, TEXTS.map("".join))), st.integers(0, 600))
def test_it_is_never_too_long(documents, characters):
    assert len(outline(documents, characters)) <= characters


TABLE = "town,item,jars\nOslo,Total Recall,1\nColgate Total,jam,2\nLima,,3\n"
TOTALS = "3 rows, besides 1 row of totals,"


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (f"Sales, by town\nExported:,2030-01-02,\n,,\n{TABLE}", "3 rows"),
        ("sep=;\n" + TABLE.replace(",", ";").replace("3", "1,234,567,890,123,456,789"), "3 rows"),
        (f"{TABLE}\nSource: the till,,\n", "3 rows"),
        (f"Where,,How many\n{TABLE}", "3 rows"),
        (TABLE.replace("jars\n", "jars\n,,(each)\n"), "3 rows"),
        (TABLE + TABLE, "6 rows"),
        (f"{TABLE}TOTAL:,,6\n", TOTALS),
        (f"{TABLE}South Total,,6\n", TOTALS),
        (f"{TABLE},,6\n", TOTALS),
    ],
)
def test_only_data_counts_as_rows(text, count):
    assert outline([Document("a.csv", text)], 200).endswith(f" {count} under: town, item, jars")
