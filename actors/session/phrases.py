"""Small pieces of text that notices are made of."""

from collections.abc import Sequence

from turnkeep.actors import limits
from turnkeep.actors.conversation import Message
from turnkeep.actors.session.state import OpenTurn


def preview(text: str, length: int = limits.PREVIEW_CHARACTERS) -> str:
    """The start of a text, on one line."""
    line = " ".join(text[: length * 4].split())
    return line if len(line) <= length and len(text) <= length * 4 else line[: length - 1] + "…"


def preview_of(message: Message) -> str:
    return preview(message.text) or "(attachment)"


def quoted(turns: Sequence[OpenTurn]) -> str:
    return ", ".join(f'"{turn.preview}"' for turn in turns)


def duration(seconds: float) -> str:
    for unit, size in (("days", limits.DAY), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{round(max(seconds, 0), 1):g} s"


def visible(text: str) -> str:
    """The same JSON, with escapes for characters that could hide or reorder what a person reads."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else _escape(letter) for letter in text)


def _escape(letter: str) -> str:
    units = letter.encode("utf-16-be", "surrogatepass").hex(" ", 2)
    return "".join(f"\\u{unit}" for unit in units.split())
