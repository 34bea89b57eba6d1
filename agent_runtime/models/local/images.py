"""Prepares images for Qwen3.5: upright, opaque, and cut into a bounded grid of patches."""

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
# Pillow knows more formats, but opens some of them by running another program.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")

Part = dict[str, str]
"""A piece of a chat message's content."""


@dataclass(frozen=True)
class ProcessedImage:
    """An image's parts for the chat template, and its input for the engine."""

    parts: list[Part]
    input: ImageInput | None
    """None if the image cannot be read. `parts` then says why."""
    is_frame: bool


class ImageProcessor:
    """Resizes images to at most `image_tokens` tokens, and caches the result for each."""

    def __init__(self, folder: Path, image_tokens: int) -> None:
        self._folder, self._image_tokens = folder, image_tokens
        self._cache, self._lock = WeakKeyDictionary[Image, ProcessedImage](), threading.Lock()

    def process(self, image: Image) -> ProcessedImage:
        """Decodes the whole image now, so that a broken one never reaches the engine."""
        with self._lock:  # The lock also means that only one image's pixels are in memory.
            if (processed := self._cache.get(image)) is None:
                processed = self._cache[image] = self._process(image)
            return processed

    def _process(self, image: Image) -> ProcessedImage:
        is_frame, processor = image.second is not None, self._processor
        parts = [{"type": "text", "text": f"<{image.second:.1f} seconds>"}] if is_frame else []
        max_tokens = FRAME_TOKENS if is_frame else self._image_tokens
        try:
            pixels = self._resized(image.data, max_tokens)
        except Exception as error:  # Each of pillow's decoders fails in its own ways.
            unknown = isinstance(error, PIL.UnidentifiedImageError)
            cause = f"it is none of {', '.join(_FORMATS)}" if unknown else str(error)[:200]
            log.warning("An image is not shown to the model: %s", cause)
            note = {"type": "text", "text": f"[An image cannot be shown: {cause}]\n"}
            return ProcessedImage([*parts, note], None, is_frame)
        # Pinned caches outlive the process, so the hash covers all that the embeddings depend on.
        setting = (pixels.size, processor.rescale_factor, processor.image_mean, processor.image_std)
        digest = hashlib.sha256(repr(setting).encode() + pixels.tobytes()).digest()
        image_input = ImageInput(
            -1 - int.from_bytes(digest[:16]),
            pixels.height // self._token_side,
            pixels.width // self._token_side,
            partial(self._patches, image.data, max_tokens),
        )
        return ProcessedImage([*parts, {"type": "image"}], image_input, is_frame)

    def _patches(self, data: bytes, max_tokens: int) -> Any:
        # Decoded again, since a long conversation could not keep every image's pixels.
        found = self._processor(
            [self._resized(data, max_tokens)], do_resize=False, return_tensors="np"
        )
        return found["pixel_values"]

    def _resized(self, data: bytes, max_tokens: int) -> PIL.Image.Image:
        from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

        pixels, side, bounds = _decoded(data), self._token_side, self._processor.size
        largest = min(bounds.longest_edge, max_tokens * side**2)
        smallest = min(bounds.shortest_edge, largest)
        height, width = smart_resize(pixels.height, pixels.width, side, smallest, largest)
        # A thin image's short side is rounded up, which would take it past the bound.
        height = min(height, max_tokens * side)
        width = min(width, max_tokens // (height // side) * side)
        return pixels.resize((width, height), self._processor.resample)

    @property
    def _token_side(self) -> int:
        """The side, in pixels, of the square that becomes one token."""
        return int(self._processor.patch_size * self._processor.merge_size)

    @cached_property
    def _processor(self) -> Any:
        from transformers.models.qwen2_vl import image_processing_pil_qwen2_vl as qwen2_vl

        try:
            return qwen2_vl.Qwen2VLImageProcessorPil.from_pretrained(self._folder)
        except (OSError, ValueError) as error:
            raise ModelError(
                f"Cannot read preprocessor_config.json in {self._folder}. Download it again."
            ) from error


def find_image_processor(
    folder: Path, tokenizer: ChatTokenizer, *, cpu: bool
) -> ImageProcessor | None:
    """The processor for a vision model, or None if its config or template lacks images."""
    configured = any((folder / f"{pre}processor_config.json").exists() for pre in ("pre", ""))
    if configured and PAD in tokenizer.controls and PAD in tokenizer.template:
        return ImageProcessor(folder, CPU_IMAGE_TOKENS if cpu else GPU_IMAGE_TOKENS)
    log.info("No images: %s lacks preprocessor_config.json or a template for them", folder)
    return None


def _decoded(data: bytes) -> PIL.Image.Image:
    """The image in RGB, upright, on white where transparent. An animation gives its first frame."""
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
