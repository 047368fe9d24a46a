"""What a report says of entries that are whole, but that the model cannot read as their writer meant."""

from collections.abc import Iterator

from turnkeep.actors.transcripts.edits import EDIT, is_well_formed
from turnkeep.actors.transcripts.inbound import block_of, time_of
from turnkeep.storage.transcripts.records import Record

MOST_CAVEATS = 100
NAME_CHARACTERS = 40

STATE_TYPES = ("custom", "label", "model_change", "reset", "session_info", "thinking_level_change", "usage")
ROLES = ("user", "assistant", "toolResult", "bashExecution", "custom", "branchSummary", "compactionSummary")

KEPT = "It is kept for export, and the model does not read it"


class Caveats:
    def __init__(self) -> None:
        self._lines: dict[str, tuple[int, int]] = {}
        """For each caveat, its first line and how many have it."""

    def add(self, line: int, caveat: str) -> None:
        if caveat not in self._lines and len(self._lines) >= MOST_CAVEATS:
            caveat = "has something else that could not be used"
        first, count = self._lines.get(caveat, (line, 0))
        self._lines[caveat] = (first, count + 1)

    def sentences(self) -> list[str]:
        return [
            f"Line {line}{f' (and {count - 1:,} more)' if count > 1 else ''} {caveat}."
            for caveat, (line, count) in sorted(self._lines.items(), key=lambda item: item[1])
        ]


def caveats_of(entry: Record, said: Record | None) -> Iterator[str]:
    """Each is the end of a sentence that starts "Line N"."""
    kind = entry["type"]
    if any(each.get("timestamp") is not None and not time_of(each) for each in (entry, said or entry)):
        yield "has a time stamp that is neither ISO 8601 nor a Unix time, and was ignored"

    if kind == EDIT:
        if not is_well_formed(entry):
            yield "is an edit whose replacement is neither content nor null, and was ignored"
        elif entry["replacement"]:
            yield from _on_content(entry["replacement"]["content"])
    elif kind == "compaction":
        if not isinstance(entry.get("summary"), str):
            yield "is a compaction with no summary, and was ignored"
    elif said is None:
        if kind not in STATE_TYPES:
            yield f"has the unknown type {_name(kind)}. {KEPT}"
    elif kind == "message" and said["role"] == "system":
        yield "holds pi's system prompt or tools. The model reads this agent's own instead"
    elif kind == "message" and said["role"] not in ROLES:
        yield f"has the unknown role {_name(said['role'])}. {KEPT}"
    else:
        yield from _on_content(said.get("content"))


def _on_content(content: object) -> Iterator[str]:
    if isinstance(content, list):
        unread = [
            _name(raw.get("type") if isinstance(raw, dict) else None)
            for raw in content
            if not isinstance(raw, dict) or block_of(dict(raw)) is None
        ]
        for name in dict.fromkeys(unread):
            yield f"has a block of type {name} that is unknown or incomplete. {KEPT}"
    elif not isinstance(content, str | None):
        yield f"has content that is neither text nor a list of blocks. {KEPT}"


def _name(value: object) -> str:
    return repr(str(value)[:NAME_CHARACTERS])
