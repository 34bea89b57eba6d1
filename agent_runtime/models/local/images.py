"""Images as Qwen3.5 takes them: upright, opaque, and cut into a bounded grid of patches."""

import hashlib
import io
import logging
import threading
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import PIL.Image
from PIL import ImageOps

from agent_runtime.engine.request import ImageInput
from agent_runtime.errors import ModelError
from agent_runtime.messages import Image
from agent_runtime.models.local.tokenizer import ChatTokenizer

log = logging.getLogger("agent_runtime")

PAD = "<|image_pad|>"
CPU_IMAGE_TOKENS = 1024
GPU_IMAGE_TOKENS = 2048
FRAME_TOKENS = 128
MAX_PIXELS = 80_000_000
# Not all that pillow knows: it opens some others by running another program.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")

Part = dict[str, str]
"""A piece of a chat message's content."""


@dataclass(frozen=True)
class ProcessedImage:
    parts: list[Part]
    input: ImageInput | None
    """None if the image cannot be read. `parts` then says why."""
    is_frame: bool


class ImageProcessor:
    def __init__(self, folder: Path, image_tokens: int) -> None:
        self._folder, self._image_tokens = folder, image_tokens
        self._known, self._lock = WeakKeyDictionary[Image, ProcessedImage](), threading.Lock()

    def process(self, image: Image) -> ProcessedImage:
        """The whole image is decoded now, so that a broken one never reaches the engine."""
        with self._lock:  # It also keeps to one image's pixels in memory.
            if (processed := self._known.get(image)) is None:
                processed = self._known[image] = self._process(image)
            return processed

    def _process(self, image: Image) -> ProcessedImage:
        is_frame, processor = image.second is not None, self._processor
        parts = [{"type": "text", "text": f"<{image.second:.1f} seconds>"}] if is_frame else []
        most = FRAME_TOKENS if is_frame else self._image_tokens
        try:
            pixels = self._fitted(image.data, most)
        except Exception as error:  # Each of pillow's decoders fails in its own ways.
            unknown = isinstance(error, PIL.UnidentifiedImageError)
            cause = f"it is none of {', '.join(_FORMATS)}" if unknown else str(error)[:200]
            log.warning("An image is not shown to the model: %s", cause)
            note = {"type": "text", "text": f"[An image cannot be shown: {cause}]\n"}
            return ProcessedImage([*parts, note], None, is_frame)
        # Pins outlive the process, so the name covers all that the embeddings depend on.
        setting = (pixels.size, processor.rescale_factor, processor.image_mean, processor.image_std)
        digest = hashlib.sha256(repr(setting).encode() + pixels.tobytes()).digest()
        image_input = ImageInput(
            -1 - int.from_bytes(digest[:16]),
            pixels.height // self._side,
            pixels.width // self._side,
            partial(self._patches, image.data, most),
        )
        return ProcessedImage([*parts, {"type": "image"}], image_input, is_frame)

    def _patches(self, data: bytes, most: int) -> Any:
        # Decoded again, since a long conversation could not keep every image's pixels.
        found = self._processor([self._fitted(data, most)], do_resize=False, return_tensors="np")
        return found["pixel_values"]

    def _fitted(self, data: bytes, most: int) -> PIL.Image.Image:
        from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

        pixels, side, bounds = _decoded(data), self._side, self._processor.size
        largest = min(bounds.longest_edge, most * side**2)
        smallest = min(bounds.shortest_edge, largest)
        height, width = smart_resize(pixels.height, pixels.width, side, smallest, largest)
        # A thin image's short side is rounded up, which would take it past the bound.
        height = min(height, most * side)
        width = min(width, most // (height // side) * side)
        return pixels.resize((width, height), self._processor.resample)

    @property
    def _side(self) -> int:
        """Of the square of pixels that makes one token."""
        return int(self._processor.patch_size * self._processor.merge_size)

    @cached_property
    def _processor(self) -> Any:
        from transformers.models.qwen2_vl import image_processing_pil_qwen2_vl as stock

        try:
            return stock.Qwen2VLImageProcessorPil.from_pretrained(self._folder)
        except (OSError, ValueError) as error:
            raise ModelError(
                f"Cannot read preprocessor_config.json in {self._folder}. Download it again."
            ) from error


def find_image_processor(
    folder: Path, tokenizer: ChatTokenizer, *, cpu: bool
) -> ImageProcessor | None:
    """For a model that has a vision tower. None if its other files do not provide for images."""
    configured = any((folder / f"{pre}processor_config.json").exists() for pre in ("pre", ""))
    if configured and PAD in tokenizer.controls and PAD in tokenizer.template:
        return ImageProcessor(folder, CPU_IMAGE_TOKENS if cpu else GPU_IMAGE_TOKENS)
    log.info("No images: %s lacks preprocessor_config.json or a template for them", folder)
    return None


def _decoded(data: bytes) -> PIL.Image.Image:
    """In RGB, the right way up, on white where it is transparent. Of an animation, the start."""
    pixels: PIL.Image.Image = PIL.Image.open(io.BytesIO(data), formats=_FORMATS)
    if pixels.width * pixels.height > MAX_PIXELS:
        raise ValueError(f"{pixels.width} by {pixels.height} is over {MAX_PIXELS:,} pixels")
    ImageOps.exif_transpose(pixels, in_place=True)
    if pixels.mode.startswith("I;16"):  # Plain conversion would clip all but the darkest to white.
        pixels = pixels.convert("I").point(lambda value: value / 257)
    if not pixels.has_transparency_data:
        return pixels.convert("RGB")
    pixels, page = pixels.convert("RGBA"), PIL.Image.new("RGB", pixels.size, "white")
    page.paste(pixels, mask=pixels)
    return page
