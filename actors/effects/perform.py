"""From a record that the state wants to the work that it stands for, and back to a report."""

from typing import assert_never

import trio

from turnkeep.actors import limits
from turnkeep.actors.conversation import Text
from turnkeep.actors.effects.attachments import erase_attachments
from turnkeep.actors.effects.hooks import run_pending_hook
from turnkeep.actors.effects.model import call_model
from turnkeep.actors.effects.outbox import deliver, post
from turnkeep.actors.effects.scope import Scope
from turnkeep.actors.effects.summary import summarise
from turnkeep.actors.effects.tools import call_tool, run_command
from turnkeep.actors.logs import describe, log_fault
from turnkeep.actors.session import reports, state
from turnkeep.actors.session.wanted import Effect
from turnkeep.actors.tools.contract import ToolError
from turnkeep.storage.contract import StoreUnavailable


async def perform(scope: Scope, effect: Effect) -> None:
    """Ends in a report, unless it is cancelled."""
    while True:
        try:
            report = await _work(scope, effect)
        except BaseException as error:
            _pass_on_cancellation(error)

            # These read the store before they do anything else, so waiting for it repeats nothing.
            if isinstance(error, StoreUnavailable) and isinstance(effect, state.Run | state.Summary):
                await trio.sleep(limits.STORE_RETRY_SECONDS)
                continue

            log_fault(f"A {type(effect).__name__} failed", scope.key, error, scope.services.secrets)
            report = _failure(effect, describe(error, scope.services.secrets))

        if report:
            scope.report(report)
        return


def _pass_on_cancellation(error: BaseException) -> None:
    """Anything else that a user's code raises, `SystemExit` included, is a failure of that code alone."""
    endings = (trio.Cancelled, KeyboardInterrupt, GeneratorExit)
    if isinstance(error, endings):
        raise error
    if isinstance(error, BaseExceptionGroup) and (ending := error.subgroup(endings)):
        raise ending from None


async def _work(scope: Scope, effect: Effect) -> reports.Report | None:
    match effect:
        case state.Run():
            return await call_model(scope, effect)
        case state.Call():
            return await call_tool(scope, effect)
        case state.Job():
            return await run_command(scope, effect)
        case state.Delivery():
            return await deliver(scope, effect)
        case state.Post():
            return await post(scope, effect)
        case state.PendingHook():
            return await run_pending_hook(scope, effect)
        case state.Summary():
            return await summarise(scope, effect)
        case state.Admission():
            await _hold_the_line(scope, effect)
        case state.Erasure():
            await _erase(scope, effect)
        case _:
            assert_never(effect)

    return None


def _failure(effect: Effect, cause: str) -> reports.Report:
    match effect:
        case state.Run():
            return reports.ModelFailed(effect.ticket, "fault", f"The model call broke: {cause}")
        case state.Call():
            return reports.ToolFinished(effect.ticket, (Text(f"Outcome unknown: {cause}"),), error=True)
        case state.Job():
            return reports.CommandEnded(effect.ticket, "failed", cause)
        case state.Delivery():
            return reports.DeliveryEnded(effect.ticket, "unknown", cause)
        case state.Post():
            return reports.Posted(effect.ticket, cause)
        case state.PendingHook():
            return reports.HookEnded(effect.ticket, cause)
        case state.Summary():
            return reports.SummaryFailed(effect.ticket)
        case state.Admission():
            return reports.Admitted(effect.ticket)
        case state.Erasure():
            return reports.Erase(effect.ticket)


async def _hold_the_line(scope: Scope, admission: state.Admission) -> None:
    """Keep the other suspects waiting until this run ends, or has shown that it does not kill the process."""
    async with scope.services.alone:
        scope.report(reports.Admitted(admission.ticket))
        await trio.sleep(limits.ALONE_SECONDS)


async def _erase(scope: Scope, erasure: state.Erasure) -> None:
    """Runs until the rules take its ticket back."""
    try:
        await scope.services.commands.erase_output(scope.key, erasure.ended)
        await erase_attachments(scope, erasure.through)
    except (OSError, ToolError) as error:
        log_fault("Files could not be erased", scope.key, error, scope.services.secrets)

    while True:
        await scope.report_and_wait(reports.Erase(erasure.ticket))
