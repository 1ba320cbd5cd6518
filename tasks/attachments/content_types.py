"""Detecting a file's type from its content. The name and the type that a client sends are not trusted."""

import codecs
import re
from collections.abc import Callable
from contextlib import suppress
from typing import IO, NamedTuple

lazy from PIL import GifImagePlugin, ImageFile, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

TEXT_MIME_TYPE = "text/plain"
BINARY_MIME_TYPE = "application/octet-stream"
SAMPLE_BYTES = 2**16
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "audio/wav": rb"RIFF....WAVE",
    "audio/mpeg": rb"ID3[\x02-\x04]\x00",
    "application/pdf": rb"%PDF-",
}


class ContentType(NamedTuple):
    mime_type: str
    width: int | None = None
    height: int | None = None


def detect_content_type(file: IO[bytes]) -> ContentType:
    """HTML and SVG are `TEXT_MIME_TYPE`. The position of `file` is 0 afterwards."""
    file.seek(0)
    sample = file.read(SAMPLE_BYTES)
    mime_type = next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, sample, re.DOTALL)), "")
    file.seek(0)
    if mime_type.startswith("image/"):
        content_type = _inspect_image(file, mime_type)
        file.seek(0)
        return content_type
    return ContentType(mime_type or (TEXT_MIME_TYPE if _is_text(sample) else BINARY_MIME_TYPE))


def _inspect_image(file: IO[bytes], mime_type: str) -> ContentType:
    """A model API rejects a corrupt image, and then each later request of its conversation. No pixel is decoded."""
    parsers: dict[str, Callable[[IO[bytes]], ImageFile.ImageFile]] = {
        "image/png": PngImagePlugin.PngImageFile,
        "image/jpeg": JpegImagePlugin.JpegImageFile,
        "image/gif": GifImagePlugin.GifImageFile,
        "image/webp": WebPImagePlugin.WebPImageFile,
    }
    with suppress(Exception):  # Pillow raises many classes for malformed input.
        image = parsers[mime_type](file)
        image.verify()
        if max(image.size) < 2**31:
            return ContentType(mime_type, *image.size)
    return ContentType(BINARY_MIME_TYPE)


def _is_text(sample: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(sample, final=len(sample) < SAMPLE_BYTES)
    except UnicodeDecodeError:
        return False
    return b"\x00" not in sample
