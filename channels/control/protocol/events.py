"""The events that the server sends."""

from typing import Literal, get_args

from attrs import field, frozen

from turnkeep.actors.contracts.messages import Status
from turnkeep.channels.control.protocol import records


@frozen(kw_only=True)
class Challenge:
    """The server's first frame."""

    event = "connect.challenge"
    nonce: str
    ts: int
    """Unix milliseconds."""


@frozen(kw_only=True)
class Chat:
    """Streamed text, then one `final`, `aborted` or `error` for each turn, also if turns share a reply."""

    event = "chat"
    key: str
    turn_id: str
    state: Literal["delta", "final", "aborted", "error"]
    delta_text: str | None = None
    replace: bool = False
    """This text takes the place of what was streamed for the message so far."""
    message: records.Message | None = None
    """The reply or the notice."""
    status: Status | None = None
    error_message: str | None = None
    """The notice's text."""
    seq: int = field(default=0, eq=False)
    """Counts the subscription's `chat` events from 1, and starts again after each reply or notice."""


@frozen(kw_only=True)
class SessionMessage:
    """A message that is not hidden. Only `sessions.messages.subscribe` leads to these."""

    event = "session.message"
    key: str
    message: records.Message
    message_seq: int


@frozen(kw_only=True)
class SessionEntry:
    """A durable entry of a session's log. If it settles turns, their `chat` events come next."""

    event = "session"
    key: str
    cursor: int
    entry: records.Entry


@frozen(kw_only=True)
class ToolOutput:
    """Output of a running tool call or job. It is not replayed: `jobs.output` has it."""

    event = "tool.output"
    key: str
    id: str
    text: str
    turn_id: str = ""
    """Left out for a job."""


@frozen(kw_only=True)
class SessionsChanged:
    """The latest rows of the sessions that have changed, at most ten times a second."""

    event = "sessions.changed"
    sessions: list[records.SessionRow]


@frozen(kw_only=True)
class ImportProgress:
    """How far this connection's `sessions.import` has come."""

    event = "import.progress"
    key: str
    stage: Literal["reading", "writing"]
    done: int
    """Lines that were read, or entries that are stored."""
    total: int | None


@frozen(kw_only=True)
class Tick:
    """A sign of life, for clients that cannot see pings."""

    event = "tick"
    ts: int
    """Unix milliseconds."""


@frozen(kw_only=True)
class Shutdown:
    """The gateway is about to close the connection."""

    event = "shutdown"
    reason: str


Event = (
    Challenge
    | Chat
    | SessionMessage
    | SessionEntry
    | ToolOutput
    | SessionsChanged
    | ImportProgress
    | Tick
    | Shutdown
)

EVENTS: dict[str, type[Event]] = {event_class.event: event_class for event_class in get_args(Event)}
