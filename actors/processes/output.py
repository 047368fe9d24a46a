"""Turns a process's bytes into clean text, and bounds what is held of it. Nothing here does I/O."""

import codecs

from turnkeep.actors.contracts.secrets import Scrubber, Secrets


class CleanText:
    """Decodes a stream and scrubs it. The result is the same wherever the chunks' borders fall."""

    def __init__(self, secrets: Secrets) -> None:
        self._scrubber = Scrubber(secrets)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def feed(self, data: bytes, *, final: bool = False) -> str:
        text = self._decoder.decode(data, final).replace("\0", "\N{REPLACEMENT CHARACTER}")
        return self._scrubber.feed(text, final=final)


class Excerpt:
    """The start and the end of a text of any length."""

    def __init__(self, size: int) -> None:
        self._half = size // 2
        self._length = 0
        self.head = ""
        self.tail = ""

    def add(self, text: str) -> None:
        room = self._half - len(self.head)
        self.head += text[:room]
        self.tail = (self.tail + text[max(room, len(text) - self._half) :])[-self._half :]
        self._length += len(text)

    @property
    def left_out(self) -> int:
        return self._length - len(self.head) - len(self.tail)

    def text(self, advice: str = "") -> str:
        gap = f"\n[{self.left_out:,} characters left out.{advice}]\n" if self.left_out else ""
        return self.head + gap + self.tail
