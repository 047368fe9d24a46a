"""How turns end. Every path goes through `settle`, which is why each turn ends once, and never in silence."""

from collections.abc import Sequence
from typing import Any

from turnkeep.actors.conversation import Block, Message, Role, Status
from turnkeep.actors.session.copies import evolve
from turnkeep.actors.session.draft import Draft
from turnkeep.actors.session.marks import turn_mark
from turnkeep.actors.session.phrases import quoted
from turnkeep.actors.session.rules import delivery, hooks
from turnkeep.actors.session.state import OpenTurn


def settle(
    draft: Draft,
    turns: Sequence[OpenTurn],
    status: Status,
    role: Role,
    content: str | tuple[Block, ...],
    *,
    files: tuple[int, ...] = (),
    with_earlier: bool = False,
    **fields: Any,
) -> Message:
    """Append the reply or notice, and send it. The caller has taken the turns out of the state."""
    ids = tuple([turn.id for turn in turns])
    message = draft.say(role, content, turn=ids[0], settles=ids, status=status, **fields)

    with_earlier = with_earlier and message.earlier != ""
    if message.content or files or with_earlier:
        delivery.send(draft, message, [turn.route for turn in turns], files, with_earlier=with_earlier)

    for turn in turns:
        draft.remember(turn_mark(turn.id), [message.seq, status])
        if draft.facts.agent.hooks:
            hooks.record(draft, "turn_settled", message.seq, turn=turn.id)

    parent = draft.parent
    if parent and parent.waiting and (parent.job in ids or (message.run and message.full_text)):
        draft.parent = evolve(parent, answer_seq=message.seq)
    return message


def give_notice(
    draft: Draft, turns: Sequence[OpenTurn], status: Status, cause: str, **fields: Any
) -> Message:
    text = f"No reply to {quoted(turns)}: {cause}"
    return settle(draft, turns, status, "system", text, label="notice", **fields)


def answer_command(draft: Draft, turns: Sequence[OpenTurn], text: str, status: Status = "answered") -> None:
    settle(draft, turns, status, "system", text, label="command", hidden=True)
