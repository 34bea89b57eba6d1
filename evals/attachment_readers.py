"""Times the attachment readers and the outline, and scores Whisper models on real speech.

    python evals/attachment_readers.py [--megabytes 10] [--whisper MODEL ...]

The speech comes from Debian's pocketsphinx-testdata package.
"""

import argparse
import os
import re
import tempfile
import time
import wave
from pathlib import Path

import numpy as np

from agent_runtime.attachments import outline, read_attachment
from agent_runtime.attachments.speech import RATE, transcribe

SPEECH = Path("/usr/share/pocketsphinx/test/data/librivox")
SAMPLES = {
    "prose.txt": "The harbour was quiet, and the boats lay still until the tide came in.\r\n",
    "notes.md": "## A heading\n\nSome words about the subject of this section.\n\n",
    "code.py": "def double(number):\n    return number * 2\n\n\n",
    "table.csv": '17,"Smith, Jo",2024-05-06,19.99\n',
    "one-line.json": '{"key": [1, 2, 3]}, ',
}


def time_reading(path: Path) -> None:
    start = time.process_time()
    documents = read_attachment(path, frozenset()).documents
    read = time.process_time()
    outline(documents, 4000)
    print(f"{path.name}: read {read - start:.2f} s, outline {time.process_time() - read:.2f} s")


def time_text(folder: Path, megabytes: int) -> None:
    for name, sample in SAMPLES.items():
        (folder / name).write_text(sample * (megabytes * 10**6 // len(sample)))
        time_reading(folder / name)
        (folder / name).unlink()
    for number in range(10_000):
        file = folder / "10,000 files" / f"part{number % 100}" / f"{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(SAMPLES["code.py"] * 20)
    time_reading(folder / "10,000 files")


def word_errors(said: list[str], heard: list[str]) -> int:
    row = list(range(len(heard) + 1))
    for word in said:
        above, row = row, [row[0] + 1]
        for index, other in enumerate(heard):
            row.append(min(above[index] + (word != other), above[index + 1] + 1, row[-1] + 1))
    return row[-1]


def score_whisper(model: str) -> None:
    os.environ["AGENT_RUNTIME_WHISPER"] = model
    said = " ".join(re.findall("<s>(.*)</s>", (SPEECH / "transcription").read_text())).split()
    clips = []
    for file in sorted(SPEECH.glob("*.wav")):
        with wave.open(str(file)) as sound:
            clips.append(np.frombuffer(sound.readframes(sound.getnframes()), np.int16))
    swell = np.linspace(50, 1000, 10 * RATE)  # Steady noise would not reach the model.
    invented, _ = transcribe([np.random.default_rng(0).normal(0, swell).astype(np.int16)])
    start = time.process_time()
    text, seconds = transcribe(clips)
    heard = re.findall("[a-z]+", text.lower().replace("mr.", "mister"))
    print(
        f"{model}: {word_errors(said, heard)} errors in {len(said)} words, "
        f"{time.process_time() - start:.1f} s for {seconds:.0f} s, from noise {invented!r}\n{text}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=10)
    parser.add_argument("--whisper", nargs="+", default=[], metavar="MODEL")
    options = parser.parse_args()
    for model in options.whisper:
        score_whisper(model)
    if not options.whisper:
        with tempfile.TemporaryDirectory() as scratch:
            time_text(Path(scratch), options.megabytes)
