"""Adds up what model calls use: for the session, for the run, and for the sessions above a subagent."""

from typing import Literal

from attrs import astuple, define, evolve, frozen

from turnkeep.actors.contracts.messages import NO_USAGE, Usage
from turnkeep.actors.kernel.behaviour import Request
from turnkeep.actors.session import hooks, jobs, peer_requests
from turnkeep.actors.session.draft import Draft, dumps
from turnkeep.actors.session.subagents import SubagentsState
from turnkeep.actors.session.subject import Done, Subject


@define(slots=False, kw_only=True, init=False, eq=False, repr=False)
class UsageState(SubagentsState):
    usage: Usage = NO_USAGE


@frozen
class Spent:
    """A model call has ended, whether or not its reply is used."""

    model: str
    usage: Usage
    purpose: Literal["reply", "summary"]
    run: str


@frozen
class Charge(Request[Done]):
    """From a subagent to its parent."""

    tag = "charge"

    job: str
    usage: Usage


def spent(draft: Draft[UsageState], report: Spent) -> None:
    run = draft.state.run
    if run and run.id == report.run:
        draft.state.run = evolve(run, usage=run.usage + report.usage)
    _add(draft, report.usage)

    if draft.agent.hooks:
        turn = run.turns[0].id if run and run.id == report.run else ""
        detail = dumps([report.model, astuple(report.usage), report.purpose])
        hooks.record(draft, "after_model_call", draft.state.seq + 1, turn=turn, detail=detail)


def charge(draft: Draft[UsageState], request: Charge) -> Done:
    """It counts for the run that takes the job's result, so the turns' usages add up to the session's."""
    for job in draft.state.jobs:
        if job.id == request.job:
            jobs.change(draft, job, evolve(job, usage=job.usage + request.usage))
    _add(draft, request.usage)
    return {}


def _add(draft: Draft[UsageState], usage: Usage) -> None:
    if usage.total and not draft.state.deleted:
        draft.state.usage += usage
        if parent := draft.state.parent:
            peer_requests.send(draft, parent.key, Charge(parent.job, usage))


SUBJECT = Subject(rules={Spent: spent, Charge: charge})
