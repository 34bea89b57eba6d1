import io
import re
import wave

import av
import numpy as np
import pytest

from agent_runtime.attachments import read_attachment, recordings, speech
from agent_runtime.errors import ConfigError
from agent_runtime.models.local.hub import find_model
from tests.attachments.support import (
    HEARS,
    SEES,
    TEXT,
    opened,
    reading,
    recording,
    tone,
    wav,
    write,
)

WHISPER = "openai/whisper-tiny"


@pytest.fixture(autouse=True)
def tiny_whisper(monkeypatch):
    monkeypatch.setenv("AGENT_RUNTIME_WHISPER", WHISPER)


@pytest.fixture
def sentence():
    """A person reads "He was not an ill-disposed young man"."""
    path = reading("0880")
    return samples_of(path.read_bytes())


def samples_of(data):
    with wave.open(io.BytesIO(data)) as file:
        assert file.getparams()[:3] == (1, 2, 16_000)
        return np.frombuffer(file.readframes(file.getnframes()), "<i2")


@pytest.mark.parametrize(
    ("name", "codec"), [("a.WAV", None), ("a.mp3", "mp3"), ("a.m4a", "aac"), ("a.webm", "libopus")]
)
def test_a_model_that_hears_gets_the_sound(tmp_path, name, codec):
    if codec:
        recording(tmp_path / name, sound=tone(2), codecs=(None, codec))
    else:
        wav(tmp_path / name, tone(2, 44_100), 44_100, channels=2)
    found = read_attachment(tmp_path / name, HEARS)
    samples = samples_of(found.media[0].data)
    assert found.audio_seconds == len(samples) / 16_000 == pytest.approx(2, abs=0.1)
    assert abs(np.fft.rfft(samples[:16_000])).argmax() == 440
    assert not found.remarks and not found.documents


def test_a_title_that_is_not_utf_8_does_no_harm(tmp_path):
    path = wav(tmp_path / "a.wav", tone(2))
    title = b"LIST\x12\0\0\0INFOINAM\x06\0\0\0Caf\xe9!\0"
    body = path.read_bytes()[8:].replace(b"data", title + b"data", 1)
    path.write_bytes(b"RIFF" + len(body).to_bytes(4, "little") + body)
    assert read_attachment(path, HEARS).audio_seconds == 2


def test_long_speech_is_transcribed_quietly_with_times(tmp_path, sentence, monkeypatch, capfd):
    monkeypatch.setattr(recordings, "MAX_HEARD_SECONDS", 60)
    find_model(WHISPER)
    capfd.readouterr()  # A download does show its progress.
    # The second reading lies across the end of a full window.
    sound = np.zeros(70 * 16_000)
    for second in (0, 28):
        sound[second * 16_000 :][: len(sentence)] = sentence
    found = read_attachment(wav(tmp_path / "talk.wav", sound), HEARS)
    times = re.findall(r"\[0:00:(\d\d)\] He was not .* young man", found.documents[0].text)
    assert [int(time) for time in times] == pytest.approx([0, 28], abs=1)
    assert found.documents[0].text.count("\n") == 2
    assert (found.audio_seconds, found.media) == (70, ())
    assert "over 60 seconds" in found.remarks[0]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "loudness", [0, 300, np.linspace(500, 50, 80_000)], ids=["none", "hiss", "fading"]
)
def test_silence_and_noise_give_no_words(tmp_path, loudness):
    noise = np.random.default_rng(0).normal(0, loudness, 80_000)
    found = read_attachment(wav(tmp_path / "a.wav", noise), TEXT)
    assert (found.documents, found.remarks) == ((), ("No speech was found in a.wav.",))


def test_joined_and_damaged_sound_is_read_with_a_remark(tmp_path):
    part = recording(tmp_path / "a.mp3", sound=tone(1), codecs=(None, "mp3")).read_bytes()
    found = read_attachment(write(tmp_path, {"b.mp3": part + part}), HEARS)
    assert found.audio_seconds == pytest.approx(2, abs=0.2)
    assert "Damaged parts" in found.remarks[0]


def test_windows_lose_no_sample():
    sound = np.random.default_rng(0).integers(-999, 999, 100 * 16_000, np.int16)
    windows = list(speech._windows(np.array_split(sound, 77)))
    assert max(map(len, windows)) <= 30 * 16_000
    assert np.array_equal(np.concatenate(windows), sound)


def test_a_wrong_whisper_names_the_setting(tmp_path, sentence, monkeypatch):
    monkeypatch.setenv("AGENT_RUNTIME_WHISPER", str(tmp_path))
    with pytest.raises(ConfigError, match="AGENT_RUNTIME_WHISPER"):
        read_attachment(wav(tmp_path / "a.wav", sentence), TEXT)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.MP4", "libx264", {}),
        ("a.mkv", "mpeg4", {}),
        ("a.avi", "mpeg4", {}),
        ("a.m2ts", "libx264", {}),
        ("a.flv", "flv", {}),
        ("browser.webm", "libvpx", {"live": "1"}),
    ],
)
def test_frames_are_evenly_spaced_and_truly_timed(tmp_path, name, codec, options):
    path = recording(tmp_path / name, frames=80, codecs=(codec, None), **options)
    frames = read_attachment(path, SEES).media
    assert [frame.second for frame in frames] == pytest.approx(np.arange(8) + 0.5, abs=0.21)
    for frame in frames:
        assert opened(frame).getpixel((9, 9))[0] == pytest.approx(30 * frame.second, abs=5)


def test_a_short_upright_video_with_sound(tmp_path):
    path = recording(tmp_path / "a.mov", frames=3, sound=tone(0.3), turn=90)
    *frames, sound = read_attachment(path, SEES | HEARS).media
    assert [(f.second, opened(f).size) for f in frames] == [(s, (48, 64)) for s in (0, 0.1, 0.2)]
    assert len(samples_of(sound.data)) >= 4800


def test_a_model_that_cannot_see_gets_what_is_said(tmp_path, sentence):
    found = read_attachment(recording(tmp_path / "a.mp4", frames=30, sound=sentence), TEXT)
    assert "young man" in found.documents[0].text
    assert "cannot see" in found.remarks[0] and not found.media
    with pytest.raises(ConfigError, match="no sound, and this model cannot see"):
        read_attachment(recording(tmp_path / "b.mp4", frames=3), TEXT)


def test_a_playlist_opens_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wav(tmp_path / "private.wav", tone(1))
    path = write(tmp_path, {"list.mp4": "ffconcat version 1.0\nfile private.wav\n"})
    with av.open(str(path)) as unconfined:
        assert next(unconfined.decode(audio=0)).samples
    with pytest.raises(ConfigError, match="not audio or video"):
        read_attachment(path, HEARS)


@pytest.mark.parametrize("name", ["a.mp3", "a.wav", "a.mp4"])
@pytest.mark.parametrize("content", ["", "not a recording"])
def test_a_damaged_recording_is_refused(tmp_path, name, content):
    with pytest.raises(ConfigError, match=f"{name} is damaged"):
        read_attachment(write(tmp_path, {name: content}), HEARS | SEES)
