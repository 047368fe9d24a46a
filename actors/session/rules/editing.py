"""Changes to what the model sees that are not turns. All of them append."""

from turnkeep.actors import limits
from turnkeep.actors.refusal import Refused
from turnkeep.actors.session.draft import Draft
from turnkeep.actors.session.entries import Compacted, Undone
from turnkeep.actors.session.phrases import preview_of
from turnkeep.actors.session.requests import Answer, Append, Inject, SetNote, SetState
from turnkeep.actors.session.rules import compaction


def inject(draft: Draft, request: Inject) -> Answer:
    return {"seq": draft.say("system", request.text, label=request.label).seq}


def set_state(draft: Draft, request: SetState) -> Answer:
    draft.value = request.value
    return {"saved": True}


def set_note(draft: Draft, request: SetNote) -> Answer:
    others = tuple(note for note in draft.notes if note[0] != request.name)
    if len(others) >= limits.NOTES:
        raise Refused(f"A session holds at most {limits.NOTES} notes.")

    draft.notes = (*others, (request.name, request.value)) if request.value else others
    return {}


def undo(draft: Draft) -> str:
    if draft.open_turns():
        raise Refused("A turn is still open. Wait for it, or send /stop first.", "busy")

    first = draft.message_at(draft.undoable[-1]) if draft.undoable else None
    if first is None:
        raise Refused("There is no turn to take back.", "not_found")

    # A summary in the making may cover that turn.
    draft.summary = None
    draft.undoable = draft.undoable[:-1]
    draft.append(Undone(first.run))
    return f'Took back "{preview_of(first)}". The model no longer sees it; what its tools did stays done.'


def append(draft: Draft, request: Append) -> Answer:
    """Entries and their checkpoint land together, so that no crash can leave one without the other."""
    if request.previous != draft.checkpoint or request.generation != draft.generation:
        raise Refused("Another import or a reset changed this session meanwhile. Run it again.", "busy")

    assert len(request.checkpoint) <= limits.CHECKPOINT_CHARACTERS, "it is written with every commit"
    first_seq = draft.seq + 1
    draft.checkpoint = request.checkpoint
    if draft.run and not draft.overlapped_run:
        draft.overlapped_run = draft.run.first_seq

    for entry in request.entries:
        draft.append(entry)
        if isinstance(entry, Compacted):
            _follow_summary(draft, entry)

    return {"first_seq": first_seq}


def _follow_summary(draft: Draft, entry: Compacted) -> None:
    compaction.drop_trial(draft)
    compaction.move_view(draft, min(entry.keep_from, draft.overlapped_run or draft.seq))
    if draft.summary and draft.summary.cause != "rotation":
        compaction.interrupt(draft, counted=False)
