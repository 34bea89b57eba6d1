import datetime
import zipfile

import openpyxl
import pptx
import pytest
import xlsxwriter
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from agent_runtime.attachments import documents, outline, read_attachment
from agent_runtime.errors import ConfigError
from tests.attachments.support import TEXT, write

WORD = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'


def texts(path):
    return {document.name: document.text for document in read_attachment(path, TEXT).documents}


def docx(path, body, parts=()):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        document = f"<w:document {WORD}><w:body>{body}</w:body></w:document>"
        for name, content in [("word/document.xml", document), *parts]:
            archive.writestr(name, content)
    return path


def paragraph(text):
    return f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>"


def test_a_page_gives_its_text_and_tables(tmp_path):
    page = (
        "<!doctype html><title>Shop</title><style>p {color: red}</style><script>run()</script>"
        "<h2>Café</h2><p>10<sup>3</sup> a_b <img src='data:image/png;base64,AAAA' alt=jar>"
        "<table><tr><th>Town<th>Jars<tr><td rowspan=2>Oslo<td>1<tr><td>2</table>"
    )
    found = read_attachment(write(tmp_path, {"a.HTML": page.encode("cp1252")}), TEXT)
    assert found.documents[0].text == (
        "Shop\n\n## Café\n\n10<sup>3</sup> a_b [Image: jar]\n\n"
        "| Town | Jars |\n| --- | --- |\n| Oslo | 1 |\n| Oslo | 2 |\n"
    )
    assert found.remarks == ("The scripts and styles of a.HTML were left out.",)


@pytest.mark.parametrize("source", ["<script>run()</script>", "<div>" * 5000 + "deep"], ids=len)
def test_a_page_that_gives_no_text_is_read_as_source(tmp_path, source):
    assert texts(write(tmp_path, {"a.html": source})) == {"a.html": source}


def test_a_word_document_gives_its_text_with_tracked_changes_applied(tmp_path):
    changed = (
        "<w:p><w:del><w:r><w:delText>30</w:delText></w:r></w:del>"
        "<w:ins><w:r><w:t>60 days</w:t></w:r></w:ins></w:p>"
    )
    table = (
        f"<w:tbl><w:tr><w:tc>{paragraph('Fee')}</w:tc><w:tc>{paragraph(9)}</w:tc></w:tr></w:tbl>"
    )
    header = f"<w:hdr {WORD}>{paragraph('Draft')}</w:hdr>"
    parts = [("word/header1.xml", header), ("word/media/image1.png", "")]
    found = read_attachment(docx(tmp_path / "a.docx", changed + table, parts), TEXT)
    text = "60 days\n\n| Fee | 9 |\n| --- | --- |\n\n[Page header: Draft]\n"
    assert found.documents[0].text == text
    assert "pictures" in found.remarks[0]


def test_each_sheet_is_a_table(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["zip", "day", "share", "note", "sum"])
    book.active.append([501, datetime.date(2030, 1, 2), 0.07, "a, b", "=A2+1"])
    book.active["A2"].number_format, book.active["C2"].number_format = "00000", "0%"
    book.create_sheet("Far")["C9000"] = 0.1 + 0.2
    book.save(tmp_path / "a.xlsx")
    assert texts(tmp_path / "a.xlsx") == {
        "a.xlsx (sheet Sheet)": 'zip,day,share,note,sum\n00501,2030-01-02,7%,"a, b",=A2+1\n',
        "a.xlsx (sheet Far)": ",,0.3\n",
    }
    assert "1 row under: zip, day" in outline(read_attachment(tmp_path, TEXT).documents, 500)


def test_a_formula_gives_its_saved_value(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet("S")
        sheet.write_column("A1", [1, 2, 3, 4])
        sheet.write_formula("B2", "=A2*10", None, 20)
        sheet.write_formula("B4", "=A4*10", None, 40)
    assert texts(tmp_path / "a.xlsx") == {"a.xlsx (sheet S)": "1\n2,20\n3\n4,40\n"}


def test_slides_give_groups_tables_charts_and_notes(tmp_path):
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.title.text = "Plan"
    slide.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "Grouped"
    slide.shapes.add_table(1, 2, 0, 0, 9, 9).table.cell(0, 1).text = "Cell"
    data = CategoryChartData()
    data.categories = ["May"]
    data.add_series("Jars", [4])
    slide.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 9, 9, data)
    slide.notes_slide.notes_text_frame.text = "Smile"
    deck.save(tmp_path / "a.pptx")
    assert texts(tmp_path / "a.pptx")["a.pptx"].split("\n\n") == [
        "# Slide 1: Plan",
        "Grouped",
        "|  | Cell |",
        "Chart:",
        "|  | May |\n| Jars | 4 |",
        "Notes: Smile\n",
    ]


@pytest.mark.parametrize("name", ["a.docx", "a.xlsx", "a.pptx"])
def test_a_damaged_file_is_named_and_does_not_fail_its_folder(tmp_path, name):
    with pytest.raises(ConfigError, match=f"{name} is damaged"):
        read_attachment(write(tmp_path, {"b.txt": "x", name: b"PK\3\4"}), TEXT)
    assert list(texts(tmp_path).values()) == ["x"]


def test_files_that_unpack_to_too_much_are_refused(tmp_path, monkeypatch):
    with pytest.raises(ConfigError, match="unpacks to over"):
        texts(docx(tmp_path / "a.docx", " " * documents.MAX_MARKUP_BYTES))
    monkeypatch.setattr(documents, "MAX_CELLS", 1000)
    book = openpyxl.Workbook()
    book.active["XFD1"] = 1
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(ConfigError, match="over 1,000 cells"):
        texts(tmp_path / "a.xlsx")


def test_a_bar_stays_in_its_cell_and_a_form_keeps_its_values(tmp_path):
    page = (
        "<table><tr><td>a|b<td>c</table><p>x|y <input value=42><input type=checkbox checked>"
        "<input type=password value=secret><input type=hidden value=token>"
    )
    text = texts(write(tmp_path, {"a.html": page}))["a.html"]
    assert text.startswith("| a\\|b | c |\n") and text.split()[-3:] == ["x|y", "42", "[x]"]


def test_a_remark_says_that_a_workbooks_comments_are_left_out(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = 900
    book.active["A1"].comment = openpyxl.comments.Comment("Not yet paid.", "Ada")
    book.save(path := tmp_path / "a.xlsx")
    assert read_attachment(path, TEXT).remarks == ("The comments in a.xlsx were left out.",)
