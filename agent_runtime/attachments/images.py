"""Reads images, and converts them to a format and size that every model takes."""

import io
import math
from pathlib import Path
from typing import Literal

import PIL.Image
from PIL import ImageOps

from agent_runtime.attachments.attachment import Attachment, cannot_see
from agent_runtime.errors import ConfigError
from agent_runtime.messages import Image

MAX_PIXELS = 1024 * 1024
MAX_SIDE = 4096

# Pillow picks a decoder by content, and some of its others start programs.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")


def read_image(path: Path, name: str, sees: bool) -> Attachment:
    if not sees:
        raise cannot_see(f"{name} is an image")
    with path.open("rb") as file:
        try:
            picture = PIL.Image.open(file, formats=_FORMATS)
            photo = picture.format in ("JPEG", "MPO")  # An MPO's other frames are previews.
            frames = 1 if photo else getattr(picture, "n_frames", 1)
            picture.draft(None, _fitted(picture.size, MAX_PIXELS))
            image = encode(ImageOps.exif_transpose(picture), "JPEG" if photo else "PNG")
        except PIL.Image.DecompressionBombError:
            raise ConfigError(f"{name} has too many pixels to open. Scale it down.") from None
        except Exception as error:  # Decoders raise many types for a damaged file.
            raise ConfigError(
                f"{name} is damaged, or is none of {', '.join(_FORMATS)}. Save it as PNG or JPEG."
            ) from error
    remark = f"Only the first of the {frames} frames or pages of {name} is attached."
    return Attachment(name, media=(image,), remarks=(remark,) if frames > 1 else ())


def encode(
    picture: PIL.Image.Image, kind: Literal["PNG", "JPEG"], pixels: int = MAX_PIXELS
) -> Image:
    """The picture in RGB and within `pixels`, without metadata such as where it was taken."""
    picture = _rgb(picture).resize(_fitted(picture.size, pixels), reducing_gap=3)
    picture.info.clear()
    picture.save(data := io.BytesIO(), kind, quality=90)
    return Image(data.getvalue(), f"image/{kind.lower()}")


def scale_to_fit(size: tuple[float, float], pixels: int) -> float:
    return min(math.sqrt(pixels / math.prod(size)), MAX_SIDE / max(size))


def _fitted(size: tuple[int, int], pixels: int) -> tuple[int, int]:
    scale = min(1, scale_to_fit(size, pixels))
    return max(1, int(size[0] * scale)), max(1, int(size[1] * scale))


def _rgb(picture: PIL.Image.Image) -> PIL.Image.Image:
    if picture.mode.startswith(("I", "F")):  # A plain conversion would clip deep greys to white.
        deep = picture.convert("F")
        brightest = max(deep.getextrema())
        assert not isinstance(brightest, tuple)
        return deep.point(lambda value: value * (255 / (brightest or 1))).convert("RGB")
    if picture.has_transparency_data:  # Clear pixels are often black, like the ink on them.
        paper = PIL.Image.new("RGBA", picture.size, "white")
        picture = PIL.Image.alpha_composite(paper, picture.convert("RGBA"))
    return picture.convert("RGB")
