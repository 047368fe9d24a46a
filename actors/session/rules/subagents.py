"""Subagents: child sessions that are jobs of their parent. The two sides share no commit, only posts."""

from turnkeep.actors import limits
from turnkeep.actors.context.excerpts import cut
from turnkeep.actors.conversation import Message, Status, Text
from turnkeep.actors.refusal import Refused
from turnkeep.actors.session.copies import evolve
from turnkeep.actors.session.draft import Draft, replaced, without
from turnkeep.actors.session.entries import JobStatus
from turnkeep.actors.session.marks import approval_mark
from turnkeep.actors.session.phrases import preview
from turnkeep.actors.session.reports import Posted
from turnkeep.actors.session.requests import (
    Abort,
    Answer,
    Assign,
    RelayApprovals,
    Reset,
    ReturnAnswer,
    Spawn,
)
from turnkeep.actors.session.rules import approvals, jobs, posts, queue, stopping
from turnkeep.actors.session.rules.calls import current_run
from turnkeep.actors.session.state import OpenTurn, Parent

CHILD = ":subagent:"

OUTCOMES: dict[Status | None, JobStatus] = {"answered": "finished", "timed_out": "timed_out"}


def spawn(draft: Draft, request: Spawn) -> Answer:
    depth = draft.parent.depth + 1 if draft.parent else 1
    child = f"{draft.facts.key}{CHILD}{draft.children + 1}"

    if depth > limits.SUBAGENT_DEPTH or len(child) > limits.KEY_CHARACTERS:
        raise Refused("Subagents cannot be nested any deeper. Do the task yourself.")
    if sum(1 for job in draft.jobs if job.child) >= limits.SUBAGENTS:
        raise Refused(f"{limits.SUBAGENTS} subagents are at work, which is the limit. Wait for one.", "busy")

    started = jobs.adopt(draft, request.id, "subagent", preview(request.task, 2_000), request.timeout, child)
    draft.children += 1
    sender = current_run(draft).turns[-1].sender
    posts.send(draft, child, Assign(draft.facts.key, request.id, request.task, depth, sender))
    return started


def posted(draft: Draft, report: Posted) -> None:
    post = next((post for post in draft.posts if post.ticket == report.ticket), None)
    if post is None:
        return

    draft.posts = without(draft.posts, post)
    if report.refusal and isinstance(post.request, Assign):
        take_answer(draft, ReturnAnswer(post.request.job, "failed", report.refusal))


def take_answer(draft: Draft, request: ReturnAnswer) -> Answer:
    for job in draft.jobs:
        if job.id == request.job:
            jobs.end(draft, job, request.status, f"Its answer:\n{request.text}")
    return {}


def take_approvals(draft: Draft, request: RelayApprovals) -> Answer:
    for job in draft.jobs:
        if job.id != request.job:
            continue

        draft.jobs = replaced(draft.jobs, job, evolve(job, approvals=request.approvals))
        for approval in request.approvals:
            # An answer may have crossed this list on its way to the subagent.
            if draft.recall(approval_mark(approval.id)) is None:
                draft.remember(approval_mark(approval.id), True)
                approvals.announce(draft, approval)
            elif approval not in job.approvals:
                approvals.withdraw(draft, approval)
    return {}


def take_task(draft: Draft, request: Assign) -> Answer:
    draft.parent = Parent(request.parent, request.job, request.depth)
    turn = OpenTurn(request.job, draft.now, preview(request.task), sender=request.sender)
    queue.add(draft, turn, Message("user", (Text(request.task),), turn=turn.id))
    return {}


def dismiss(draft: Draft) -> Answer:
    if draft.parent:
        draft.parent = evolve(draft.parent, waiting=False)

    stopping.abort(draft, Abort())
    for job in draft.jobs:
        jobs.stop(draft, job, "killed")
    return {}


def keep_in_touch(draft: Draft) -> None:
    if draft.parent and draft.parent.waiting:
        _tell_parent(draft, draft.parent)

    while draft.children_deleted < draft.children_claimed and len(draft.posts) < limits.SUBAGENTS:
        draft.children_deleted += 1
        posts.send(draft, f"{draft.facts.key}{CHILD}{draft.children_deleted}", Reset("deleted"))


def _tell_parent(draft: Draft, parent: Parent) -> None:
    """Pass approvals up as they change, and the last answer once all work has ended."""
    if draft.run or draft.queue or draft.jobs:
        pending = draft.approvals(draft.facts.key)
        ids = tuple(approval.id for approval in pending)
        if ids != parent.relayed:
            draft.parent = evolve(parent, relayed=ids)
            posts.send(draft, parent.key, RelayApprovals(parent.job, pending))
        return

    answer = draft.message_at(parent.answer_seq)
    status = OUTCOMES.get(answer.status if answer else None, "failed")
    text = cut(answer.full_text, limits.TOOL_EXCERPT_CHARACTERS) if answer else "The subagent was deleted."
    draft.parent = evolve(parent, waiting=False)
    posts.send(draft, parent.key, ReturnAnswer(parent.job, status, text))
