"""Audio and video files."""

import io
import wave
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import av
import PIL.Image
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import VideoReformatter

from agent_runtime.attachments.attachment import Attachment, cannot_see
from agent_runtime.attachments.images import encode
from agent_runtime.attachments.speech import RATE, Samples, transcribe
from agent_runtime.errors import ConfigError
from agent_runtime.messages import Audio, Document, Image, Modality

MAX_HEARD_SECONDS = 120
MAX_FRAMES = 8
FRAME_PIXELS = 640 * 360

# FFmpeg picks a format by content, and a playlist would have it open whatever that names. So
# only self-contained formats are allowed, and no protocol: the one file comes as an open object.
_NO_EXTERNAL_FILES = {
    "format_whitelist": "wav,mp3,aac,flac,ogg,aiff,amr,caf,asf,mov,matroska,avi,flv,mpeg,mpegts",
    "protocol_whitelist": "none",
}
# PyAV 18, the last for Python 3.11, needs this for tags that are not UTF-8. Later ones refuse it.
_ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
)


def read_recording(path: Path, name: str, takes: frozenset[Modality], *, video: bool) -> Attachment:
    with _opened(path, name) as container:
        has_sound = bool(container.streams.audio)
        streams = [
            s for s in container.streams.video if not s.disposition & Disposition.attached_pic
        ]
        video = video and bool(streams)
        frames = _frames(container, streams[0]) if video and "image" in takes else ()
    if not has_sound:
        if video and "image" not in takes:
            raise cannot_see(f"{name} is a video with no sound")
        if not frames:
            raise ConfigError(f"{name} has no sound or frames to read. Export it again.")
        return Attachment(name, media=frames, remarks=(f"{name} has no sound.",))
    sound = _read_sound(path, name, "audio" in takes)
    why = "none could be decoded" if "image" in takes else "this model cannot see"
    unseen = (f"The frames of {name} were left out, as {why}.",) if video and not frames else ()
    return replace(sound, media=frames + sound.media, remarks=unseen + sound.remarks)


@contextmanager
def _opened(path: Path, name: str) -> Iterator[InputContainer]:
    if not path.stat().st_size:
        raise ConfigError(f"{name} is damaged: it is empty. Export it again.")
    try:
        with (
            path.open("rb") as file,
            av.open(file, "r", container_options=_NO_EXTERNAL_FILES, **_ANY_TAGS) as container,
        ):
            yield container
    except av.FFmpegError as error:
        raise ConfigError(
            f"{name} is damaged, or is not audio or video ({error.strerror}). "
            "Export it again, as WAV, MP3 or MP4."
        ) from None


def _read_sound(path: Path, name: str, hears: bool) -> Attachment:
    if hears:
        with _opened(path, name) as container:
            clip = _clip(sound := _SoundDecoder(container, name))
        if clip:
            seconds = len(clip) / 2 / RATE
            return Attachment(name, (), (_wav(clip),), seconds, tuple(sound.remarks))
    with _opened(path, name) as container:
        text, seconds = transcribe(sound := _SoundDecoder(container, name))
    remarks = list(sound.remarks)
    if seconds > MAX_HEARD_SECONDS and hears:
        remarks.append(f"{name} is over {MAX_HEARD_SECONDS} seconds long, so it was transcribed.")
    if not text:
        remarks.append(f"No speech was found in {name}.")
    documents = (Document(f"{name} (transcript)", text),) if text else ()
    return Attachment(name, documents, (), seconds, tuple(remarks))


class _SoundDecoder:
    """Yields the first track's samples in small pieces, so that hours take little memory."""

    def __init__(self, container: InputContainer, name: str) -> None:
        self._container, self._name = container, name
        self.remarks: set[str] = set()
        if len(container.streams.audio) > 1:
            self.remarks.add(f"Only the first sound track of {name} was read.")

    def __iter__(self) -> Iterator[Samples]:
        # A resampler takes one form of input, and a file joined from several may change it.
        for _, frames in groupby(self._decode(), lambda f: (f.format.name, f.layout.name, f.rate)):
            resampler = av.AudioResampler("s16", "mono", RATE)
            for frame in chain(frames, [None]):
                for piece in resampler.resample(frame):
                    yield piece.to_ndarray()[0].astype("<i2", copy=False)

    def _decode(self) -> Iterator[av.AudioFrame]:
        for packet in self._container.demux(stream := self._container.streams.audio[0]):
            try:
                yield from stream.decode(packet)
            except av.InvalidDataError:  # As at the end of a recording that was cut off.
                self.remarks.add(f"Damaged parts of the sound of {self._name} were skipped.")


def _clip(pieces: Iterable[Samples]) -> bytes | None:
    """All the samples, or None as soon as they are too many to be heard."""
    clip = bytearray()
    for piece in pieces:
        clip += piece.tobytes()
        if len(clip) > MAX_HEARD_SECONDS * RATE * 2:
            return None
    return bytes(clip)


def _wav(clip: bytes) -> Audio:
    with wave.open(data := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(clip)
    return Audio(data.getvalue())


def _frames(container: InputContainer, stream: av.VideoStream) -> tuple[Image, ...]:
    """The frames at the middles of equal stretches. A very short video gives fewer."""
    start, length = stream.start_time or 0, _length(container, stream)
    images: dict[int, Image] = {}
    for index in range(MAX_FRAMES):
        frame = _frame_at(container, stream, start + int(length * (index + 0.5) / MAX_FRAMES))
        if frame is not None and (tick := frame.pts or 0) not in images:
            second = round(float((tick - start) * (stream.time_base or 0)), 2)
            images[tick] = replace(_upright(frame, stream), second=second)
    return tuple(images.values())


def _length(container: InputContainer, stream: av.VideoStream) -> int:
    """The duration, in units of the stream's time base."""
    if stream.duration:
        return stream.duration
    # Matroska gives streams no length, and what a browser records has none at all.
    ends = (p.pts + (p.duration or 0) for p in container.demux(stream) if p.pts is not None)
    return max(ends, default=0) - (stream.start_time or 0)


def _frame_at(container: InputContainer, stream: av.VideoStream, tick: int) -> av.VideoFrame | None:
    """The frame that is displayed at `tick`."""
    # In a file with no index, a seek can land past the key frame that is needed: go further back.
    for back in (0, 2, 16, 128):
        container.seek(tick - int(back / (stream.time_base or 1)), stream=stream)
        shown = None
        for frame in container.decode(stream):
            if (frame.pts or 0) > tick:
                break
            shown = frame
        if shown is not None:
            return shown
    return None


def _upright(frame: av.VideoFrame, stream: av.VideoStream) -> Image:
    width = round(frame.width * (stream.sample_aspect_ratio or 1))
    # `frame.reformat` keeps worker threads, and a forked child hangs when it frees them.
    rgb = VideoReformatter().reformat(frame, width, frame.height, "rgb24")
    picture = PIL.Image.fromarray(rgb.to_ndarray())
    return encode(picture.rotate(frame.rotation, expand=True), "JPEG", FRAME_PIXELS)
