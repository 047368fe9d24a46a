"""A session's snapshot: all that it needs to carry on, and nothing that grows with its history.

A record with a `ticket` other than 0 is work in flight. Tickets only rise, and each attempt gets a new one,
so the answer of an attempt that was given up matches nothing.

Defaults are left out of the stored form. Changing one changes the store's format.

The records that every step copies have no slots, so that a copy is one of their dict.
"""

import math
from typing import Literal

from attrs import define, frozen

from turnkeep.actors.channel import Route
from turnkeep.actors.hooks import HookName, ResetReason
from turnkeep.actors.session.entries import Compacted, JobKind, Origin, Trimmed
from turnkeep.actors.session.requests import Approval, Missed, Request
from turnkeep.actors.settings import QueueMode

Source = Literal["user", "job", "schedule"]


@frozen
class OpenTurn:
    id: str
    at: float
    preview: str
    source: Source = "user"
    mode: QueueMode = "followup"
    sender: str = ""
    route: Route | None = None
    held_until: float = 0.0
    seq: int = 0
    """The `Queued` entry that holds its message."""


@frozen(slots=False)
class Call:
    """A tool call that has no result yet."""

    id: str
    provider_id: str
    tool: str
    arguments: str
    repeatable: bool = False
    ticket: int = 0
    since: float = 0.0
    approval_expires: float = 0.0
    """Set while it waits for approval."""
    output: str = ""
    """The end of what it has emitted."""


@frozen
class Tries:
    """What has gone wrong with the present step's model call."""

    model: int = 0
    failures: int = 0
    empty: int = 0
    overflows: int = 0
    retry_at: float = 0.0
    edits: tuple[Compacted | Trimmed, ...] = ()
    """A compaction after an overflow. It enters the log only if the model then answers."""
    view_from: int = 0


@frozen
class Admission:
    """A place in the line of runs that resume one at a time."""

    ticket: int = 0
    granted: bool = False


@frozen(slots=False)
class Run:
    id: str
    turns: tuple[OpenTurn, ...]
    first_seq: int
    ticket: int = 0
    """Of the model call."""
    since: float = 0.0
    calls: tuple[Call, ...] = ()
    tries: Tries | None = None
    steps: int = 0
    tokens: int = 0
    spent: float = 0.0
    """Seconds used before the clock last started."""
    clock_started: float = 0.0
    """0 while the deadline is paused."""
    interruptions: int = 0
    suspensions: int = 0
    """Orderly stops of the gateway that cut a tool call."""
    faults: int = 0
    admission: Admission | None = None
    files: tuple[int, ...] = ()
    """Tool results with files that go out with the reply."""
    words: tuple[int, ...] = ()
    """Messages in which the model wrote for the user, beside its tool calls."""
    side_effects: tuple[str, ...] = ()
    """The tools that have run, and are not safe to run again."""
    failures: tuple[tuple[str, int], ...] = ()
    """Since the last call that worked: a digest of each call that failed, and its step."""
    stuck: str = ""
    """Why the model is not to be asked again."""

    def deadline(self, timeout: float) -> float:
        """Infinite while the clock is stopped."""
        return self.clock_started + timeout - self.spent if self.clock_started else math.inf

    @property
    def may_be_silent(self) -> bool:
        return all(turn.source != "user" for turn in self.turns)

    @property
    def holds_words(self) -> bool:
        """A run that no user started sends nothing until it ends, because it may yet choose silence."""
        return self.turns[0].source != "user"


@frozen
class Job:
    id: str
    kind: JobKind
    task: str
    origin: Origin
    started: float
    deadline: float
    ticket: int = 0
    output: str = ""
    child: str = ""
    approvals: tuple[Approval, ...] = ()
    """What a subagent waits for."""


@frozen
class Parent:
    """Whom a subagent works for."""

    key: str
    job: str
    depth: int
    waiting: bool = True
    answer_seq: int = 0
    relayed: tuple[str, ...] = ()


@frozen
class Delivery:
    seq: int
    route: Route
    at: float
    files: tuple[int, ...] = ()
    ticket: int = 0
    failures: int = 0
    retry_at: float = 0.0
    resend: bool = False
    progress: str = ""
    problem: str = ""
    with_earlier: bool = False
    """The message's `earlier` words have not been sent, and go with it."""


@frozen
class Undeliverable:
    seq: int
    route: Route
    at: float
    reason: str


@frozen
class Post:
    """A request on its way to another session."""

    to: str
    id: str
    request: Request
    ticket: int = 0


@frozen
class PendingHook:
    id: str
    event: HookName
    name: str
    generation: int
    first_seq: int
    last_seq: int
    reason: ResetReason | None = None
    turn: str = ""
    ticket: int = 0
    attempts: int = 0
    retry_at: float = 0.0


@frozen
class Summary:
    """A compaction, or the summary that a rotation carries over."""

    cause: Literal["ahead", "overflow", "asked", "rotation"]
    first_seq: int = 0
    last_seq: int = 0
    squeeze: int = 0
    """How often to halve the target size."""
    turns: tuple[OpenTurn, ...] = ()
    """The `/compact` commands that wait for it."""
    ticket: int = 0
    attempts: int = 0


@frozen
class Schedule:
    id: str
    message: str
    next_at: float
    every: float | None = None
    cron: str | None = None
    timezone: str | None = None
    missed: Missed = "once"


@frozen
class Erasure:
    """How much of the past a delete or the retention rule has claimed."""

    generation: int = 0
    through: int = 0
    ended: float = 0.0
    done_through: int = 0
    forget_at: float = 0.0
    ticket: int = 0


@define(slots=False)
class Fields:
    """The fields that `State` freezes, and that a rule changes on a `Draft`."""

    seq: int = 0
    tickets: int = 0
    updated: float = 0.0
    """Never goes back, even if the clock does, because marks are forgotten in this order."""
    alarm: float = 0.0
    """When the next timer is due, or 0."""
    suspended: bool = False
    """The gateway is stopping: start nothing."""

    generation: int = 1
    first_seq: int = 1
    view_from: int = 1
    """The model's view can be rebuilt from the entries from here on."""
    overlapped_run: int = 0
    """Where the first run starts that an import has landed in. The view has it after what was imported."""
    first_turn_at: float = 0.0
    active_at: float = 0.0
    undoable: tuple[int, ...] = ()
    """Where the latest runs start."""

    run: Run | None = None
    queue: tuple[OpenTurn, ...] = ()
    queue_mode: QueueMode | None = None
    allowed_tools: tuple[str, ...] = ()
    summary: Summary | None = None

    jobs: tuple[Job, ...] = ()
    schedules: tuple[Schedule, ...] = ()
    hooks: tuple[PendingHook, ...] = ()
    parent: Parent | None = None
    children: int = 0
    """How many subagents there have been. Each has its number in its key."""
    children_claimed: int = 0
    """How many of them a delete or the retention rule has claimed."""
    children_deleted: int = 0

    route: Route | None = None
    outbox: tuple[Delivery, ...] = ()
    undeliverable: tuple[Undeliverable, ...] = ()
    posts: tuple[Post, ...] = ()

    value: str = "null"
    """The session's JSON state."""
    notes: tuple[tuple[str, str], ...] = ()
    checkpoint: str = ""

    oldest_ended: float = 0.0
    """When the oldest closed generation that is still kept ended."""
    erasure: Erasure | None = None
    deleted: bool = False

    def open_turns(self) -> tuple[OpenTurn, ...]:
        running = self.run.turns if self.run else ()
        return running + self.queue + (self.summary.turns if self.summary else ())

    def is_open(self, turn_id: str) -> bool:
        return any(turn.id == turn_id for turn in self.open_turns())

    def approvals(self, key: str) -> tuple[Approval, ...]:
        """What this session and its subagents wait for."""
        own = [
            Approval(call.id, key, call.tool, call.arguments, call.approval_expires)
            for call in (self.run.calls if self.run else ())
            if call.approval_expires
        ]
        return (*own, *(approval for job in self.jobs for approval in job.approvals))


@frozen(slots=False)
class State(Fields):
    pass
