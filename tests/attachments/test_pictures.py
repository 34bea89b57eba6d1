from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL.Image
import pytest

from agent_runtime.attachments import read_attachment
from agent_runtime.errors import ConfigError
from tests.attachments.support import SEES, TEXT, opened, pdf, write


def test_a_pdf_has_page_marks_and_says_what_a_blind_model_misses(tmp_path):
    found = read_attachment(write(tmp_path, {"a.pdf": pdf("One\nTwo", None, "Three")}), TEXT)
    assert found.documents[0].text == "[Page 1]\nOne\nTwo\n\n[Page 3]\nThree\n"
    assert not found.media
    assert "cannot see: 2." in found.remarks[0]


def test_pages_with_no_text_are_pictured_up_to_the_limit(tmp_path):
    found = read_attachment(write(tmp_path, {"a.pdf": pdf(*[None] * 10)}), SEES)
    assert len(found.media) == 8
    assert opened(found.media[0]).getpixel((512, 512)) == pytest.approx((255, 0, 0), abs=3)
    assert "limit is 8 images: 9, 10." in found.remarks[1]


def test_pdfs_are_read_from_many_threads(tmp_path):
    paths = [write(tmp_path, {f"{n}.pdf": pdf(*[f"File {n}"] * 10)}) for n in range(16)]
    with ThreadPoolExecutor(8) as pool:
        for n, found in enumerate(pool.map(lambda path: read_attachment(path, TEXT), paths)):
            assert found.documents[0].text.count(f"File {n}\n") == 10


LOCK = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O({'o' * 32})/U({'u' * 32})>>/ID[(a)(a)]"


@pytest.mark.parametrize(
    ("content", "message"),
    [(pdf("a", trailer=LOCK), "encrypted"), (pdf("a")[:60], "damaged"), ("", "damaged")],
    ids=["encrypted", "cut", "empty"],
)
def test_a_pdf_that_cannot_be_read_says_why(tmp_path, content, message):
    with pytest.raises(ConfigError, match=f"a.pdf is {message}"):
        read_attachment(write(tmp_path, {"a.pdf": content}), TEXT)


def test_a_photo_is_turned_scaled_and_stripped(tmp_path):
    photo = PIL.Image.new("RGB", (3000, 1500), "blue")
    photo.paste("red", (0, 0, 1500, 1500))
    exif = PIL.Image.Exif()
    exif.update({0x0112: 6, 0x010F: "Maker"})
    photo.save(tmp_path / "a.JPG", exif=exif, comment="Maker")
    [image] = read_attachment(tmp_path / "a.JPG", SEES).media
    assert (image.media_type, opened(image).size) == ("image/jpeg", (724, 1448))
    assert opened(image).getpixel((700, 10)) == pytest.approx((255, 0, 0), abs=3)
    assert b"Maker" not in image.data


@pytest.mark.parametrize(
    ("name", "picture", "colour"),
    [
        ("clear.png", PIL.Image.new("RGBA", (4, 4)), (255, 255, 255)),
        ("print.tif", PIL.Image.new("CMYK", (4, 4), (0, 255, 255, 0)), (255, 0, 0)),
        ("deep.png", PIL.Image.fromarray(np.array([[13107, 65535]], np.uint16)), (51, 51, 51)),
        ("plain.bmp", PIL.Image.new("1", (4, 4)), (0, 0, 0)),
    ],
)
def test_other_images_become_png(tmp_path, name, picture, colour):
    picture.save(tmp_path / name)
    [image] = read_attachment(tmp_path / name, SEES).media
    assert (image.media_type, opened(image).size) == ("image/png", picture.size)
    assert opened(image).getpixel((0, 0)) == pytest.approx(colour, abs=1)


def test_later_frames_are_remarked_on(tmp_path):
    first, second = (PIL.Image.new("RGB", (4, 4), colour) for colour in ("red", "blue"))
    first.save(tmp_path / "a.gif", append_images=[second])
    found = read_attachment(tmp_path / "a.gif", SEES)
    assert opened(found.media[0]).getpixel((0, 0)) == (255, 0, 0)
    assert "first of the 2" in found.remarks[0]


def test_images_that_cannot_be_used_say_why(tmp_path, monkeypatch):
    PIL.Image.effect_noise((64, 64), 50).save(path := tmp_path / "a.png")
    with pytest.raises(ConfigError, match=r"cannot see\. Use a model"):
        read_attachment(path, TEXT)
    with pytest.raises(ConfigError, match="damaged"):
        read_attachment(write(tmp_path, {"cut.png": path.read_bytes()[:500]}), SEES)
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(ConfigError, match="too many pixels"):
        read_attachment(path, SEES)


def test_a_filled_form_gives_its_values(tmp_path):
    ink = "BT/F 12 Tf 2 4 Td(Ada)Tj ET"
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    field = (
        "8 0 obj\n<</Subtype/Widget/FT/Tx/T(n)/V(Ada)/F 4/Rect[70 130 150 150]/AP<</N 9 0 R>>>>\n"
        f"endobj\n9 0 obj\n<</Subtype/Form/BBox[0 0 80 20]/Resources{font}/Length {len(ink)}>>"
        f"stream\n{ink}\nendstream\nendobj\ntrailer"
    )
    form = pdf("Name:").replace("trailer", field).replace("/MediaBox", "/Annots[8 0 R]/MediaBox")
    form = form.replace("/Catalog", "/Catalog/AcroForm<</Fields[8 0 R]>>")
    [document] = read_attachment(write(tmp_path, {"a.pdf": form}), TEXT).documents
    assert document.text.split() == ["[Page", "1]", "Name:", "Ada"]


def test_a_picture_beside_text_is_remarked_on(tmp_path):
    page = pdf("Sales").replace(" ET", " ET BI/W 1/H 1/BPC 8/CS/G ID x EI")
    [remark] = read_attachment(write(tmp_path, {"a.pdf": page}), SEES).remarks
    assert remark == "The pictures on these pages of a.pdf were left out: 1."
