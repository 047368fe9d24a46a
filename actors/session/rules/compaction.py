"""When to summarise. The summary is made beside the run, and appended like anything else."""

from turnkeep.actors.conversation import Status
from turnkeep.actors.session.copies import evolve
from turnkeep.actors.session.draft import Draft
from turnkeep.actors.session.entries import Compacted, Trimmed
from turnkeep.actors.session.reports import Summarised, SummaryFailed
from turnkeep.actors.session.rules.settling import answer_command, give_notice
from turnkeep.actors.session.state import OpenTurn, Summary, Tries

# Only the first attempt uses the model and the hooks. The others make a digest, which needs neither.
ATTEMPTS = 3


def holds_up_runs(draft: Draft) -> bool:
    return draft.summary is not None and draft.summary.cause != "ahead"


def after_reply(draft: Draft, tries: Tries | None, *, crowded: bool) -> None:
    """The model has answered, so a compaction that was on trial did help."""
    if tries and tries.edits:
        _commit(draft, tries.edits, tries.view_from)
    elif crowded and draft.settings.compaction and draft.summary is None:
        draft.summary = Summary("ahead")


def after_overflow(draft: Draft, overflows: int) -> None:
    """Make the run wait for a compaction: the one under way, or a new one that aims lower each time."""
    if draft.summary is None:
        draft.summary = Summary("overflow", squeeze=overflows - 1)
    elif draft.summary.cause == "ahead":
        draft.summary = evolve(draft.summary, cause="overflow")


def ask(draft: Draft, turn: OpenTurn) -> None:
    if holds_up_runs(draft):
        answer_command(draft, [turn], "A summary is already being made.")
    else:
        draft.summary = Summary("asked", turns=(turn,))


def start(draft: Draft) -> None:
    summary = draft.summary
    if summary and not summary.ticket:
        draft.summary = evolve(summary, ticket=draft.new_ticket(), attempts=summary.attempts + 1)


def summarised(draft: Draft, report: Summarised) -> None:
    summary = draft.summary
    if summary is None or summary.ticket != report.ticket:
        return

    draft.summary = None
    if report.carried:
        draft.say("system", report.carried, label="summary")
    if summary.cause != "overflow":
        _commit(draft, report.entries, report.view_from)
    elif (run := draft.run) and run.tries and run.tries.overflows:
        edits, view_from = run.tries.edits + report.entries, report.view_from or run.tries.view_from
        draft.run = evolve(run, tries=evolve(run.tries, edits=edits, view_from=view_from))

    if summary.turns and report.entries:
        sizes = f"about {report.tokens_before:,} to {report.tokens_after:,} tokens"
        answer_command(draft, summary.turns, f"Compacted the context from {sizes}.")
    elif summary.turns:
        answer_command(draft, summary.turns, "There is too little to compact.")


def _commit(draft: Draft, edits: tuple[Compacted | Trimmed, ...], view_from: int) -> None:
    if edits:
        drop_trial(draft)
    for edit in edits:
        draft.append(edit)
    if view_from:
        move_view(draft, view_from)


def drop_trial(draft: Draft) -> None:
    """Another summary has entered the log, so the one on trial no longer fits the view."""
    if (run := draft.run) and run.tries:
        draft.run = evolve(run, tries=evolve(run.tries, edits=(), view_from=0))


def move_view(draft: Draft, view_from: int) -> None:
    draft.view_from = max(draft.view_from, view_from)
    draft.undoable = tuple(seq for seq in draft.undoable if seq >= view_from)


def failed(draft: Draft, report: SummaryFailed) -> None:
    if draft.summary and draft.summary.ticket == report.ticket:
        interrupt(draft, counted=True)


def interrupt(draft: Draft, *, counted: bool) -> None:
    summary = draft.summary
    if summary is None or not summary.ticket:
        return

    if not counted:
        draft.summary = evolve(summary, ticket=0, attempts=summary.attempts - 1)
    elif summary.attempts < ATTEMPTS:
        draft.summary = evolve(summary, ticket=0)
    else:
        cancel(draft, "failed", "the summary could not be made. The gateway's log says why.")


def cancel(draft: Draft, status: Status, cause: str) -> None:
    summary, draft.summary = draft.summary, None
    if summary and summary.turns:
        give_notice(draft, summary.turns, status, cause, hidden=True)
