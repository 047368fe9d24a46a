"""Which rule answers which request, and what makes asking twice the same as asking once."""

from typing import assert_never

from turnkeep.actors.refusal import Refused
from turnkeep.actors.session import requests
from turnkeep.actors.session.codec import dumps
from turnkeep.actors.session.draft import Draft
from turnkeep.actors.session.marks import request_mark
from turnkeep.actors.session.reports import ToolFinished
from turnkeep.actors.session.requests import Answer, Asked, Request
from turnkeep.actors.session.rules import (
    accepting,
    approvals,
    calls,
    editing,
    jobs,
    resets,
    schedules,
    stopping,
    subagents,
)

# Whatever brings content makes a deleted session exist again.
REVIVING = (
    requests.Inject,
    requests.SetState,
    requests.AddSchedule,
    requests.Append,
    requests.Assign,
)


def answer(draft: Draft, asked: Asked) -> Answer:
    request = asked.request
    if isinstance(request, requests.Send):
        result = accepting.accept(draft, asked.id, request, fresh=asked.fresh)
        if not result["duplicate"]:
            draft.deleted = False
        return result

    mark = request_mark(type(request).__name__, asked.id)
    earlier: Answer | None = None if asked.fresh else draft.recall(mark)
    if earlier is not None:
        return earlier

    result = _carry_out(draft, request)
    if isinstance(request, REVIVING):
        draft.deleted = False

    # Stopping a session that has never existed should not create it.
    if draft.updated or not isinstance(request, requests.Abort | requests.Dismiss):
        draft.remember(mark, result)
    return result


def finish_call(draft: Draft, report: ToolFinished) -> None:
    """Store a call's result. The session's own tools return a request, whose answer is the result."""
    call = calls.find(draft, report.ticket)
    if call is None:
        return

    if report.request is None:
        calls.finish(draft, call, report.content, error=report.error)
        return

    try:
        calls.finish(draft, call, dumps(_carry_out(draft, report.request)), error=False)
    except Refused as refusal:
        calls.finish(draft, call, str(refusal), error=True)


def _carry_out(draft: Draft, request: Request) -> Answer:
    """A rule refuses before it changes anything, because a tool's or a command's draft is kept."""
    match request:
        case requests.Send():
            raise AssertionError("a message is accepted under its own id")
        case requests.Abort():
            return stopping.abort(draft, request)
        case requests.Reset():
            return resets.reset(draft, request.reason)
        case requests.Resolve():
            return approvals.resolve(draft, request)
        case requests.Inject():
            return editing.inject(draft, request)
        case requests.SetState():
            return editing.set_state(draft, request)
        case requests.SetNote():
            return editing.set_note(draft, request)
        case requests.Append():
            return editing.append(draft, request)
        case requests.StartCommand():
            return jobs.start_command(draft, request)
        case requests.KillJob():
            return jobs.kill(draft, request)
        case requests.AddSchedule():
            return schedules.add(draft, request)
        case requests.RemoveSchedule():
            return schedules.remove(draft, request)
        case requests.Spawn():
            return subagents.spawn(draft, request)
        case requests.Assign():
            return subagents.take_task(draft, request)
        case requests.Dismiss():
            return subagents.dismiss(draft)
        case requests.RelayApprovals():
            return subagents.take_approvals(draft, request)
        case requests.ReturnAnswer():
            return subagents.take_answer(draft, request)
        case _:
            assert_never(request)
