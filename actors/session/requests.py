"""What can be asked of a session: by a caller, by one of its own tools, or by another session.

Requests are stored in inboxes and outboxes, so their names and fields are part of the store's format.
"""

from typing import Any, Literal

from attrs import frozen

from turnkeep.actors.channel import Route
from turnkeep.actors.conversation import Block, Message
from turnkeep.actors.hooks import ResetReason
from turnkeep.actors.session.entries import Edit, Foreign, JobStatus
from turnkeep.actors.settings import QueueMode

Answer = dict[str, Any]
Decision = Literal["allow-once", "allow-always", "deny"]
Missed = Literal["once", "skip"]
Appendable = Message | Edit | Foreign


@frozen
class Approval:
    """A tool call that waits for someone's leave."""

    id: str
    session_key: str
    """The session whose call it is: this one, or one of its subagents."""
    tool: str
    arguments: str
    """The exact JSON that the tool will get."""
    expires: float


@frozen
class Send:
    content: tuple[Block, ...]
    sender: str = ""
    quote: str = ""
    mode: QueueMode | None = None
    route: Route | None = None
    privileged: bool = True
    hold: float = 0.0


@frozen
class Inject:
    text: str
    label: str


@frozen
class Abort:
    turn: str | None = None


@frozen
class Reset:
    reason: ResetReason


@frozen
class SetState:
    value: str


@frozen
class SetNote:
    name: str
    value: str


@frozen
class Resolve:
    id: str
    decision: Decision
    by: str = ""


@frozen
class StartCommand:
    id: str
    command: str
    timeout: float | None = None


@frozen
class Spawn:
    id: str
    task: str
    timeout: float | None = None


@frozen
class KillJob:
    id: str


@frozen
class AddSchedule:
    message: str
    at: float | None = None
    every: float | None = None
    cron: str | None = None
    timezone: str | None = None
    missed: Missed = "once"


@frozen
class RemoveSchedule:
    id: str


@frozen
class Append:
    """Entries from elsewhere, with the checkpoint of their source."""

    entries: tuple[Appendable, ...]
    checkpoint: str
    previous: str
    """The checkpoint that the sender last saw."""
    generation: int


@frozen
class Assign:
    """From a parent to its new subagent."""

    parent: str
    job: str
    task: str
    depth: int
    sender: str = ""


@frozen
class Dismiss:
    """From a parent to a subagent whose answer it no longer wants."""


@frozen
class RelayApprovals:
    """From a subagent to its parent: all that it now waits for."""

    job: str
    approvals: tuple[Approval, ...]


@frozen
class ReturnAnswer:
    """From a subagent to its parent."""

    job: str
    status: JobStatus
    text: str


Request = (
    Send
    | Inject
    | Abort
    | Reset
    | SetState
    | SetNote
    | Resolve
    | StartCommand
    | Spawn
    | KillJob
    | AddSchedule
    | RemoveSchedule
    | Append
    | Assign
    | Dismiss
    | RelayApprovals
    | ReturnAnswer
)


@frozen
class Asked:
    """A request under its idempotency key. For `Send`, that is the turn's id."""

    id: str
    request: Request
    fresh: bool = False
    """The id was just made up and has been sent nowhere, so the store need not be searched for it."""
