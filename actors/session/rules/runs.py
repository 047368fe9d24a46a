"""A run: ask the model, run the calls that it makes, and ask again, until it answers or a limit is met."""

from collections.abc import Sequence
from typing import Any

from turnkeep.actors import limits
from turnkeep.actors.conversation import Block, Message, Status, Text
from turnkeep.actors.session.copies import evolve
from turnkeep.actors.session.draft import Draft
from turnkeep.actors.session.entries import Withheld
from turnkeep.actors.session.phrases import duration
from turnkeep.actors.session.reports import ModelFailed, ModelReplied, Vetted
from turnkeep.actors.session.requests import Approval
from turnkeep.actors.session.rules import approvals, calls, compaction, delivery, hooks, queue
from turnkeep.actors.session.rules.backoff import backoff
from turnkeep.actors.session.rules.calls import current_run
from turnkeep.actors.session.rules.settling import give_notice, settle
from turnkeep.actors.session.silence import spoken
from turnkeep.actors.session.state import Admission, OpenTurn, Run, Tries

TRUNCATED = Text("[The reply was cut off at the model's output limit.]")
RAISE_IT = "Raise max_output_tokens, or ask for less."


def advance(draft: Draft) -> None:
    """Move the present run on. If there is none, or it ends here, start the next."""
    if draft.run:
        _move_on(draft, draft.run)

    if draft.queue and not draft.run and not compaction.holds_up_runs(draft):
        _begin(draft, queue.take_next(draft))

    if draft.run:
        _keep_time(draft, draft.run)


def _begin(draft: Draft, turns: tuple[OpenTurn, ...]) -> None:
    if not turns:
        return

    if not draft.first_turn_at:
        draft.first_turn_at = draft.active_at = draft.now
        hooks.record(draft, "session_start", draft.first_seq)

    run = draft.run = Run(draft.new_id(), turns, draft.seq + 1, clock_started=draft.now)
    draft.undoable = (*draft.undoable, run.first_seq)[-limits.UNDO_DEPTH :]
    _enter_history(draft, run, turns)
    _move_on(draft, run)


def _enter_history(draft: Draft, run: Run, turns: Sequence[OpenTurn]) -> None:
    for turn in turns:
        message = draft.message_of(turn)
        draft.say(
            message.role,
            message.content,
            turn=turn.id,
            run=run.id,
            started=turn.at,
            sender=message.sender,
            quote=message.quote,
            label=message.label,
        )


def _move_on(draft: Draft, run: Run) -> None:
    if run.admission and not run.admission.granted:
        if not run.admission.ticket:
            draft.run = evolve(run, admission=Admission(draft.new_ticket()))
    elif run.calls:
        calls.start(draft)
    elif not (
        run.ticket or compaction.holds_up_runs(draft) or (run.tries and run.tries.retry_at > draft.now)
    ):
        _ask_model(draft, run)


def _ask_model(draft: Draft, run: Run) -> None:
    settings = draft.settings
    if run.stuck:
        end(draft, "failed", run.stuck)
    elif run.steps >= settings.max_steps:
        end(draft, "failed", f"the run reached its limit of {settings.max_steps} steps.")
    elif settings.token_budget is not None and run.tokens >= settings.token_budget:
        end(draft, "failed", f"the run used up its budget of {settings.token_budget:,} tokens.")
    else:
        steering = queue.take_steering(draft) if draft.queue else ()
        _enter_history(draft, run, steering)
        draft.run = evolve(run, turns=run.turns + steering, ticket=draft.new_ticket(), since=draft.now)


def model_replied(draft: Draft, report: ModelReplied) -> None:
    run = draft.run
    if run is None or run.ticket != report.ticket:
        return

    reply = report.reply
    compaction.after_reply(draft, run.tries, crowded=report.crowded)
    run = draft.run = evolve(
        current_run(draft), tokens=run.tokens + (reply.usage.total if reply.usage else 0)
    )

    content = spoken(reply.content)
    fields = {"run": run.id, "started": run.since, "model": report.model, "usage": reply.usage}
    if report.calls:
        _open_calls(draft, run, report.calls, draft.say("assistant", content, turn=run.turns[0].id, **fields))
        return

    text, words = _text_of(content), _words_so_far(draft, run)
    chose_silence = not text and content != reply.content
    has_tried_again = run.tries is not None and run.tries.empty > 0

    if text and [text] != words[-1:]:
        _answer(draft, (*content, TRUNCATED) if reply.truncated else content, words, fields)
    elif chose_silence and run.may_be_silent:
        _answer(draft, (), [], fields)
    elif reply.truncated and not text:
        spent = f" of {reply.usage.output:,} tokens" if reply.usage and reply.usage.output else ""
        end(draft, "failed", f"the model used up its output limit{spent} before it answered. {RAISE_IT}")
    elif words and (text or chose_silence or has_tried_again):
        _answer(draft, (), words, fields)
    elif has_tried_again:
        end(draft, "failed", "the model returned an empty reply, twice.")
    else:
        _retry(
            draft, evolve(run.tries or Tries(), empty=1), "The model returned an empty reply.", report.model
        )


def _open_calls(draft: Draft, run: Run, verdicts: tuple[Vetted, ...], message: Message) -> None:
    words = (*run.words, message.seq) if message.text.strip() else run.words
    if words != run.words and not run.holds_words:
        delivery.send(draft, message, [turn.route for turn in run.turns])

    opened = tuple([vetted.call for vetted in verdicts])
    draft.run = evolve(run, ticket=0, tries=None, steps=run.steps + 1, calls=opened, words=words)
    for vetted in verdicts:
        _apply_verdict(draft, vetted)


def _text_of(content: tuple[Block, ...]) -> str:
    return "\n".join([block.text for block in content if isinstance(block, Text)]).strip()


def _words_so_far(draft: Draft, run: Run) -> list[str]:
    return [message.text.strip() for message in map(draft.message_at, run.words) if message]


def _answer(draft: Draft, content: tuple[Block, ...], words: list[str], fields: dict[str, Any]) -> None:
    run = current_run(draft)
    _close(draft, run)
    label = "" if content else "silent"
    settle(
        draft, run.turns, "answered", "assistant", content, label=label, **fields, **_leftovers(run, words)
    )


def _leftovers(run: Run, words: list[str]) -> dict[str, Any]:
    """What goes out with the reply or the notice."""
    return {"files": run.files, "earlier": "\n\n".join(words), "with_earlier": run.holds_words}


def _apply_verdict(draft: Draft, vetted: Vetted) -> None:
    call = vetted.call
    if vetted.refusal:
        calls.finish(draft, call, vetted.refusal, error=True)
    elif vetted.ask and call.tool not in draft.allowed_tools:
        expires = draft.now + draft.settings.approval_timeout
        calls.change(draft, call, evolve(call, approval_expires=expires, since=draft.now))
        approvals.announce(draft, Approval(call.id, draft.facts.key, call.tool, call.arguments, expires))


def model_failed(draft: Draft, report: ModelFailed) -> None:
    run = draft.run
    if run is None or run.ticket != report.ticket:
        return

    tries, settings, models = run.tries or Tries(), draft.settings, draft.facts.agent.models
    if report.model is not None and report.model > tries.model:
        tries = evolve(tries, model=report.model, failures=0)
    name = "" if report.model is None else models[report.model].name

    wait = backoff(draft, tries.failures + 1, report.retry_after)
    worth_waiting = not report.rests and draft.now + wait < run.deadline(settings.timeout)

    if report.kind == "fault" and not run.faults:
        draft.run = evolve(run, faults=1)
        _retry(draft, tries, report.text, name)
    elif report.kind == "overflow" and settings.compaction and tries.overflows < limits.OVERFLOW_RETRIES:
        compaction.after_overflow(draft, tries.overflows + 1)
        _retry(draft, evolve(tries, overflows=tries.overflows + 1), report.text, name)
    elif report.kind == "transient" and tries.failures < settings.model_retries and worth_waiting:
        _retry(
            draft, evolve(tries, failures=tries.failures + 1, retry_at=draft.now + wait), report.text, name
        )
    elif tries.model + 1 < len(models):
        _retry(draft, evolve(tries, model=tries.model + 1, failures=0), f"Falling back. {report.text}", name)
    else:
        draft.note("model_failed", report.text, started=run.since, model=name)
        _give_up(draft, report)


def _give_up(draft: Draft, report: ModelFailed) -> None:
    if not report.objected_to:
        end(draft, "failed", report.text)
        return

    count = len(report.objected_to)
    what = "the message that it objects to" if count == 1 else f"the {count} messages that it objects to"
    notice = end(draft, "failed", f"{report.text} From now on the model does not see {what}. You can go on.")
    # The notice quotes the start of the user's message.
    draft.append(Withheld((*report.objected_to, notice.seq)))


def _retry(draft: Draft, tries: Tries, cause: str, model: str) -> None:
    run = current_run(draft)
    draft.note("retry", cause, started=run.since, model=model)
    draft.run = evolve(run, ticket=0, tries=tries)


def end(draft: Draft, status: Status, cause: str) -> Message:
    """End the run with a notice. Its effects are cancelled once this is committed."""
    run = current_run(draft)
    if run.side_effects and status != "aborted":
        cause += f" Before that, it had already used: {', '.join(run.side_effects)}."
    if ended := calls.end_all(draft):
        cause += f" Ended with it: {', '.join(ended)}."
    for turn in run.turns:
        if turn.source == "job":
            cause += f" To read the result: /jobs output {turn.id.removeprefix('job:')}"

    _close(draft, run)
    leftovers = _leftovers(run, _words_so_far(draft, run))
    return give_notice(draft, run.turns, status, cause, run=run.id, **leftovers)


def _close(draft: Draft, run: Run) -> None:
    draft.run = None
    if not run.may_be_silent:
        draft.active_at = draft.now


def _keep_time(draft: Draft, run: Run) -> None:
    """The clock stands still while the run waits for nothing but a person, or for its turn to resume."""
    waits_for_approval = bool(run.calls) and all(call.approval_expires for call in run.calls)
    if waits_for_approval or (run.admission and not run.admission.granted):
        stop_clock(draft, draft.now)
    elif not run.clock_started:
        draft.run = evolve(run, clock_started=draft.now)


def stop_clock(draft: Draft, at: float) -> None:
    run = current_run(draft)
    if run.clock_started:
        draft.run = evolve(run, spent=run.spent + max(at - run.clock_started, 0), clock_started=0.0)


def time_out(draft: Draft) -> None:
    run = current_run(draft)
    if draft.now >= run.deadline(draft.settings.timeout):
        end(draft, "timed_out", f"the run timed out after {duration(draft.settings.timeout)}.")


def timers(draft: Draft, run: Run) -> list[float]:
    times = [call.approval_expires for call in run.calls]
    if run.clock_started:
        times.append(run.deadline(draft.settings.timeout))
    if run.tries and run.tries.retry_at > draft.now:
        times.append(run.tries.retry_at)
    return times
