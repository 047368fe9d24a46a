"""A chat on a terminal. What is finished scrolls away above; what still streams is part of the prompt.

prompt_toolkit needs asyncio, so the prompt runs in a thread of its own.
"""

import math
import shutil
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, redirect_stderr, redirect_stdout, suppress
from typing import TextIO, cast

import trio
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.patch_stdout import StdoutProxy
from rich.console import Console
from rich.text import Text

from turnkeep.actors.kernel.nurseries import background
from turnkeep.actors.session.slash_commands import COMMANDS
from turnkeep.channels.terminal.conversation import QUIT, ChatBackend, Conversation
from turnkeep.channels.terminal.escapes import harmless
from turnkeep.channels.terminal.narration import Kind
from turnkeep.channels.terminal.screen import draw_note, draw_reply, finished_part

HELP = "Enter sends, Alt-Enter adds a line, Ctrl-C stops a run, Ctrl-D leaves. /help lists commands."
INTERRUPT = "\x03"
REDRAW_SECONDS = 0.03


class _AlwaysRaw(Vt100Input):
    """prompt_toolkit leaves raw mode to print, and a key pressed just then would be echoed or lost."""

    def cooked_mode(self) -> AbstractContextManager[None]:
        return nullcontext()


class LiveScreen:
    def __init__(self, redraw: Callable[[], None]) -> None:
        self._console = Console(force_terminal=True)
        self._redraw = redraw
        self._pending = ""
        self._activity = ""
        self._needs_gap = False

    def stream(self, text: str) -> None:
        starts_a_line = "\n" in self._pending[-1:] + text
        self._pending += text
        if starts_a_line and (end := finished_part(self._pending)):
            self._print_reply(end)
        self._redraw()

    def end_reply(self) -> None:
        self._print_reply(len(self._pending))

    def note(self, text: str, kind: Kind) -> None:
        print(draw_note(self._console, text, kind), end="", flush=True)
        self._needs_gap = kind != "user"

    def activity(self, text: str) -> None:
        self._activity = text
        self._redraw()

    def prompt(self) -> StyleAndTextTuples:
        """Called in the prompt's thread. It must fit the window, so only the end of a long block shows."""
        columns, rows = shutil.get_terminal_size()
        room = max(rows - 6, 1)
        pending = harmless(self._pending[-columns * room :]).rstrip()
        lines = Text(pending).wrap(self._console, max(columns - 1, 1), tab_size=4)[-room:] if pending else []

        gap = "\n" if self._needs_gap and pending else ""
        activity = f"  {harmless(self._activity)[: max(columns - 4, 1)]}…" if self._activity else ""
        return [
            ("", gap + "".join(f"{line.plain}\n" for line in lines)),
            ("ansibrightblack italic", f"{activity}\n"),
            ("ansicyan bold", "> "),
        ]

    def _print_reply(self, end: int) -> None:
        done, self._pending = self._pending[:end], self._pending[end:]
        if done.strip():
            print("\n" * self._needs_gap + draw_reply(self._console, done), end="", flush=True)
            self._needs_gap = True


async def interactive_chat(backend: ChatBackend, greeting: str) -> None:
    typed, lines = trio.open_memory_channel[str](math.inf)
    token = trio.lowlevel.current_trio_token()

    def submit(text: str) -> None:
        token.run_sync_soon(typed.send_nowait, text)

    prompt = _make_prompt(submit)
    screen = LiveScreen(prompt.app.invalidate)
    conversation = Conversation(backend, screen)
    screen.note(f"{greeting}\n{HELP}", "detail")
    await conversation.show_recent(screen)

    # The proxy prints above the prompt, also for the log and for plugins.
    with (
        StdoutProxy(sleep_between_writes=REDRAW_SECONDS, raw=True) as proxy,
        redirect_stdout(cast(TextIO, proxy)),
        redirect_stderr(cast(TextIO, proxy)),
    ):
        async with background() as nursery:
            nursery.start_soon(_run_prompt, prompt, screen, submit)
            nursery.start_soon(_relay_signals, submit)
            nursery.start_soon(conversation.follow)
            await _send_lines(lines, conversation)

        screen.end_reply()


async def _send_lines(lines: trio.MemoryReceiveChannel[str], conversation: Conversation) -> None:
    """Until the user leaves. What was typed before that is still sent, unless they press Ctrl-C."""
    outgoing, unsent = trio.open_memory_channel[str](math.inf)

    async def send_in_order() -> None:
        async for line in unsent:
            await conversation.send(line)
        nursery.cancel_scope.cancel()

    async with background() as nursery:
        nursery.start_soon(send_in_order)
        with outgoing:
            async for line in lines:
                if line.strip().lower() in QUIT or (line == INTERRUPT and not conversation.busy):
                    break
                outgoing.send_nowait("/stop" if line == INTERRUPT else line)

        while await lines.receive() != INTERRUPT:
            pass


def _make_prompt(submit: Callable[[str], None]) -> PromptSession[str]:
    keys = KeyBindings()

    @keys.add("enter")
    def send(event: KeyPressEvent) -> None:
        if (text := event.current_buffer.text).strip():
            submit(text)
        event.current_buffer.reset(append_to_history=True)

    @keys.add("escape", "enter")
    def add_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add("c-c")
    def interrupt(event: KeyPressEvent) -> None:
        if not event.current_buffer.text:
            submit(INTERRUPT)
        event.current_buffer.reset()

    commands = {f"/{name}": command.description for name, command in COMMANDS.items()} | {QUIT[0]: "Leave"}
    return PromptSession(
        input=_AlwaysRaw(sys.stdin),
        key_bindings=keys,
        completer=WordCompleter(list(commands), meta_dict=commands, sentence=True),
        complete_while_typing=False,
        prompt_continuation="  ",
        multiline=True,
        erase_when_done=True,
    )


async def _run_prompt(prompt: PromptSession[str], screen: LiveScreen, submit: Callable[[str], None]) -> None:
    """Cancelling this waits for the thread, which gives the terminal back as it found it."""
    app = prompt.app
    app.min_redraw_interval = REDRAW_SECONDS
    ended = trio.Event()

    def ask() -> None:
        with suppress(EOFError):
            prompt.prompt(screen.prompt, handle_sigint=False, set_exception_handler=False)

    def leave() -> None:
        if app.future and not app.future.done():
            app.exit(result="")

    async def keep() -> None:
        with trio.CancelScope(shield=True):
            try:
                await trio.to_thread.run_sync(ask)
            finally:
                ended.set()
        submit(QUIT[0])

    async with trio.open_nursery() as nursery:
        nursery.start_soon(keep)
        try:
            await ended.wait()
        finally:
            # The thread may not have a loop yet, so repeat the request until it has ended.
            while not ended.is_set():
                if loop := app.loop:
                    with suppress(RuntimeError):
                        loop.call_soon_threadsafe(leave)
                with trio.move_on_after(REDRAW_SECONDS, shield=True):
                    await ended.wait()


async def _relay_signals(submit: Callable[[str], None]) -> None:
    """A signal ends the chat in the usual way, so the terminal is restored and no run counts as crashed."""
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async for number in signals:
            submit(INTERRUPT if number == signal.SIGINT else QUIT[0])
