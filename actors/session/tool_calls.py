"""Tool calls. One that may have started is run again only if its tool says that this is safe."""

import json
from typing import Any, ClassVar

from attrs import define, evolve, frozen

from turnkeep.actors.contracts import limits
from turnkeep.actors.contracts.messages import Block, File
from turnkeep.actors.contracts.text import preview
from turnkeep.actors.kernel.behaviour import AtStop, Request
from turnkeep.actors.session.draft import Draft, derive_id, replaced, without
from turnkeep.actors.session.queued_effects import QueuedEffectsState
from turnkeep.actors.session.subject import Interruption, Subject

CUT_OFF = (
    "Your reply reached the output limit in the middle of this call, so it was not run. "
    "Do the work in several smaller calls."
)


@frozen
class Call:
    """A tool call that has no result yet."""

    id: str
    provider_id: str
    tool: str
    arguments: str
    repeatable: bool = False
    ticket: int = 0
    since: float = 0.0
    approval_expires: float = 0.0
    """Set while it waits for approval."""
    output: str = ""
    """The end of what it has emitted."""

    at_stop: ClassVar[AtStop] = "finish"


@define(slots=False, kw_only=True)
class ToolCallsState(QueuedEffectsState):
    """All of it belongs to the present run."""

    calls: tuple[Call, ...] = ()
    files: tuple[int, ...] = ()
    """Results with files that go out with the reply."""
    side_effects: tuple[str, ...] = ()
    """The tools that have run, and are not safe to run again."""
    failures: tuple[str, ...] = ()
    """A digest of each call that has failed since the last one that worked."""
    stuck: str = ""
    """Set when one call has failed too often: what to tell the user."""


@frozen
class ToolFinished:
    ticket: int
    content: tuple[Block, ...] = ()
    error: bool = False
    request: Request[Any] | None = None
    """From one of the session's own tools: carried out in the commit that stores the result."""


@frozen
class Emitted:
    """The end of a call's or a job's output so far."""

    ticket: int
    output: str


def find(draft: Draft[ToolCallsState], ticket: int) -> Call | None:
    return next((call for call in draft.state.calls if call.ticket == ticket), None)


def change(draft: Draft[ToolCallsState], old: Call, new: Call) -> None:
    draft.state.calls = replaced(draft.state.calls, old, new)


def start(draft: Draft[ToolCallsState]) -> None:
    calls = draft.state.calls
    ready = [call for call in calls if not call.ticket and not call.approval_expires]
    room = limits.CALLS_AT_ONCE - sum(1 for call in calls if call.ticket)

    for call in ready[:room]:
        change(draft, call, evolve(call, ticket=draft.new_ticket(), since=draft.now))


def finish(
    draft: Draft[ToolCallsState], call: Call, content: str | tuple[Block, ...], *, error: bool
) -> None:
    state = draft.state
    turn, run = state.present_run()
    result = draft.say(
        "tool",
        content,
        turn=turn,
        run=run,
        started=call.since,
        call_id=call.provider_id,
        tool=call.tool,
        error=error,
    )
    state.calls = without(state.calls, call)

    if any(isinstance(block, File) for block in result.content):
        state.files += (result.seq,)
    if state.has_begun(call.ticket) and not call.repeatable and call.tool not in state.side_effects:
        state.side_effects += (call.tool,)

    if not error:
        state.failures = ()
    elif not any((other.tool, other.arguments) == (call.tool, call.arguments) for other in state.calls):
        _count_failure(state, call, result.text)


def _count_failure(state: ToolCallsState, call: Call, text: str) -> None:
    digest = derive_id(call.tool, call.arguments, text)
    state.failures = (*state.failures, digest)[-limits.CALLS_IN_A_STEP :]

    if state.failures.count(digest) >= limits.IDENTICAL_FAILURES:
        why = (
            "was cut off at its output limit (max_output_tokens)"
            if text == CUT_OFF
            else "failed in the same way"
        )
        state.stuck = f"the model's call of {preview(call.tool)} {why}, {limits.IDENTICAL_FAILURES} times."


def emitted(draft: Draft[ToolCallsState], report: Emitted) -> None:
    if call := find(draft, report.ticket):
        change(draft, call, evolve(call, output=report.output))


def interrupt(draft: Draft[ToolCallsState], interruption: Interruption) -> None:
    for call in draft.state.calls:
        if call.ticket and (call.repeatable or not draft.state.has_begun(call.ticket)):
            change(draft, call, evolve(call, ticket=0, output=""))
        elif call.ticket:
            finish(draft, call, _cut_short(call, "the gateway stopped"), error=True)


def end_all(draft: Draft[ToolCallsState]) -> list[str]:
    """Give every open call a result, because its run is ending. Returns the names of those that ran."""
    begun = [call for call in draft.state.calls if draft.state.has_begun(call.ticket)]
    for call in draft.state.calls:
        text = _cut_short(call, "the run ended") if call in begun else "Interrupted: the run ended first."
        finish(draft, call, text, error=True)
    return [_describe(call) for call in begun]


def forget_run(state: ToolCallsState) -> None:
    state.files, state.side_effects, state.failures, state.stuck = (), (), (), ""


def _cut_short(call: Call, cause: str) -> str:
    text = f"Interrupted, outcome unknown: {cause} during this call. Check its effect before you repeat it."
    return f"{text}\nIts output so far (id {call.id}):\n{call.output}" if call.output else text


def _describe(call: Call) -> str:
    command = json.loads(call.arguments).get("command") if call.tool == "exec" else None
    return f"the command `{preview(command, 200)}`" if isinstance(command, str) else f"the tool {call.tool}"


# `step` takes `ToolFinished` itself, because the result may be a request to any subject.
SUBJECT = Subject(rules={Emitted: emitted}, effects=lambda state: state.calls, interrupt=interrupt)
