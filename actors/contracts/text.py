"""Texts, shortened and made safe to show."""

from turnkeep.actors.contracts import limits
from turnkeep.actors.contracts.messages import Message


def preview(text: str, length: int = limits.PREVIEW_CHARACTERS) -> str:
    """The start of a text, on one line."""
    line = " ".join(text[: length * 4].split())
    return line if len(line) <= length and len(text) <= length * 4 else line[: length - 1] + "…"


def preview_of(message: Message) -> str:
    return preview(message.text) or "(attachment)"


def cut(text: str, limit: int, advice: str = "", unseen: int = 0) -> str:
    """The head and the tail of a text that is longer than `limit`, around a line that says so.

    `unseen` characters are missing from its middle already.
    """
    if len(text) <= limit:
        return text

    head, tail = limit * 3 // 4, limit // 4
    gap = f"\n[{len(text) + unseen - head - tail:,} characters left out.{advice}]\n"
    shorter = text[:head] + gap + text[len(text) - tail :]
    return shorter if len(shorter) < len(text) else text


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
