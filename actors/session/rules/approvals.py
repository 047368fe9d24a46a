"""Approvals. One that is pending is only a field of a call: it holds no task, and survives anything."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from turnkeep.actors.refusal import Refused
from turnkeep.actors.session.copies import evolve
from turnkeep.actors.session.draft import Draft, without
from turnkeep.actors.session.phrases import duration, preview, visible
from turnkeep.actors.session.requests import Answer, Approval, Resolve
from turnkeep.actors.session.rules import calls, delivery, posts
from turnkeep.actors.session.state import Call


class _HasId(Protocol):
    @property
    def id(self) -> str: ...


Identified = TypeVar("Identified", bound=_HasId)


def pick(records: Sequence[Identified], typed: str, what: str) -> Identified:
    """The one record whose id starts with what was typed."""
    matches = [record for record in records if record.id.startswith(typed)]
    if len(matches) > 1:
        ids = ", ".join(record.id for record in matches)
        raise Refused(f"There is more than one {what}. Name one of: {ids}.")
    if not matches:
        raise Refused(f"There is no {what} {preview(typed)}".rstrip() + ".", "not_found")
    return matches[0]


def announce(draft: Draft, approval: Approval) -> None:
    own = approval.session_key == draft.facts.key
    text = (
        f"{'The agent' if own else 'A subagent'} asks to use {approval.tool} with:\n"
        f"```json\n{visible(approval.arguments)}\n```\n"
        f"Answer within {duration(approval.expires - draft.now)}: "
        f"/approve {approval.id} or /deny {approval.id}"
    )
    turns = draft.run.turns if own and draft.run else ()
    message = draft.say(
        "system",
        text,
        label="approval",
        hidden=True,
        call_id=approval.id,
        tool=approval.tool,
        turn=turns[0].id if turns else "",
    )
    delivery.send(draft, message, [turn.route for turn in turns] or [draft.route])


def resolve(draft: Draft, request: Resolve) -> Answer:
    pending = [approval for approval in draft.approvals(draft.facts.key) if approval.expires > draft.now]
    approval = pick(pending, request.id, "pending approval")

    for job in draft.jobs:
        if approval in job.approvals:
            posts.send(draft, job.child, evolve(request, id=approval.id))
            withdraw(draft, approval)

    for call in draft.run.calls if draft.run else ():
        if call.id == approval.id:
            _decide(draft, call, request)

    return {"id": approval.id, "tool": approval.tool, "decision": request.decision}


def withdraw(draft: Draft, approval: Approval) -> None:
    """Stop offering a subagent's approval."""
    draft.jobs = tuple(evolve(job, approvals=without(job.approvals, approval)) for job in draft.jobs)


def _decide(draft: Draft, call: Call, request: Resolve) -> None:
    by = f" by {request.by}" if request.by else ""
    draft.note("approval", f"{call.tool} ({call.id}): {request.decision}{by}", started=call.since)

    if request.decision == "deny":
        calls.finish(draft, call, "The user denied this call. It was not run.", error=True)
        return

    calls.change(draft, call, evolve(call, approval_expires=0.0, since=draft.now))
    if request.decision == "allow-always" and call.tool not in draft.allowed_tools:
        draft.allowed_tools += (call.tool,)


def expire(draft: Draft) -> None:
    for call in calls.current_run(draft).calls:
        if 0 < call.approval_expires <= draft.now:
            draft.note("approval", f"{call.tool} ({call.id}): expired", started=call.since)
            calls.finish(draft, call, "The approval for this call expired. It was not run.", error=True)
