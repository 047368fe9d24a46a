"""What should be running now. Recovery needs no code of its own, because this depends on the state alone."""

from turnkeep.actors.session.state import (
    Admission,
    Call,
    Delivery,
    Erasure,
    Job,
    PendingHook,
    Post,
    Run,
    State,
    Summary,
)
from turnkeep.actors.settings import Settings

Effect = Run | Call | Admission | Job | Delivery | Post | PendingHook | Summary | Erasure
"""The record is the effect's input. A `Run` stands for its model call."""

Outward = Call | Delivery
"""The effects whose outcome is unknown if they are cut short, so an orderly stop lets them finish."""


def wanted(state: State) -> dict[int, Effect]:
    run = state.run
    records: tuple[Effect | None, ...] = (
        state.summary,
        *((run, run.admission, *run.calls) if run else ()),
        *state.jobs,
        *state.posts,
        *state.outbox,
        *state.hooks,
        state.erasure,
    )
    return {record.ticket: record for record in records if record and record.ticket}


def overdue(state: State, settings: Settings, now: float) -> list[int]:
    """The tickets that the next commit will take back, whatever else it holds."""
    tickets = [job.ticket for job in state.jobs if job.deadline <= now]
    run = state.run
    if run and run.clock_started and run.deadline(settings.timeout) <= now:
        tickets += [run.ticket, *(call.ticket for call in run.calls)]
    return tickets


def wake_at(state: State) -> float | None:
    """When the session needs an actor, if this one stops."""
    return 0.0 if state.suspended or wanted(state) else state.alarm or None
