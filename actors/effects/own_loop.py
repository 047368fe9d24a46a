"""Runs a user's own loop from its top, and turns what it returns into a reply."""

import json
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import trio
from attrs import evolve

from turnkeep.actors.context.budget import COMPACT_AT
from turnkeep.actors.context.view import View
from turnkeep.actors.contracts.control_flow import Denied, HandOff, Interrupted, StepFailed, StopRun
from turnkeep.actors.contracts.json_values import to_json
from turnkeep.actors.contracts.messages import Message, Text
from turnkeep.actors.effects.attachments import save_attachments
from turnkeep.actors.effects.ledger import Ledger
from turnkeep.actors.effects.loop_messages import loop_message
from turnkeep.actors.effects.run import Run, T
from turnkeep.actors.effects.scope import Scope
from turnkeep.actors.kernel.logs import LONGEST_CAUSE, log_fault
from turnkeep.actors.kernel.nurseries import background, first_cause
from turnkeep.actors.session.own_loop import LoopEnded, OwnLoop
from turnkeep.actors.session.tool_calls import Call
from turnkeep.actors.tools.user_functions import CALLER, Caller, call


class TrioHost:
    def __init__(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        self._thread = threading.get_ident()

    async def in_runtime(self, work: Callable[[], Awaitable[T]]) -> T:
        return await work()

    def soon(self, function: Callable[[], None]) -> None:
        if threading.get_ident() == self._thread:
            function()
        else:
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(function)

    async def call(self, step: Call, function: Callable[[], Any]) -> Any:
        CALLER.set(Caller(f"step {step.tool}"))
        return await call(function)


async def run_loop(scope: Scope, loop: OwnLoop) -> LoopEnded:
    ledger, function = Ledger(scope, loop), scope.agent.loop
    assert function is not None, "the rules end a run whose agent has lost its loop"
    view = await scope.view.current()
    ended = LoopEnded(
        loop.ticket,
        crowded=view.tokens + max(view.uncounted, 0) > scope.agent.settings.context_window * COMPACT_AT,
    )

    with ledger.stopped:
        await ledger.load()
        run = await _open(ledger, view)
        async with background() as nursery:
            nursery.start_soon(ledger.park_when_idle)
            ended = await _outcome(scope, ended, lambda: function(run))

    problem = ledger.problem or ledger.divergence()
    return evolve(ended, reply=None, problem=problem) if problem else ended


async def _open(ledger: Ledger, view: View) -> Run:
    scope, through = ledger.scope, ledger.loop.opened_through
    await save_attachments(scope, view)

    entries = scope.services.journal.entries(
        scope.key, after=scope.run.first_seq - 1, through=through, only=Message
    )
    ids = {turn.id for turn in scope.run.turns}
    messages = [
        entry
        async for entry in entries
        if isinstance(entry, Message) and entry.turn in ids and not entry.hidden
        if entry.role == "user" or entry.label in ("job", "schedule")
    ]

    seqs = {message.seq for message in messages}
    history = [
        each
        for each in view.messages
        if each.seq <= through and (each.seq not in seqs or each.label == "attachments")
    ]
    return Run(
        ledger,
        TrioHost(),
        messages,
        await scope.view.with_attachments(history) if view.has_stubs else history,
    )


async def _outcome(scope: Scope, ended: LoopEnded, function: Callable[[], Awaitable[object]]) -> LoopEnded:
    secrets = scope.services.secrets
    try:
        result = await function()
        if isinstance(result, HandOff) and scope.agent.choose:
            return evolve(ended, hand_off=result.name)
        return evolve(ended, reply=_reply(scope, result))
    except (Exception, SystemExit) as error:
        cause = first_cause(error)
        if isinstance(cause, StopRun | Interrupted | Denied | StepFailed):
            return evolve(ended, problem=secrets.scrub(str(cause))[:LONGEST_CAUSE] or "it was stopped.")

        log_fault("The agent's loop failed", scope.key, error, secrets)
        return evolve(
            ended, problem=f"the agent's loop failed ({type(cause).__name__}). The gateway's log says why."
        )


def _reply(scope: Scope, result: object) -> Message:
    shape = scope.agent.output
    if isinstance(result, HandOff):
        raise StopRun("there is no other agent to hand off to, because the runtime was given no chooser.")

    if isinstance(result, Message) or result is None or (isinstance(result, str) and shape is None):
        message = result if isinstance(result, Message) else Message("assistant", (Text(result or ""),))
    else:
        value = to_json(result, strict=True)
        message = Message("assistant", (Text(result if isinstance(result, str) else value),), value=value)

    if shape and message.value:
        shape.convert(json.loads(message.value))
    return loop_message(message, scope.services.secrets)
