"""Tool calls. One that may have started is run again only if its tool says that this is safe."""

import json

from turnkeep.actors import limits
from turnkeep.actors.conversation import Block, File
from turnkeep.actors.session.copies import evolve
from turnkeep.actors.session.draft import Draft, derive_id, replaced, without
from turnkeep.actors.session.phrases import preview
from turnkeep.actors.session.reports import Emitted
from turnkeep.actors.session.state import Call, Run

CUT_OFF = (
    "Your reply reached the output limit in the middle of this call, so it was not run. "
    "Do the work in several smaller calls."
)
CUT_OFF_FOR_USER = "was cut off at its output limit (max_output_tokens)"


def current_run(draft: Draft) -> Run:
    assert draft.run is not None, "calls belong to a run"
    return draft.run


def find(draft: Draft, ticket: int) -> Call | None:
    return next((call for call in draft.run.calls if call.ticket == ticket), None) if draft.run else None


def change(draft: Draft, old: Call, new: Call) -> None:
    run = current_run(draft)
    draft.run = evolve(run, calls=replaced(run.calls, old, new))


def start(draft: Draft) -> None:
    calls = current_run(draft).calls
    ready = [call for call in calls if not call.ticket and not call.approval_expires]
    room = limits.CALLS_AT_ONCE - sum(1 for call in calls if call.ticket)

    for call in ready[:room]:
        change(draft, call, evolve(call, ticket=draft.new_ticket(), since=draft.now))


def finish(draft: Draft, call: Call, content: str | tuple[Block, ...], *, error: bool) -> None:
    run = current_run(draft)
    result = draft.say(
        "tool",
        content,
        turn=run.turns[0].id,
        run=run.id,
        started=call.since,
        call_id=call.provider_id,
        tool=call.tool,
        error=error,
    )

    has_files = any(isinstance(block, File) for block in result.content)
    files = (*run.files, result.seq) if has_files else run.files
    is_new_effect = call.ticket and not call.repeatable and call.tool not in run.side_effects
    side_effects = (*run.side_effects, call.tool) if is_new_effect else run.side_effects
    failures = _with_failure(run, call, result.text) if error else ()
    draft.run = evolve(
        run, calls=without(run.calls, call), files=files, side_effects=side_effects, failures=failures
    )

    if failures and sum(digest == failures[-1][0] for digest, _ in failures) >= limits.IDENTICAL_FAILURES:
        why = CUT_OFF_FOR_USER if result.text == CUT_OFF else "failed in the same way"
        stuck = f"the model's call of {preview(call.tool)} {why}, {limits.IDENTICAL_FAILURES} times."
        draft.run = evolve(draft.run, stuck=stuck)


def _with_failure(run: Run, call: Call, text: str) -> tuple[tuple[str, int], ...]:
    """Equal calls in one step count once."""
    failure = (derive_id(call.tool, call.arguments, text), run.steps)
    earlier = tuple(other for other in run.failures if other != failure)
    return (*earlier, failure)[-limits.CALLS_IN_A_STEP :]


def emitted(draft: Draft, report: Emitted) -> None:
    if call := find(draft, report.ticket):
        change(draft, call, evolve(call, output=report.output))


def interrupt(draft: Draft) -> None:
    for call in current_run(draft).calls:
        if call.ticket and call.repeatable:
            change(draft, call, evolve(call, ticket=0, output=""))
        elif call.ticket:
            finish(draft, call, _cut_short(call, "the gateway stopped"), error=True)


def end_all(draft: Draft) -> list[str]:
    """Give every open call a result, because its run is ending. Returns the names of those that ran."""
    calls = current_run(draft).calls
    for call in calls:
        text = _cut_short(call, "the run ended") if call.ticket else "Interrupted: the run ended first."
        finish(draft, call, text, error=True)

    return [_describe(call) for call in calls if call.ticket]


def _cut_short(call: Call, cause: str) -> str:
    text = f"Interrupted, outcome unknown: {cause} during this call. Check its effect before you repeat it."
    return f"{text}\nIts output so far (id {call.id}):\n{call.output}" if call.output else text


def _describe(call: Call) -> str:
    command = json.loads(call.arguments).get("command") if call.tool == "exec" else None
    return f"the command `{preview(command, 200)}`" if isinstance(command, str) else f"the tool {call.tool}"
