"""Decides what a compaction keeps, trims and summarises. Whatever it decides makes the view smaller."""

from collections.abc import Sequence

from attrs import frozen

from turnkeep.actors.context.excerpts import CHARACTERS_IN_A_TOKEN, tokens_in
from turnkeep.actors.context.view import edited
from turnkeep.actors.contracts.entries import Trimmed
from turnkeep.actors.contracts.messages import Message

TARGET = 0.3
"""The share of the context window that a compaction aims for."""
KEPT = 0.6
"""The share of that target for the latest messages, word for word. The rest is for the summary."""

STUB_CHARACTERS = 300
LONGEST_SUMMARY_TOKENS = 3_000
SHORTEST_WORTH_SUMMARISING = 100


@frozen
class CompactionPlan:
    cut: int = 0
    """How many of the oldest messages to replace with a summary."""
    summary_tokens: int = 0
    trim: Trimmed | None = None


def plan(messages: list[Message], tokens: int, target: int, *, stubs_may_do: bool) -> CompactionPlan:
    if not messages:
        return CompactionPlan()

    room = int(target * KEPT)
    cut, kept = _find_cut(messages, room)

    if stubs_may_do and cut:
        stubs = Trimmed(messages[cut - 1].seq, STUB_CHARACTERS)
        if sum(map(tokens_in, edited(messages, stubs))) <= min(target * 1.5, tokens - 1):
            return CompactionPlan(trim=stubs)

    trim = _squeeze(messages[cut:], kept, room) if kept > target else None
    if tokens - kept < SHORTEST_WORTH_SUMMARISING:
        return CompactionPlan(trim=trim)

    summary_tokens = min(max(target - room, 50), (tokens - kept) // 2, LONGEST_SUMMARY_TOKENS)
    return CompactionPlan(cut, summary_tokens, trim)


def _find_cut(messages: Sequence[Message], room: int) -> tuple[int, int]:
    """The longest tail that fits, and its tokens. It is never empty, and parts no call from its result."""
    replies = (message for message in reversed(messages) if message.role == "assistant")
    owes_call = bool(next(replies, messages[-1]).calls)
    best: tuple[int, int] | None = None
    at_question: tuple[int, int] | None = None
    tokens = 0

    for index in reversed(range(len(messages))):
        message = messages[index]
        tokens += tokens_in(message)
        if tokens > room and best:
            break

        if message.role in ("tool", "assistant"):
            owes_call = message.role == "tool"
        if not owes_call or index == 0:
            best = (index, tokens)
            at_question = best if message.role == "user" else at_question

    assert best is not None
    return at_question or best


def _squeeze(kept: list[Message], tokens: int, room: int) -> Trimmed | None:
    """Even the least that can be kept is too large, so the model gets excerpts of it."""
    limit = max(room * CHARACTERS_IN_A_TOKEN // len(kept), STUB_CHARACTERS)
    trim = Trimmed(max(message.seq for message in kept), limit, tools_only=False)
    return trim if sum(map(tokens_in, edited(kept, trim))) < tokens else None
