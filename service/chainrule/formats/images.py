"""Decoding photos, the same way for training and for predictions."""

import io
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageOps

from chainrule import limits
from chainrule.errors import InvalidInput, TooLarge

_THUMBNAIL_SIDE = 192
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP")
_SIGNATURE = re.compile(rb"(?s)\xff\xd8\xff|\x89PNG|RIFF....WEBP|GIF8[79]a|BM....\0\0\0\0")
# TIFF, and the container of HEIC and AVIF.
_OTHER_SIGNATURE = re.compile(rb"(?s)II\*\0|MM\0\*|\0...ftyp")
# What Pillow's decoders raise for a damaged file.
_DECODER_ERRORS = (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error)

# `limits.IMAGE_PIXELS` is below Pillow's threshold, so such images are refused anyway.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


def is_image(start: bytes) -> bool:
    """Whether a file with these first bytes is an image, even in an unsupported format."""
    return bool(_SIGNATURE.match(start) or _OTHER_SIGNATURE.match(start))


@contextmanager
def _opened(content: bytes, subject: str) -> Iterator[Image.Image]:
    fix = "Make it smaller."
    limits.check_limit(len(content), limits.IMAGE_BYTES, f"The size in bytes of {subject}", fix)
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            pixels = image.width * image.height
            limits.check_limit(
                pixels, limits.IMAGE_PIXELS, f"The number of pixels in {subject}", fix
            )
            yield image
    except Image.DecompressionBombError:
        message = f"There are more than {limits.IMAGE_PIXELS:,} pixels in {subject}. {fix}"
        raise TooLarge(message, code="limit_exceeded") from None
    except _DECODER_ERRORS:
        cause = "is damaged or cut off" if _SIGNATURE.match(content) else "is in another format"
        raise InvalidInput(
            f"Cannot read {subject}: it {cause}. Send JPEG, PNG, WebP, GIF or BMP.",
            code="unreadable_image",
        ) from None


def checked_size(content: bytes, subject: str) -> tuple[int, int]:
    """The image's height and width. Raises InvalidInput unless all of it can be decoded."""
    with _opened(content, subject) as image:
        size = image.height, image.width
        image.draft(None, (1, 1))
        ImageOps.exif_transpose(image, in_place=True)
    return size


def decode(content: bytes, shape: tuple[int, ...], subject: str) -> np.ndarray:
    """The image's pixels, resized to `shape`, which is RGB or greyscale.

    The image is turned upright as its EXIF data says, and transparent areas become white.
    """
    height, width, *channels = shape
    with _opened(content, subject) as image:
        # A JPEG can be decoded at a fraction of its size. The longer side is asked for on both
        # axes, because the EXIF rotation may still swap them.
        image.draft(None, (2 * max(height, width),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # 16 bits
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image.convert("RGB" if channels == [3] else "L")
        return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC)).reshape(shape)


def thumbnail(content: bytes, subject: str) -> bytes:
    """A JPEG of what a network would see, small and in the photo's own proportions."""
    with _opened(content, subject) as image:
        # These EXIF orientations swap the width and the height.
        is_sideways = image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
        width, height = image.size[:: -1 if is_sideways else 1]
    scale = min(1, _THUMBNAIL_SIDE / max(height, width))
    shape = max(1, round(height * scale)), max(1, round(width * scale)), 3
    Image.fromarray(decode(content, shape, subject)).save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()
