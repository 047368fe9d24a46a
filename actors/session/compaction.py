"""When to summarise. The summary is made beside the run, and appended like anything else."""

from typing import ClassVar, Literal

from attrs import define, evolve, frozen

from turnkeep.actors.contracts.entries import Compacted, Trimmed
from turnkeep.actors.contracts.messages import Status
from turnkeep.actors.kernel.behaviour import AtStop
from turnkeep.actors.session.draft import Draft
from turnkeep.actors.session.subject import Interruption, Subject
from turnkeep.actors.session.turns import OpenTurn, TurnsState, answer_command, give_notice

# Only the first attempt uses the model and the hooks. The others make a digest, which needs neither.
ATTEMPTS = 3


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

    at_stop: ClassVar[AtStop] = "repeat"


@frozen
class Trial:
    """A compaction after an overflow. It enters the log only if the model then answers."""

    edits: tuple[Compacted | Trimmed, ...] = ()
    view_from: int = 0


@define(slots=False, kw_only=True, init=False, eq=False, repr=False)
class CompactionState(TurnsState):
    summary: Summary | None = None
    trial: Trial | None = None
    view_from: int = 1
    """The model's view can be rebuilt from the entries from here on."""
    undoable: tuple[int, ...] = ()
    """Where the latest runs in that view start."""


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


def holds_up_runs(draft: Draft[CompactionState]) -> bool:
    return draft.state.summary is not None and draft.state.summary.cause != "ahead"


def after_reply(draft: Draft[CompactionState], *, crowded: bool) -> None:
    """The model has answered, so a compaction that was on trial did help."""
    trial, draft.state.trial = draft.state.trial, None
    if trial and trial.edits:
        _commit(draft, trial.edits, trial.view_from)
    elif crowded and draft.settings.compaction and draft.state.summary is None:
        draft.state.summary = Summary("ahead")


def after_overflow(draft: Draft[CompactionState], overflows: int) -> None:
    """Make the run wait for a compaction: the one under way, or a new one that aims lower each time."""
    draft.state.trial = draft.state.trial or Trial()
    if draft.state.summary is None:
        draft.state.summary = Summary("overflow", squeeze=overflows - 1)
    elif draft.state.summary.cause == "ahead":
        draft.state.summary = evolve(draft.state.summary, cause="overflow")


def ask(draft: Draft[CompactionState], turn: OpenTurn) -> None:
    if holds_up_runs(draft):
        answer_command(draft, [turn], "A summary is already being made.")
    else:
        draft.state.summary = Summary("asked", turns=(turn,))


def start(draft: Draft[CompactionState]) -> None:
    summary = draft.state.summary
    if summary and not summary.ticket:
        draft.state.summary = evolve(summary, ticket=draft.new_ticket(), attempts=summary.attempts + 1)


def summarised(draft: Draft[CompactionState], report: Summarised) -> None:
    summary = draft.state.summary
    if summary is None or summary.ticket != report.ticket:
        return

    draft.state.summary = None
    if report.carried:
        draft.say("system", report.carried, label="summary")
    if summary.cause != "overflow":
        _commit(draft, report.entries, report.view_from)
    elif trial := draft.state.trial:
        draft.state.trial = Trial(trial.edits + report.entries, report.view_from or trial.view_from)

    if summary.turns and report.entries:
        sizes = f"about {report.tokens_before:,} to {report.tokens_after:,} tokens"
        answer_command(draft, summary.turns, f"Compacted the context from {sizes}.")
    elif summary.turns:
        answer_command(draft, summary.turns, "There is too little to compact.")


def _commit(draft: Draft[CompactionState], edits: tuple[Compacted | Trimmed, ...], view_from: int) -> None:
    if edits:
        drop_trial(draft)
    for edit in edits:
        draft.append(edit)
    if view_from:
        move_view(draft, view_from)


def drop_trial(draft: Draft[CompactionState]) -> None:
    """Another summary has entered the log, so the one on trial no longer fits the view."""
    draft.state.trial = draft.state.trial and Trial()


def move_view(draft: Draft[CompactionState], view_from: int) -> None:
    draft.state.view_from = max(draft.state.view_from, view_from)
    draft.state.undoable = tuple(seq for seq in draft.state.undoable if seq >= view_from)


def failed(draft: Draft[CompactionState], report: SummaryFailed) -> None:
    if draft.state.summary and draft.state.summary.ticket == report.ticket:
        interrupt(draft, Interruption(draft.now, counted=True))


def interrupt(draft: Draft[CompactionState], interruption: Interruption) -> None:
    summary = draft.state.summary
    if summary is None or not summary.ticket:
        return

    if not interruption.counted:
        draft.state.summary = evolve(summary, ticket=0, attempts=summary.attempts - 1)
    elif summary.attempts < ATTEMPTS:
        draft.state.summary = evolve(summary, ticket=0)
    else:
        cancel(draft, "failed", "the summary could not be made. The gateway's log says why.")


def cancel(draft: Draft[CompactionState], status: Status, cause: str) -> None:
    summary, draft.state.summary = draft.state.summary, None
    if summary and summary.turns:
        give_notice(draft, summary.turns, status, cause, hidden=True)


SUBJECT = Subject(
    needs=("summary",),
    rules={Summarised: summarised, SummaryFailed: failed},
    start=start,
    effects=lambda state: [state.summary],
    interrupt=interrupt,
)
