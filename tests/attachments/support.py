"""Makes the files that the tests attach."""

import io
import os
import wave
from pathlib import Path

import av
import numpy as np
import PIL.Image
import pytest

TEXT, SEES, HEARS = frozenset(), frozenset({"image"}), frozenset({"audio"})


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def opened(image):
    return PIL.Image.open(io.BytesIO(image.data))


def pdf(*pages, trailer=""):
    """A page of None has a red square and no text."""
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    kids = " ".join(f"{3 + 2 * index} 0 R" for index in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for text in pages:
        lines = "".join(f"({line})'" for line in (text or "").split("\n"))
        ink = f"BT/F 12 Tf 14 TL 20 150 Td{lines} ET" if text else "1 0 0 rg 50 50 100 100 re f"
        page = f"/MediaBox[0 0 200 200]/Resources{font}/Contents {len(objects) + 2} 0 R"
        objects.append(f"<</Type/Page/Parent 2 0 R{page}>>")
        objects.append(f"<</Length {len(ink)}>>stream\n{ink}\nendstream")
    body = "".join(f"{n} 0 obj\n{item}\nendobj\n" for n, item in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R{trailer}>>\n%%EOF"


def tone(seconds, rate=16_000):
    return (8000 * np.sin(np.arange(int(seconds * rate)) * 2 * np.pi * 440 / rate)).astype("<i2")


def wav(path, samples, rate=16_000, channels=1):
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(np.repeat(samples, channels).astype("<i2").tobytes())
    return path


def recording(path, *, frames=0, sound=None, codecs=("mpeg4", "aac"), turn=0, **options):
    """Ten frames a second, each a grey of three times its number."""
    with av.open(str(path), "w", options=options) as file:
        if frames:
            film = file.add_stream(codecs[0], rate=10, width=64, height=48)
            if turn:
                film.set_display_rotation(turn)
        if sound is not None:
            track = file.add_stream(codecs[1], rate=48_000, layout="mono")
        for number in range(frames):
            grey = np.full((48, 64, 3), 3 * number, np.uint8)
            file.mux(film.encode(av.VideoFrame.from_ndarray(grey, "rgb24")))
        if frames:
            file.mux(film.encode())
        if sound is not None:
            frame = av.AudioFrame.from_ndarray(sound[None], "s16", "mono")
            frame.rate, frame.pts = 16_000, 0
            file.mux(track.encode(frame) + track.encode())
    return path


def reading(number):
    """A recording of a person who reads a sentence of Sense and Sensibility."""
    folder = Path("/usr/share/pocketsphinx/test/data/librivox")
    if not folder.exists() and not os.environ.get("CI"):
        pytest.skip("needs Debian's pocketsphinx-testdata")
    [path] = folder.glob(f"*{number}.wav")
    return path
