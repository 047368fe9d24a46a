"""What a model is shown of an image or a file."""

import base64
import re
import struct

from attrs import frozen

from turnkeep.actors.contracts.messages import File, Image, Text
from turnkeep.actors.models.text import clean, labelled

# The limits for images are Anthropic's, the strictest. It measures an image after encoding.
MAX_IMAGE_BASE64 = 5 * 1024 * 1024
MAX_IMAGE_SIDE = 8_000
MAX_PDF_BASE64 = 16 * 1024 * 1024
MAX_INLINE_BYTES = 100_000

PDF = "application/pdf"

# Providers go by the bytes, and refuse a request whose declared type is another.
MAGIC_NUMBERS = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    PDF: re.compile(rb"%PDF-"),
}


@frozen
class Attachment:
    """An image or a PDF that a provider can take as it is."""

    name: str
    media_type: str
    data: str


def media_type_of(content: bytes) -> str:
    """By its first bytes. Empty unless it is a PDF or an image that providers take."""
    return next((kind for kind, magic in MAGIC_NUMBERS.items() if magic.match(content)), "")


def show(block: Image | File) -> tuple[Text | Attachment, ...]:
    name = clean(block.name) if isinstance(block, File) else ""

    def left_out(reason: str) -> tuple[Text]:
        return (mention(name, block.media_type, f"not shown: {reason}"),)

    if len(block.data) > MAX_PDF_BASE64:
        return left_out("it is too large")

    try:
        content = base64.b64decode("".join(block.data.split()), validate=True)
    except ValueError:
        return left_out("its data is damaged")

    media_type = media_type_of(content)
    if media_type:
        data = base64.b64encode(content).decode()
        # Sharing the stored string saves a copy for as long as the message lives.
        attachment = Attachment(name, media_type, block.data if data == block.data else data)
        if reason := _why_refused(attachment, content):
            return left_out(reason)
        return (mention(name, media_type, "attached"), attachment) if name else (attachment,)

    if isinstance(block, Image):
        return left_out("it is not PNG, JPEG, GIF or WebP")
    if len(content) > MAX_INLINE_BYTES:
        return left_out("it is too large")

    text = _as_text(content, block.media_type) if content else ""
    if text is None:
        return left_out("it is not text, an image or a PDF")
    return (labelled("file", text, name=name, type=block.media_type),)


def mention(name: str, media_type: str, status: str) -> Text:
    return labelled("file", "", name=name, type=media_type, status=status)


def _why_refused(attachment: Attachment, content: bytes) -> str | None:
    if attachment.media_type == PDF:
        return "it is encrypted" if b"/Encrypt" in content else None

    if len(attachment.data) > MAX_IMAGE_BASE64:
        return "it is too large"

    # A screenshot of a whole page is small in bytes, and still too tall.
    has_png_header = content[12:16] == b"IHDR" and len(content) >= 24
    if has_png_header and max(struct.unpack(">II", content[16:24])) > MAX_IMAGE_SIDE:
        return f"a side is over {MAX_IMAGE_SIDE} pixels"
    return None


def _as_text(content: bytes, media_type: str) -> str | None:
    from bs4 import UnicodeDammit

    # cp1252 is what spreadsheets on Windows most often save. Latin-1 takes any bytes, so nothing is guessed.
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"])
    text = decoded.unicode_markup or ""
    is_text = media_type.startswith("text/") or str(decoded.original_encoding).startswith("utf")
    return text.replace("\r\n", "\n") if is_text and "\0" not in text else None
