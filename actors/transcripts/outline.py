"""What one pass over a transcript learns: the identity of each message, and what needs repair."""

from enum import IntEnum

from attrs import define, field, frozen

from turnkeep.actors.transcripts.alignment import Identities
from turnkeep.actors.transcripts.caveats import KEPT, Caveats, caveats_of
from turnkeep.actors.transcripts.edits import EDIT, edits_in, omits
from turnkeep.actors.transcripts.identity import Fingerprints, calls_in, entry_id
from turnkeep.actors.transcripts.inbound import said_in
from turnkeep.storage.transcripts.reader import Transcript
from turnkeep.storage.transcripts.records import Record
from turnkeep.storage.transcripts.tree import Steps

RESET_SUMMARY = "The conversation was reset here. What came before does not apply."


class Kind(IntEnum):
    STATE = 0
    SYSTEM = 1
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
    caveats: Caveats = field(factory=Caveats)


def outline_of(transcript: Transcript) -> Steps[Outline]:
    outline = Outline()
    fingerprints = Fingerprints()
    callers: dict[str, list[int]] = {}
    compaction = last_edit = None

    for position, entry in enumerate(transcript):
        said = said_in(entry)
        calls = calls_in(said)
        outline.identities.add(entry_id(transcript.id, entry, said), fingerprints.take(entry, said, calls))

        for caveat in caveats_of(entry, said):
            outline.caveats.add(transcript.line_of(position), caveat)

        if said is None:
            outline.kinds.append(Kind.STATE)
            compaction = position if _compacts(entry) else compaction
            last_edit = position if entry["type"] == EDIT else last_edit
        elif entry["type"] == "message":
            outline.kinds.append(Kind.MESSAGE)
            _track_calls(callers, position, said, calls)
            outline.question = _question(outline.question, position, said, calls)
        else:
            outline.kinds.append(Kind.SYSTEM)
        yield

    for call, positions in callers.items():
        for position in positions:
            outline.dangling.setdefault(position, []).append(call)
    if compaction is not None:
        outline.compaction = yield from _compaction(transcript, compaction, outline.caveats)
    if last_edit is not None:
        yield from _add_edits(outline, transcript, last_edit)
    return outline


def _add_edits(outline: Outline, transcript: Transcript, last: int) -> Steps[None]:
    outline.edits, strays = yield from edits_in(transcript, last)
    for position in strays:
        outline.caveats.add(transcript.line_of(position), "edits no earlier message, and was ignored")

    for position, edits in outline.edits.items():
        # The model no longer reads the calls that this message made.
        outline.dangling.pop(position, None)
        if position == outline.question and omits(transcript[edits[-1]]):
            outline.question = None
        yield


def _track_calls(callers: dict[str, list[int]], position: int, said: Record, calls: list[str]) -> None:
    """`callers` has, for each call that still lacks a result, the positions of the messages that made it."""
    for call in calls:
        callers.setdefault(call, []).append(position)

    answered = said.get("toolCallId") if said.get("role") == "toolResult" else None
    if isinstance(answered, str) and answered in callers:
        callers[answered].pop()
        if not callers[answered]:
            del callers[answered]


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


def _compaction(transcript: Transcript, position: int, caveats: Caveats) -> Steps[Compaction]:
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
        caveats.add(transcript.line_of(position), f"has a retainedTail that is not on the branch. {KEPT}")

    return Compaction(
        position, entry["summary"] if entry["type"] == "compaction" else RESET_SUMMARY, first_kept
    )
