"""What one pass over a transcript learns: the identity of each message, and what needs repair."""

from collections import defaultdict
from enum import IntEnum

from attrs import define, field, frozen

from turnkeep.actors.transcripts.alignment import Identities
from turnkeep.actors.transcripts.caveats import KEPT, Caveats, notes_on
from turnkeep.actors.transcripts.edits import EDIT, edits_in, omits
from turnkeep.actors.transcripts.identity import Fingerprints, calls_in, entry_id
from turnkeep.actors.transcripts.inbound import said_in
from turnkeep.storage.transcripts.reader import Transcript
from turnkeep.storage.transcripts.records import Record
from turnkeep.storage.transcripts.tree import Steps

RESET_SUMMARY = "The conversation was reset here. What came before does not apply."


class Kind(IntEnum):
    STATE = 0
    NOTE = 1
    """It becomes a system message, but its type is not `message`, so no report counts it."""
    MESSAGE = 2


@frozen
class Compaction:
    position: int
    summary: str
    first_kept: int


@define
class Outline:
    """Everything is by position on the active branch."""

    identities: Identities = field(factory=Identities)
    kinds: bytearray = field(factory=bytearray)
    dangling: dict[int, list[str]] = field(factory=dict)
    """The ids of the calls that never get a result, by the message that made them."""
    compaction: Compaction | None = None
    """The last one, which alone counts."""
    question: int | None = None
    """The user's last message, if no reply finishes after it."""
    edits: dict[int, list[int]] = field(factory=dict)
    """The edits of each message that has any. The last alone counts."""
    notes: Caveats = field(factory=Caveats)


def outline_of(transcript: Transcript) -> Steps[Outline]:
    outline = Outline()
    fingerprints = Fingerprints()
    open_calls = _OpenCalls()
    compaction = last_edit = None

    for position, entry in enumerate(transcript):
        said = said_in(entry)
        calls = calls_in(said)
        outline.identities.add(entry_id(transcript.id, entry, said), fingerprints.take(entry, said, calls))

        for note in notes_on(entry, said):
            outline.notes.add(transcript.line_of(position), note)

        if said is None:
            outline.kinds.append(Kind.STATE)
            compaction = position if _compacts(entry) else compaction
            last_edit = position if entry["type"] == EDIT else last_edit
        elif entry["type"] == "message":
            outline.kinds.append(Kind.MESSAGE)
            open_calls.note(position, said, calls)
            outline.question = _question(outline.question, position, said, calls)
        else:
            outline.kinds.append(Kind.NOTE)
        yield

    outline.dangling = open_calls.by_message()
    if compaction is not None:
        outline.compaction = yield from _compaction(transcript, compaction, outline.notes)
    if last_edit is not None:
        yield from _add_edits(outline, transcript, last_edit)
    return outline


def _add_edits(outline: Outline, transcript: Transcript, last: int) -> Steps[None]:
    outline.edits, strays = yield from edits_in(transcript, last)
    for position in strays:
        outline.notes.add(transcript.line_of(position), "edits no earlier message, and was ignored")

    for position, edits in outline.edits.items():
        # The model no longer reads the calls that this message made.
        outline.dangling.pop(position, None)
        if position == outline.question and omits(transcript[edits[-1]]):
            outline.question = None
        yield


class _OpenCalls:
    def __init__(self) -> None:
        self._callers: dict[str, list[int]] = {}

    def note(self, position: int, said: Record, calls: list[str]) -> None:
        for call in calls:
            self._callers.setdefault(call, []).append(position)

        answered = said.get("toolCallId") if said.get("role") == "toolResult" else None
        if isinstance(answered, str) and answered in self._callers:
            self._callers[answered].pop()
            if not self._callers[answered]:
                del self._callers[answered]

    def by_message(self) -> dict[int, list[str]]:
        calls = defaultdict(list)
        for call, callers in self._callers.items():
            for position in callers:
                calls[position].append(call)
        return dict(calls)


def _question(open_question: int | None, position: int, said: Record, calls: list[str]) -> int | None:
    match said["role"]:
        case "user":
            return position
        case "assistant" if not calls and said.get("stopReason") not in ("error", "aborted"):
            return None
    return open_question


def _compacts(entry: Record) -> bool:
    kind = entry["type"]
    return kind == "reset" or (kind == "compaction" and isinstance(entry.get("summary"), str))


def _compaction(transcript: Transcript, position: int, notes: Caveats) -> Steps[Compaction]:
    """The first entry that it keeps is named by id, or is the first of the copies in `retainedTail`."""
    entry = transcript[position]
    tail = entry["retainedTail"] if isinstance(entry.get("retainedTail"), list) else []
    messages = 0
    first_kept = position
    for earlier in reversed(range(position)):
        candidate = transcript[earlier]
        said = said_in(candidate)
        messages += said is not None
        if candidate["id"] == entry.get("firstKeptEntryId") or (
            0 < len(tail) <= messages and said and said == tail[0]
        ):
            first_kept = earlier
            break
        yield

    if tail and first_kept == position:
        notes.add(transcript.line_of(position), f"has a retainedTail that is not on the branch. {KEPT}")

    return Compaction(
        position, entry["summary"] if entry["type"] == "compaction" else RESET_SUMMARY, first_kept
    )
