"""Image files to RGB arrays, and back."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import cv2
import numpy as np
from isal import isal_zlib
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".jp2")
MAX_PIXELS = 100_000_000
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "JPEG2000")
_TOO_LARGE = "over 100 megapixels; if it is a slide, run `pass-ray tile` on it"

Size = tuple[int, int]  # Width and height.


class UnreadableError(Exception):
    """One input can't be used. The message is the reason that goes in rejected.csv."""


class TooLargeError(UnreadableError):
    """An image has over `MAX_PIXELS`."""


@contextmanager
def _opened(file: BinaryIO) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise TooLargeError(_TOO_LARGE)
            yield image
    except Image.DecompressionBombError:
        raise TooLargeError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise UnreadableError("empty, or not an image") from None
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
        raise UnreadableError(f"damaged or cut off: {error}") from None


def image_size(file: BinaryIO) -> Size:
    """The size as shown, from the header alone."""
    return image_header(file)[0]


def image_header(file: BinaryIO) -> tuple[Size, dict[Any, Any]]:
    """The size as shown, and Pillow's `info`, without decoding. Raises UnreadableError."""
    with _opened(file) as image:
        # Asking a PNG for its orientation would decode it. Pillow has already turned a TIFF's size.
        turned = image.format == "JPEG" and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        return (image.height, image.width) if turned else image.size, image.info


def decode(content: bytes, size: Size | None = None) -> np.ndarray:
    """The (H, W, 3) uint8 picture that a viewer shows on white, resized to `size` if given."""
    with _opened(io.BytesIO(content)) as image:
        if size:
            image.draft("RGB", (max(size), max(size)))  # A JPEG decodes straight to 1/2, 1/4, 1/8.
        image.decodermaxblock = len(content)  # type: ignore[attr-defined]
        ImageOps.exif_transpose(image, in_place=True)
        pixels = np.asarray(on_white(image))
    return resize(pixels, size) if size else pixels


def on_white(image: Image.Image) -> Image.Image:
    """The image as 8-bit RGB over white. Raises UnreadableError for 32-bit pixels."""
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise UnreadableError("32-bit pixels have no fixed range; save it with 8 or 16 bits")
    if image.has_transparency_data and not _is_opaque(image):
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _is_opaque(image: Image.Image) -> bool:
    return image.mode == "RGBA" and image.getchannel("A").getextrema()[0] == 255


def resize(image: np.ndarray, size: Size) -> np.ndarray:
    """To (width, height): by area when shrinking, and else bilinearly."""
    height, width = image.shape[:2]
    if (width, height) == size:
        return image
    shrinking = size[0] <= width and size[1] <= height
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def encode(image: np.ndarray, file_format: str) -> bytes:
    """A grey or RGB uint8 image as "png", or an RGB one as "jpg" (quality 95, full chroma)."""
    if file_format == "png":
        return _encode_png(image)
    full_chroma = (cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)
    options = (cv2.IMWRITE_JPEG_QUALITY, 95, *full_chroma)
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def encoded_bytes(pixels: int, file_format: str) -> float:
    """About what `encode` makes of so many pixels of stained tissue, erring on the low side."""
    return pixels * {"png": 1.5, "jpg": 0.4}[file_format]


def _encode_png(image: np.ndarray) -> bytes:
    """ISA-L deflates tissue four times as fast as OpenCV's PNG writer, and no larger."""
    height, width = image.shape[:2]
    rows = image.reshape(height, -1)
    filtered = np.empty((height, rows.shape[1] + 1), np.uint8)
    filtered[:, 0] = 2  # The "up" filter.
    filtered[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    header = struct.pack(">IIBBBBB", width, height, 8, 2 if image.ndim == 3 else 0, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + _deflate(filtered.ravel()), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + isal_zlib.crc32(chunk).to_bytes(4)
        for chunk in chunks
    )


def _deflate(content: np.ndarray) -> bytes:
    """The same zlib stream for the same bytes, in any process."""
    # ISA-L's fast loop hashes a memory address if it meets a stream's first byte. A short
    # first block goes through its slow loop.
    stream = isal_zlib.compressobj(1)
    first = stream.compress(content[:16].data) + stream.flush(isal_zlib.Z_SYNC_FLUSH)
    return first + stream.compress(content[16:].data) + stream.flush()
