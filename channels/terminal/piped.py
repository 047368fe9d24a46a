"""A chat whose input or output is not a terminal: a message a line, and replies as plain text."""

import codecs
import os
import sys
from collections.abc import AsyncIterator
from typing import TextIO

import trio

from turnkeep.actors.contracts.limits import TEXT_CHARACTERS
from turnkeep.actors.contracts.refusal import Refused
from turnkeep.actors.kernel.nurseries import background
from turnkeep.channels.terminal.conversation import QUIT, ChatBackend, Conversation
from turnkeep.channels.terminal.escapes import harmless
from turnkeep.channels.terminal.narration import Kind

AT_ONCE = ("/stop", "/status")
CHUNK = 64 * 1024


class PlainScreen:
    """Replies go to one stream, and all else to standard error."""

    def __init__(self, replies: TextIO, *, echo: bool) -> None:
        self._replies = replies
        self._echo = echo
        self._mid_line = False

    def stream(self, text: str) -> None:
        self._mid_line = not text.endswith("\n")
        print(harmless(text), end="", file=self._replies, flush=True)

    def end_reply(self) -> None:
        if self._mid_line:
            self.stream("\n")

    def note(self, text: str, kind: Kind) -> None:
        if kind == "answer":
            self.end_reply()
            self.stream(f"{text}\n")
        elif kind != "user" or self._echo:
            print(harmless(f"> {text}" if kind == "user" else text), file=sys.stderr, flush=True)

    def activity(self, text: str) -> None:
        pass


async def piped_chat(backend: ChatBackend) -> bool:
    """Each line waits for the reply to the last. Returns whether every message was answered."""
    conversation = Conversation(backend, PlainScreen(sys.stdout, echo=False))
    await conversation.show_recent(PlainScreen(sys.stderr, echo=True))

    async with background() as nursery:
        nursery.start_soon(conversation.follow)
        async for line in _lines(sys.stdin.fileno()):
            if line.lower() in QUIT:
                break
            if line.lower() not in AT_ONCE:
                await conversation.wait_for_turns()
            await conversation.send(line)

        finished = await conversation.wait_for_turns()
    return finished and not conversation.had_failure


async def _lines(descriptor: int) -> AsyncIterator[str]:
    """Read by descriptor: a thread that is left waiting in `sys.stdin` would abort Python's exit."""
    decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
    rest = ""
    while True:
        chunk = await trio.to_thread.run_sync(os.read, descriptor, CHUNK, abandon_on_cancel=True)
        *lines, rest = (rest + decoder.decode(chunk, final=not chunk) + ("" if chunk else "\n")).split("\n")
        for line in filter(None, map(str.strip, lines)):
            yield line

        if not chunk:
            return
        if len(rest) > TEXT_CHARACTERS:
            raise Refused(f"A line of the input has more than {TEXT_CHARACTERS:,} characters.")
