"""A user's own loop. The function is one long effect, which cannot write, so it asks for each step.

A step is a call: the same rules decide on repeating, approval and waiting. After a crash the function starts
again, and the steps that have a result return it.
"""

from typing import Any

from attrs import evolve, frozen

from turnkeep.actors.contracts.messages import Message
from turnkeep.actors.contracts.tool import Verdict
from turnkeep.actors.session import approvals, compaction, runs, tool_calls, usage, waits
from turnkeep.actors.session.draft import Draft, dumps, without
from turnkeep.actors.session.runs import Choosing, Loop, RunsState, current_run
from turnkeep.actors.session.silence import spoken
from turnkeep.actors.session.subject import Interruption, Subject
from turnkeep.actors.session.tool_calls import Call, Ending, StepResult
from turnkeep.actors.session.usage import Spent, UsageState


@frozen
class OwnLoop(Loop):
    """Its ticket is that of the function."""

    opened_through: int = 0
    """The last entry before it began."""
    first_result: int = 0
    """Step results before this one belong to the agent that handed the run off."""
    parked_with: int = 0
    """How many calls were waiting when the function was stopped. It starts again when fewer are."""


@frozen
class StepAsked:
    ticket: int
    call: Call
    verdict: Verdict = "allow"


@frozen
class StepEnded:
    ticket: int
    id: str
    ending: Ending
    data: str
    text: str


@frozen
class StepAbandoned:
    """The loop itself has cancelled a step."""

    ticket: int
    id: str


@frozen
class LoopRecords:
    """A step that only changes the session, and so happens exactly once."""

    ticket: int
    id: str
    name: str
    messages: tuple[Message, ...] = ()
    takes_steering: bool = False


@frozen
class LoopParks:
    """The function does nothing but wait, so its task can go."""

    ticket: int
    waiting: int
    """How many calls it knows to be waiting. One may have been answered since. 0 if it waits out a pause."""


@frozen
class LoopEnded:
    ticket: int
    reply: Message | None = None
    problem: str = ""
    crowded: bool = False
    hand_off: str = ""


def move(draft: Draft[UsageState], loop: OwnLoop) -> None:
    is_parked = loop.parked_with and count_waiting(draft.state) >= loop.parked_with
    if not (loop.ticket or is_parked or compaction.holds_up_runs(draft)):
        runs.set_loop(draft, evolve(loop, ticket=draft.new_ticket(), since=draft.now, parked_with=0))


def step_asked(draft: Draft[UsageState], report: StepAsked) -> None:
    state = draft.state
    if not _loop(state, report.ticket) or state.suspended or state.paused:
        return

    if find_step(state, report.call.id) is None:
        call = evolve(report.call, since=draft.now, waiting=None)
        state.calls += (call,)
        if report.verdict == "deny":
            tool_calls.finish(
                draft, call, f"The step {call.tool} is denied by policy. It was not run.", "denied"
            )
        elif waiting := report.call.waiting:
            # The loop has no clock, so it gives the length of the wait.
            waits.begin(draft, call, evolve(waiting, expires=draft.now + waiting.expires))
        elif report.verdict != "allow":
            approvals.require(draft, call)

    # Only a step that the function is asking for gets a ticket, so none counts as begun while it replays.
    if (asked := find_step(state, report.call.id)) and not asked.waiting and not asked.ticket:
        tool_calls.change(draft, asked, evolve(asked, ticket=draft.new_ticket(), since=draft.now))


def step_ended(draft: Draft[UsageState], report: StepEnded) -> None:
    if (loop := _loop(draft.state, report.ticket)) and (call := find_step(draft.state, report.id)):
        tool_calls.finish(draft, call, report.text, report.ending, report.data)
        runs.set_loop(draft, evolve(loop, since=draft.now, steps=loop.steps + 1))


def step_abandoned(draft: Draft[UsageState], report: StepAbandoned) -> None:
    if _loop(draft.state, report.ticket) and (call := find_step(draft.state, report.id)):
        if call.ticket and not call.repeatable:
            tool_calls.finish(
                draft, call, "Interrupted, outcome unknown: the loop cancelled it.", "interrupted"
            )
        else:
            draft.state.calls = without(draft.state.calls, call)


def records(draft: Draft[UsageState], report: LoopRecords) -> None:
    if not _loop(draft.state, report.ticket):
        return

    for message in report.messages:
        turn, run = draft.state.present_run()
        content = spoken(message.content) if message.role == "assistant" else message.content
        stored = draft.append(evolve(message, content=content, turn=turn, run=run, at=draft.now))
        _count_usage(draft, stored)
        if stored.role == "assistant" and stored.text.strip() and not stored.hidden:
            runs.tell_user(draft, stored)

    before = draft.state.seq
    if report.takes_steering:
        runs.take_in_steering(draft)
    joined = dumps(list(range(before + 1, draft.state.seq + 1)))
    tool_calls.keep_result(draft, StepResult(report.id, report.name, "returned", joined))


def parks(draft: Draft[UsageState], report: LoopParks) -> None:
    state = draft.state
    if (loop := _loop(state, report.ticket)) and can_park(state):
        runs.set_loop(draft, evolve(loop, ticket=0, parked_with=report.waiting))


def ended(draft: Draft[UsageState], report: LoopEnded) -> None:
    loop = _loop(draft.state, report.ticket)
    if loop is None:
        return

    compaction.after_reply(draft, crowded=report.crowded)
    if report.problem:
        runs.end(draft, "failed", report.problem)
        return

    tool_calls.end_all(draft)
    if report.reply:
        _count_usage(draft, report.reply)
        _conclude(draft, report.reply)
    else:
        runs.set_loop(draft, Choosing(since=draft.now, steps=loop.steps + 1, hand_off=report.hand_off))


def _conclude(draft: Draft[UsageState], reply: Message) -> None:
    run, content, words = current_run(draft), spoken(reply.content), runs.words_so_far(draft)
    text, fresh_words = Message("assistant", content).text.strip(), words[run.words_before :]
    fields: dict[str, Any] = {"model": reply.model, "usage": reply.usage, "value": reply.value}
    fields["agent"] = run.agent if reply.value else ""

    if text and [text] != fresh_words[-1:]:
        runs.answer(draft, content, words, native=reply.native if content == reply.content else "", **fields)
    elif run.may_be_silent and content != reply.content:
        runs.answer(draft, (), [], **fields)
    elif fresh_words or run.may_be_silent:
        runs.answer(draft, (), words, **fields)
    else:
        runs.end(draft, "failed", "the agent's loop returned nothing.")


def _count_usage(draft: Draft[UsageState], message: Message) -> None:
    if message.usage:
        usage.spent(draft, Spent(message.model, message.usage, "reply", current_run(draft).id))


def find_step(state: RunsState, id: str) -> Call | None:
    return next((call for call in state.calls if call.id == id), None)


def can_park(state: RunsState) -> bool:
    return not any(call.ticket for call in state.calls) and (state.paused or count_waiting(state) > 0)


def count_waiting(state: RunsState) -> int:
    return sum(1 for call in state.calls if call.waiting)


def _loop(state: RunsState, ticket: int) -> OwnLoop | None:
    loop = state.run.loop if state.run else None
    return loop if isinstance(loop, OwnLoop) and loop.ticket == ticket else None


def interrupt(draft: Draft[UsageState], interruption: Interruption) -> None:
    if draft.state.run and isinstance(loop := draft.state.run.loop, OwnLoop):
        runs.set_loop(draft, evolve(loop, ticket=0))


SUBJECT = Subject(
    rules={
        StepAsked: step_asked,
        StepEnded: step_ended,
        StepAbandoned: step_abandoned,
        LoopRecords: records,
        LoopParks: parks,
        LoopEnded: ended,
    },
    interrupt=interrupt,
)
