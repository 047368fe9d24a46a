"""Draws a reply as Markdown, a block at a time, and notes in colour."""

import re
import shutil

from markdown_it import MarkdownIt
from rich.console import Console, RenderableType
from rich.markdown import Markdown
from rich.segment import Segment, Segments
from rich.text import Text

from turnkeep.channels.terminal.escapes import harmless
from turnkeep.channels.terminal.narration import Kind

STYLES: dict[Kind, str] = {
    "user": "bold cyan",
    "answer": "",
    "detail": "dim",
    "attention": "yellow",
    "trouble": "red",
}

FENCE = re.compile(r"\s*(`{3,}|~{3,})(.*)")
LONGEST_MARKDOWN = 50_000

# With HTML on, rich would drop whatever looks like a tag.
PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


def finished_part(text: str) -> int:
    """How much no later text can change: all before the last block that starts at the margin."""
    end = position = 0
    fence = ""
    after_blank = False

    for line in text.splitlines(keepends=True):
        if after_blank and not fence and not line[0].isspace():
            end = position
        if found := FENCE.match(line):
            if not fence and "`" not in found[2]:
                fence = found[1]
            elif fence and found[1].startswith(fence) and not found[2].strip():
                fence = ""
        after_blank = not line.strip()
        position += len(line)

    return end


def draw_reply(console: Console, text: str) -> str:
    text = harmless(text)
    if len(text) > LONGEST_MARKDOWN:
        return f"{text}\n"

    # Without hyperlinks a link's address is shown, and cannot hide behind its label.
    markdown = Markdown("", hyperlinks=False, code_theme="ansi_dark")
    markdown.parsed = PARSER.parse(text)
    for token in markdown.parsed:
        for child in token.children or ():
            if child.type == "softbreak":
                child.type = "hardbreak"

    return _draw(console, markdown).lstrip("\n")


def draw_note(console: Console, text: str, kind: Kind) -> str:
    if kind == "user":
        return "\n" + _draw(console, Text(f"> {harmless(text)}", STYLES[kind]))
    return _draw(console, Text(harmless(text), STYLES[kind]))


def _draw(console: Console, renderable: RenderableType) -> str:
    """Markdown's entities can spell characters that the text did not hold, so the result is cleaned again."""
    console.width = max(shutil.get_terminal_size().columns, 20)
    segments = [Segment(harmless(part.text), part.style) for part in console.render(renderable)]
    with console.capture() as captured:
        console.print(Segments(segments), end="")
    return captured.get()
