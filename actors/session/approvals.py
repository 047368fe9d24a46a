"""Approvals. One that is pending is only a field of a call: it holds no task, and survives anything."""

from typing import TypedDict

from attrs import define, evolve, frozen

from turnkeep.actors.contracts.approvals import Approval, Decision
from turnkeep.actors.contracts.text import duration, visible
from turnkeep.actors.kernel.behaviour import Request
from turnkeep.actors.session import outbox, peer_requests, tool_calls
from turnkeep.actors.session.draft import Draft, pick, shifted, without
from turnkeep.actors.session.jobs import JobsState
from turnkeep.actors.session.subject import Subject
from turnkeep.actors.session.tool_calls import Call


@define(slots=False, kw_only=True)
class ApprovalsState(JobsState):
    allowed_tools: tuple[str, ...] = ()
    """Those that were answered with `allow-always`."""


class Resolved(TypedDict):
    id: str
    tool: str
    decision: Decision


@frozen
class Resolve(Request[Resolved]):
    tag = "resolve"

    id: str
    decision: Decision
    by: str = ""


def pending(state: ApprovalsState, key: str) -> tuple[Approval, ...]:
    """What this session and its subagents wait for."""
    own = [
        Approval(call.id, key, call.tool, call.arguments, call.approval_expires)
        for call in state.calls
        if call.approval_expires
    ]
    return (*own, *(approval for job in state.jobs for approval in job.approvals))


def require(draft: Draft[ApprovalsState], call: Call) -> None:
    if call.tool not in draft.state.allowed_tools:
        expires = draft.now + draft.settings.approval_timeout
        tool_calls.change(draft, call, evolve(call, approval_expires=expires, since=draft.now))
        announce(draft, Approval(call.id, draft.key, call.tool, call.arguments, expires))


def announce(draft: Draft[ApprovalsState], approval: Approval) -> None:
    own = approval.session_key == draft.key
    text = (
        f"{'The agent' if own else 'A subagent'} asks to use {approval.tool} with:\n"
        f"```json\n{visible(approval.arguments)}\n```\n"
        f"Answer within {duration(approval.expires - draft.now)}: "
        f"/approve {approval.id} or /deny {approval.id}"
    )
    turns = draft.state.run.turns if own and draft.state.run else ()
    message = draft.say(
        "system",
        text,
        label="approval",
        hidden=True,
        call_id=approval.id,
        tool=approval.tool,
        turn=turns[0].id if turns else "",
    )
    outbox.send(draft, message, [turn.route for turn in turns] or [draft.state.route])


def resolve(draft: Draft[ApprovalsState], request: Resolve) -> Resolved:
    open_ones = [approval for approval in pending(draft.state, draft.key) if approval.expires > draft.now]
    approval = pick(open_ones, request.id, "pending approval")

    for job in draft.state.jobs:
        if approval in job.approvals:
            peer_requests.send(draft, job.child, evolve(request, id=approval.id))
            withdraw(draft, approval)

    for call in draft.state.calls:
        if call.id == approval.id:
            _decide(draft, call, request)

    return {"id": approval.id, "tool": approval.tool, "decision": request.decision}


def withdraw(draft: Draft[ApprovalsState], approval: Approval) -> None:
    """Stop offering a subagent's approval."""
    draft.state.jobs = tuple(
        evolve(job, approvals=without(job.approvals, approval)) for job in draft.state.jobs
    )


def _decide(draft: Draft[ApprovalsState], call: Call, request: Resolve) -> None:
    by = f" by {request.by}" if request.by else ""
    draft.note("approval", f"{call.tool} ({call.id}): {request.decision}{by}", started=call.since)

    if request.decision == "deny":
        tool_calls.finish(draft, call, "The user denied this call. It was not run.", error=True)
        return

    tool_calls.change(draft, call, evolve(call, approval_expires=0.0, since=draft.now))
    if request.decision == "allow-always" and call.tool not in draft.state.allowed_tools:
        draft.state.allowed_tools += (call.tool,)


def expire(draft: Draft[ApprovalsState]) -> None:
    for call in draft.state.calls:
        if 0 < call.approval_expires <= draft.now:
            draft.note("approval", f"{call.tool} ({call.id}): expired", started=call.since)
            tool_calls.finish(draft, call, "The approval for this call expired. It was not run.", error=True)


def shift(state: ApprovalsState, seconds: float) -> None:
    state.calls = shifted(state.calls, "approval_expires", seconds)
    state.jobs = tuple(
        evolve(job, approvals=shifted(job.approvals, "expires", seconds)) for job in state.jobs
    )


SUBJECT = Subject(
    rules={Resolve: resolve},
    fire=expire,
    shift=shift,
    timers=lambda draft: [call.approval_expires for call in draft.state.calls],
)
