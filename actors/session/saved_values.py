"""What is kept with a session outside its history: the JSON state, and channels' notes."""

from typing import TypedDict

from attrs import define, frozen

from turnkeep.actors.contracts import limits
from turnkeep.actors.contracts.refusal import Refused
from turnkeep.actors.kernel.behaviour import Request
from turnkeep.actors.session.draft import Draft, LogState
from turnkeep.actors.session.subject import Done, Subject


@define(slots=False, kw_only=True, init=False, eq=False, repr=False)
class SavedValuesState(LogState):
    value: str = "null"
    """The session's JSON state."""
    notes: tuple[tuple[str, str], ...] = ()


class Saved(TypedDict):
    saved: bool


@frozen
class SetState(Request[Saved]):
    tag = "set_state"

    value: str


@frozen
class SetNote(Request[Done]):
    tag = "set_note"

    name: str
    value: str


def set_state(draft: Draft[SavedValuesState], request: SetState) -> Saved:
    draft.state.value = request.value
    return {"saved": True}


def set_note(draft: Draft[SavedValuesState], request: SetNote) -> Done:
    others = tuple(note for note in draft.state.notes if note[0] != request.name)
    if len(others) >= limits.NOTES:
        raise Refused(f"A session holds at most {limits.NOTES} notes.")

    draft.state.notes = (*others, (request.name, request.value)) if request.value else others
    return {}


SUBJECT = Subject(rules={SetState: set_state, SetNote: set_note})
