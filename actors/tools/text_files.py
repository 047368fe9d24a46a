"""Text as people save it. The model sees plain lines, and the file keeps its encoding and line ends."""

import io
import re
from collections.abc import Iterator
from typing import BinaryIO, TextIO

from attrs import frozen

from turnkeep.actors.contracts.secrets import Scrubber, Secrets
from turnkeep.actors.contracts.tool import ToolError

SAMPLE_BYTES = 8192
PAGE_CHARACTERS = 16_000
MOST_INSERTED = 16 * 1024**2
FURTHEST_PAGE = 1024**3
"""Characters. A page is found by counting the lines before it."""

LINE_END = re.compile(r"\r\n|\r(?!\n)|(?<!\r)\n")
UNDECODED = re.compile("[\udc80-\udcff]")


@frozen
class TextFormat:
    bom: bytes = b""
    encoding: str = "utf-8"
    line_end: str = "\n"

    @property
    def errors(self) -> str:
        """The handler that carries undecodable bytes through unchanged."""
        return "surrogateescape" if self.encoding == "utf-8" else "surrogatepass"

    def decode(self, content: bytes) -> str:
        try:
            return content[len(self.bom) :].decode(self.encoding, self.errors)
        except UnicodeDecodeError:
            raise ToolError(f"The file is marked as {self.encoding}, but is damaged.") from None

    def encode(self, text: str) -> bytes:
        return self.bom + text.encode(self.encoding, self.errors)

    def adapt(self, text: str) -> str:
        """New text, with this format's line ends."""
        if re.search("[\ud800-\udfff]", text):
            raise ToolError("The text is not valid Unicode: it holds half of a surrogate pair.")
        return text if self.line_end == "\n" else LINE_END.sub(self.line_end, text)


def format_of(content: bytes) -> TextFormat | None:
    """The format that a file's start shows, or None if it is not text."""
    from bs4.dammit import EncodingDetector

    # Padded, since an empty UTF-16 file is shorter than the four bytes that the library needs.
    rest, declared = EncodingDetector.strip_byte_order_mark(content[:4].ljust(4))
    bom, encoding = content[: 4 - len(rest)], declared or "utf-8"
    sample = content[len(bom) : SAMPLE_BYTES].decode(encoding, "replace")
    if "\0" in sample:
        return None

    # A CR at the very end may be half of a CRLF.
    first = LINE_END.search(sample.removesuffix("\r"))
    return TextFormat(bom, encoding, first[0] if first else "\n")


def replace_text(text: str, old: str, new: str, *, everywhere: bool) -> tuple[str, int]:
    """Any line end in `old` matches any in the text. Returns the new text and the number of places."""
    if not old:
        raise ToolError("old_text is empty. Give the text to replace, or use write for a whole file.")
    if not new.isascii() and UNDECODED.search(text):
        raise ToolError(
            "The file is not UTF-8, so only ASCII can be put in it. Convert it first, with iconv."
        )

    pattern = re.compile(f"(?:{LINE_END.pattern})".join(map(re.escape, LINE_END.split(old))))
    first = pattern.search(text)
    if first is None:
        raise ToolError("old_text is not in the file. Read the file, and copy the text with its spaces.")

    count = len(pattern.findall(text))
    # Two places that overlap count as one, and the model may have meant either.
    if not everywhere and pattern.search(text, first.start() + 1):
        raise ToolError(
            f"old_text is in the file {max(count, 2)} times. Add the lines around it, or set replace_all."
        )
    if count * len(new) > MOST_INSERTED:
        raise ToolError(
            f"The edit would put in over {MOST_INSERTED:,} characters. Use a command, such as sed."
        )
    return pattern.sub(lambda _: new, text), count


def read_page(
    file: BinaryIO, format: TextFormat, secrets: Secrets, line: int, column: int, most_lines: int
) -> str:
    """Text from a line and column, both counted from 1, and how to go on. Memory use is bounded."""
    file.seek(len(format.bom))
    errors = "surrogateescape" if format.encoding == "utf-8" else "replace"
    with io.TextIOWrapper(file, format.encoding, errors) as reader:
        chunks = _scrubbed_chunks(reader, secrets)
        text = _seek(chunks, line, column)
        while len(text) <= PAGE_CHARACTERS and (chunk := next(chunks, None)) is not None:
            text += chunk

    if not text:
        return "[The file is empty.]" if (line, column) == (1, 1) else "[The file ends before that place.]"

    page, onward = _cut_page(text, line, column, most_lines)
    page, undecoded = UNDECODED.subn("\N{REPLACEMENT CHARACTER}", page)
    if undecoded:
        page += "\n[The file is not UTF-8. Bytes that could not be read show as \N{REPLACEMENT CHARACTER}.]"
    return page + (f"\n[There is more. Go on with {onward}.]" if onward else "")


def _cut_page(text: str, line: int, column: int, most_lines: int) -> tuple[str, str]:
    """The page that the text starts with, and the arguments for the next if there is one."""
    *lines, _ = text[:PAGE_CHARACTERS].split("\n", min(most_lines, PAGE_CHARACTERS))
    page = "".join(whole + "\n" for whole in lines)

    if page == text or (len(text) <= PAGE_CHARACTERS and len(lines) < most_lines):
        return text, ""
    if lines:
        return page, f"offset={line + len(lines)}"
    return text[:PAGE_CHARACTERS], f"offset={line}, column={column + PAGE_CHARACTERS}"


def _scrubbed_chunks(reader: TextIO, secrets: Secrets) -> Iterator[str]:
    """Lines and columns count scrubbed text, so that no page can start or end inside a secret."""
    scrubber = Scrubber(secrets)
    while chunk := reader.read(PAGE_CHARACTERS):
        yield scrubber.feed(chunk)
    yield scrubber.feed("", final=True)


def _seek(chunks: Iterator[str], line: int, column: int) -> str:
    """Move to a place, and return the text that was read beyond it."""
    lines_left = line - 1
    columns_left = column - 1

    for _ in range(FURTHEST_PAGE // PAGE_CHARACTERS):
        if (chunk := next(chunks, None)) is None:
            return ""

        if (line_ends := chunk.count("\n")) < lines_left:
            lines_left -= line_ends
            continue
        chunk = chunk.split("\n", lines_left)[-1]
        lines_left = 0

        if (line_end := chunk.find("\n", 0, columns_left)) >= 0:
            return chunk[line_end:]
        if columns_left <= len(chunk):
            return chunk[columns_left:]
        columns_left -= len(chunk)

    raise ToolError(
        f"read reaches the first {FURTHEST_PAGE:,} characters of a file. Use a command, such as tail."
    )
