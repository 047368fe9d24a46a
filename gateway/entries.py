"""The rows of a session's log, which a watcher yields. `turnkeep.Message` is one too."""

from turnkeep.actors.contracts.approvals import ApprovalRequest
from turnkeep.actors.contracts.entries import (
    Compacted,
    Foreign,
    JobEnded,
    Noted,
    Opened,
    Origin,
    Queued,
    Trimmed,
    Undone,
    Withheld,
)
from turnkeep.actors.contracts.messages import Entry

__all__ = [
    "ApprovalRequest",
    "Compacted",
    "Entry",
    "Foreign",
    "JobEnded",
    "Noted",
    "Opened",
    "Origin",
    "Queued",
    "Trimmed",
    "Undone",
    "Withheld",
]
