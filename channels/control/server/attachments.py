"""Reads an attachment in the forms that clients send."""

import base64
import mimetypes

import trio

from turnkeep.actors.contracts import checks, limits
from turnkeep.actors.contracts.messages import File, Image
from turnkeep.actors.contracts.refusal import Refused
from turnkeep.channels.control.protocol.records import Attachment

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
CHECKED_AT_ONCE = 256 * 1024


async def to_block(attachment: Attachment) -> Image | File:
    data = attachment.content or attachment.data
    if not data:
        raise Refused("An attachment has no data. Put it in `content`, as base64.")

    name = checks.text(attachment.file_name or attachment.name, "A file's name", limits.NAME_CHARACTERS)
    media_type = attachment.mime_type or attachment.media_type
    if data.startswith("data:"):
        heading, _, data = data.partition(",")
        media_type = media_type or heading.removeprefix("data:")

    media_type = checks.text(media_type, "A file's type", limits.NAME_CHARACTERS).partition(";")[0]
    media_type = media_type.strip().lower() or mimetypes.guess_type(name)[0] or "application/octet-stream"
    data = await _clean_base64(data)
    return Image(media_type, data) if media_type in IMAGE_TYPES else File(name or "file", media_type, data)


async def _clean_base64(data: str) -> str:
    """Line breaks and missing padding are mended here, since providers refuse both."""
    data = data.replace("\n", "").replace("\r", "")
    data += "=" * (-len(data) % 4)
    try:
        if data.find("=", 0, -2) >= 0:
            raise ValueError
        for start in range(0, len(data), CHECKED_AT_ONCE):
            base64.b64decode(data[start : start + CHECKED_AT_ONCE], validate=True)
            await trio.lowlevel.checkpoint()
    except ValueError:
        raise Refused("An attachment's `content` is not base64.") from None
    return data
