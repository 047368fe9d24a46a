"""What commands print: results on standard output, and everything else on standard error."""

import json
import sys
import time
import unicodedata
from collections.abc import Sequence

from turnkeep.actors.contracts.text import duration
from turnkeep.channels.terminal.escapes import harmless


class Failure(Exception):
    """Ends a command with this text and exit code 1."""


class UsageError(Exception):
    """Ends a command with this text and exit code 2."""


def show(text: str) -> None:
    print(harmless(text))


def tell(text: str) -> None:
    print(harmless(text), file=sys.stderr, flush=True)


def show_json(value: object) -> None:
    """In ASCII, so that any text survives any locale, and none acts on a terminal."""
    print(json.dumps(value))


def show_result(as_json: bool, value: object, text: str) -> None:
    if as_json:
        show_json(value)
    else:
        show(text)


def show_table(headings: Sequence[str], rows: Sequence[Sequence[object]], *, empty: str) -> None:
    """No cell is cut, so that a key or an id can be copied."""
    if not rows:
        tell(empty)
        return

    cells = [[_cell(value) for value in row] for row in (headings, *rows)]
    widths = [max(_width(row[column]) for row in cells) for column in range(len(headings))]
    for row in cells:
        padded = [cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        print("  ".join(padded).rstrip())


def age(moment: float) -> str:
    return duration(round(time.time() - moment))


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _cell(value: object) -> str:
    return harmless(str(value)).replace("\n", "\\n").replace("\t", "\\t")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    visible = (letter for letter in text if not unicodedata.combining(letter))
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in visible)
