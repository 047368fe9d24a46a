"""What becomes of the work that was in flight when an actor stopped."""

from turnkeep.actors import limits
from turnkeep.actors.session.copies import evolve
from turnkeep.actors.session.draft import Draft
from turnkeep.actors.session.entries import Noted
from turnkeep.actors.session.phrases import duration
from turnkeep.actors.session.reports import Admitted, Parked, Woke
from turnkeep.actors.session.rules import (
    calls,
    compaction,
    delivery,
    erasure,
    hooks,
    jobs,
    posts,
    queue,
    runs,
)
from turnkeep.actors.session.rules.calls import current_run
from turnkeep.actors.session.state import Admission, Run, Tries


def woke(draft: Draft, report: Woke) -> None:
    run = draft.run
    was_working = run is not None and (run.ticket != 0 or any(call.ticket for call in run.calls))
    resuming = was_working or draft.suspended or (run is not None and run.clock_started != 0)

    draft.suspended = False
    last_moved = _last_moved(run) if run else 0.0
    _interrupt(draft, counted=True, at=min(draft.updated, draft.now))
    if draft.run and was_working:
        _count_interruption(draft, draft.run, report)
    if draft.run and draft.run.suspensions >= limits.STOPS_DURING_CALLS:
        runs.end(
            draft, "failed", "the gateway keeps being stopped during its tool calls. One may be the cause."
        )
    _drop_old_turns(draft, last_moved)

    if draft.run and draft.run.interruptions >= limits.ALONE_AFTER_INTERRUPTIONS:
        draft.run = evolve(draft.run, admission=Admission())
    if resuming:
        _note_resumed(draft)


def suspend(draft: Draft) -> None:
    draft.suspended = True
    if draft.run and any(call.ticket for call in draft.run.calls):
        draft.run = evolve(draft.run, suspensions=draft.run.suspensions + 1)
    _interrupt(draft, counted=False, at=draft.now)


def park(draft: Draft, report: Parked) -> None:
    """Give up the turns and the summary. Replies, hooks and posts still go out."""
    draft.suspended = False
    cause = f"this session keeps failing ({report.cause}). The gateway's log has the details."
    draft.note("parked", f"The session was parked: {report.cause}")

    if draft.run:
        runs.end(draft, "failed", cause)
    queue.drop(draft, draft.queue, "failed", cause)
    compaction.cancel(draft, "failed", cause)
    _interrupt(draft, counted=True, at=draft.now)


def admitted(draft: Draft, report: Admitted) -> None:
    if draft.run and draft.run.admission == Admission(report.ticket):
        draft.run = evolve(draft.run, admission=Admission(report.ticket, granted=True))


def _interrupt(draft: Draft, *, counted: bool, at: float) -> None:
    """Take every ticket back."""
    compaction.interrupt(draft, counted=counted)
    if draft.run:
        calls.interrupt(draft)
        runs.stop_clock(draft, at)
        run = current_run(draft)
        tries = run.tries or (Tries() if run.ticket else None)
        draft.run = evolve(run, ticket=0, tries=tries, admission=None)

    delivery.interrupt(draft)
    posts.interrupt(draft)
    jobs.interrupt(draft)
    erasure.interrupt(draft)
    hooks.interrupt(draft, counted=counted)


def _count_interruption(draft: Draft, run: Run, report: Woke) -> None:
    run = draft.run = evolve(run, interruptions=run.interruptions + 1, faults=run.faults + report.after_fault)
    if run.faults > 1:
        runs.end(draft, "failed", "the runtime failed twice while working on it. Its log has the details.")
    elif run.interruptions >= draft.settings.max_attempts:
        runs.end(draft, "failed", f"it was interrupted {run.interruptions} times, so it is not tried again.")


def _last_moved(run: Run) -> float:
    """The time for which a call may wait for its approval does not age a run."""
    of_calls = [max(call.since, call.approval_expires) for call in run.calls]
    return max(run.turns[-1].at, run.since, *of_calls)


def _drop_old_turns(draft: Draft, last_moved: float) -> None:
    age = draft.settings.max_turn_age
    stale = f"it is more than {duration(age)} old, so it was not resumed."
    cause = f"{stale} Send it again if it still matters."

    if draft.run and draft.now - last_moved > age:
        runs.end(draft, "failed", stale if draft.run.steps else cause)
    if not draft.run:
        queue.drop(draft, [turn for turn in draft.queue if draft.now - turn.at > age], "failed", cause)


def _note_resumed(draft: Draft) -> None:
    if run := draft.run:
        for turn in run.turns:
            text = f'Resuming turn {turn.id} (attempt {run.interruptions + 1}): "{turn.preview}"'
            draft.append(Noted("resumed", text, turn.id, run.id, run.since))

    for turn in draft.queue:
        draft.append(Noted("resumed", f'Resuming turn {turn.id} (waiting): "{turn.preview}"', turn.id))
