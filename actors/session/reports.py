"""What a session hears from its own effects and from its supervisor. Reports are never stored."""

from typing import Literal

from attrs import frozen

from turnkeep.actors.conversation import Block
from turnkeep.actors.models.contract import Failure, ModelReply
from turnkeep.actors.session.entries import Compacted, JobStatus, Trimmed
from turnkeep.actors.session.requests import Asked, Request
from turnkeep.actors.session.state import Call


@frozen
class Woke:
    """An actor has loaded the state. Whatever the state has in flight was cut short."""

    after_fault: bool = False


@frozen
class Parked:
    """The actor keeps failing. Give up whatever might be the cause."""

    cause: str


@frozen
class Pause:
    """Let what is in flight finish, and start nothing."""


@frozen
class Suspend:
    """Leave the rest for the next owner, at no cost in attempts."""


@frozen
class Tick:
    """The alarm is due."""


@frozen
class Vetted:
    """A call from the model, after the policy and the hooks have seen it."""

    call: Call
    ask: bool = False
    refusal: str = ""


@frozen
class ModelReplied:
    ticket: int
    model: str
    reply: ModelReply
    calls: tuple[Vetted, ...]
    crowded: bool = False
    """The context is near enough to the window to compact it."""


@frozen
class ModelFailed:
    ticket: int
    kind: Failure | Literal["fault"]
    text: str
    retry_after: float | None = None
    model: int | None = None
    """Which of the agent's models was called, if one was."""
    rests: bool = False
    """It has failed so often that its fallback is to serve at once."""
    objected_to: tuple[int, ...] = ()
    """Messages without which the model does answer."""


@frozen
class ToolFinished:
    ticket: int
    content: tuple[Block, ...] = ()
    error: bool = False
    request: Request | None = None
    """From one of the session's own tools: carried out in the commit that stores the result."""


@frozen
class Emitted:
    """The end of a call's or a job's output so far."""

    ticket: int
    output: str


@frozen
class Admitted:
    ticket: int


@frozen
class CommandEnded:
    ticket: int
    status: JobStatus
    text: str


@frozen
class PartDelivered:
    ticket: int
    progress: str


@frozen
class DeliveryEnded:
    ticket: int
    outcome: Literal["sent", "delayed", "unknown", "refused"]
    problem: str = ""
    retry_after: float | None = None


@frozen
class Posted:
    ticket: int
    refusal: str = ""


@frozen
class HookEnded:
    ticket: int
    problem: str = ""


@frozen
class Summarised:
    ticket: int
    entries: tuple[Compacted | Trimmed, ...] = ()
    tokens_before: int = 0
    tokens_after: int = 0
    view_from: int = 0
    """The earliest entry that the view still holds, if a summary has replaced any."""
    carried: str = ""


@frozen
class SummaryFailed:
    ticket: int


@frozen
class Erase:
    """Erase the next slice of what a delete or the retention rule has claimed."""

    ticket: int


Report = (
    Woke
    | Parked
    | Pause
    | Suspend
    | Tick
    | ModelReplied
    | ModelFailed
    | ToolFinished
    | Emitted
    | Admitted
    | CommandEnded
    | PartDelivered
    | DeliveryEnded
    | Posted
    | HookEnded
    | Summarised
    | SummaryFailed
    | Erase
)

Mail = Asked | Report
