"""Where in the workspace a user's attachments are, since a model cannot read every one for itself."""

import mimetypes
import re

from turnkeep.actors.contracts.messages import File, Image, Message, Text
from turnkeep.actors.contracts.workspaces import folder_name

FOLDER = "attachments"

# At four bytes each, this leaves room in a file name's 255 for a number.
LONGEST_NAME = 60


def folder_prefix(key: str) -> str:
    """A message's folder is this and its `seq`. Sessions may share a workspace."""
    return f"{folder_name(key)[-8:]}-"


def attachments_of(key: str, message: Message) -> dict[str, Image | File]:
    """By their paths in the workspace."""
    paths: dict[str, Image | File] = {}
    for number, block in enumerate(message.content):
        if isinstance(block, Image | File):
            folder, name = f"{FOLDER}/{folder_prefix(key)}{message.seq}", _safe_name(block)
            paths[f"{folder}/{number}-{name}" if f"{folder}/{name}" in paths else f"{folder}/{name}"] = block
    return paths


def note_on(key: str, message: Message) -> Message:
    """It has the message's own number and run, so whatever edits the view treats the two alike."""
    text = "\n".join(["The next message's attachments are in the workspace:", *attachments_of(key, message)])
    return Message(
        "system",
        (Text(text),),
        seq=message.seq,
        generation=message.generation,
        run=message.run,
        label="attachments",
        imported=message.imported,
    )


def _safe_name(block: Image | File) -> str:
    """Needs no quoting in a command, and names no other folder."""
    given = re.split(r"[/\\]", block.name)[-1] if isinstance(block, File) else ""
    name = re.sub(r"[^\w.-]+", "_", given)[-LONGEST_NAME:].lstrip(".-")
    kind = "file" if isinstance(block, File) else "image"
    return name or f"{kind}{mimetypes.guess_extension(block.media_type) or ''}"
