import io
import re
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from turnkeep import Delta, Message, Text, ToolCall
from turnkeep.actors.contracts.approvals import ApprovalRequest
from turnkeep.actors.contracts.entries import Noted, Queued
from turnkeep.channels.terminal.narration import Narrator
from turnkeep.channels.terminal.piped import PlainScreen
from turnkeep.channels.terminal.screen import draw_note, draw_reply, finished_part

PIECES = ["\x1b", "[2J", "\x9b", "\r", "\x07", "\u202e", "\ud800", "&#27;", "&#x202e;", "&#13;", "```", "\n"]
PIECES += ["[a](http://b)", "[red]", "|", "# ", "*", "> ", "x", "<a>"]


def say(role, text, **fields):
    return Message(role, (Text(text),), **fields)


def shown(capsys, *events):
    replies = io.StringIO()
    narrator = Narrator(PlainScreen(replies, echo=False))
    for event in events:
        narrator.tell(event)
    return replies.getvalue(), capsys.readouterr().err, narrator.open_turns


def test_a_streamed_reply_is_shown_once_even_if_its_end_was_missed(capsys):
    events = (
        Delta("t", "r", "One "),
        Delta("t", "r", "One two ", replace=True),
        say("assistant", "One two three."),
    )

    assert shown(capsys, *events)[:2] == ("One two three.\n", "")


def test_withdrawn_text_is_marked(capsys):
    events = Delta("t", "r", "Wrong"), Delta("t", "r", "", replace=True), say("assistant", "Right.")

    assert shown(capsys, *events)[:2] == ("Wrong\nRight.\n", "That reply was cut off, and does not count.\n")


def test_tools_jobs_and_resumed_turns_are_told(capsys):
    _, notes, open_turns = shown(
        capsys,
        say("user", "go", turn="t"),
        Queued(say("user", "later", turn="u")),
        Noted("resumed", "Resuming turn t", "t", "r"),
        Message("assistant", (ToolCall("c", "exec", '{"command":\n"ls"}'),)),
        say("tool", "line\n" * 10),
        say("system", "Job 1 finished.", label="job"),
        say("assistant", "", settles=("t",), status="answered"),
    )

    assert notes.splitlines() == [
        *("waiting: later", "Resuming turn t", '→ exec {"command": "ls"}'),
        *["  line"] * 6,
        *("  … 4 more lines", "job: Job 1 finished."),
    ]
    assert open_turns == {"u"}


@pytest.mark.parametrize(("in_chat", "awaited"), [(True, "/approve or /deny"), (False, "approval")])
def test_the_commands_are_offered_if_they_can_answer_however_the_question_is_worded(in_chat, awaited):
    screen = Mock()
    narrator = Narrator(screen)
    narrator.tell(say("user", "go", turn="t"))
    narrator.tell(say("system", "May I?", label="approval", approval=ApprovalRequest("{}", in_chat)))

    screen.activity.assert_called_with(f"waiting for {awaited}")


@pytest.mark.parametrize(
    ("finished", "rest"),
    [
        ("", "One.\n\n"),
        ("One.\n\n", "Two"),
        ("", "```\na\n\nb\n"),
        ("", "````\n```\n\nb"),
        ("```\na\n\nb\n```\n\n", "c"),
        ("", "- item\n\n  more"),
    ],
)
def test_a_block_is_drawn_only_when_it_is_whole(finished, rest):
    assert finished_part(finished + rest) == len(finished)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_nothing_but_our_own_colours_reaches_the_terminal(text):
    console = Console(force_terminal=True, color_system="standard")
    drawn = draw_reply(console, text) + draw_note(console, text, "detail")

    assert re.sub(r"\x1b\[[\d;]*m", "", drawn).replace("\n", "").isprintable()


def test_a_question_is_shown_once(capsys):
    asks = Message("assistant", (ToolCall("c1", "ask_user", '{"question": "Which?"}'),))

    assert shown(capsys, asks, say("system", "Which?", label="question", hidden=True))[:2] == ("Which?\n", "")


def test_a_step_is_one_line_and_a_loops_hidden_words_are_not_shown(capsys):
    events = (
        say("tool", "a\nb", tool="look up", label="step", hidden=True),
        say("assistant", "Hm", hidden=True),
    )

    assert shown(capsys, *events)[:2] == ("", "→ look up: a b\n")
