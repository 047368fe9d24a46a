"""One life of a user's loop, on the runtime's side: which steps have results, and asking for the others."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from turnkeep.actors.contracts import limits
from turnkeep.actors.contracts.tool import Tool, ToolError, Verdict
from turnkeep.actors.effects.scope import Scope
from turnkeep.actors.effects.tool_policy import decide
from turnkeep.actors.session.own_loop import (
    LoopParks,
    LoopRecords,
    OwnLoop,
    StepAbandoned,
    StepAsked,
    StepEnded,
    can_park,
    count_waiting,
    find_step,
)
from turnkeep.actors.session.tool_calls import Call, Ending, StepResult, step_mark
from turnkeep.storage.contract import StoreUnavailable

# How long the function must do nothing but wait before its task is given up.
PARK_SECONDS = 1.0

# How long a new step waits for parallel branches to replay the side effects that they have had.
REPLAY_SECONDS = 5.0

READ_AT_ONCE = 100


class Ledger:
    def __init__(self, scope: Scope, loop: OwnLoop) -> None:
        self.scope = scope
        self.loop = loop
        self.stopped = trio.CancelScope()
        """Around the function."""
        self.problem = ""
        """Why that was cancelled."""

        self._results: dict[str, StepResult] = {}
        """Those that the function has yet to ask for."""
        self._known: set[str] = set()
        self._loaded = loop.first_result
        self._characters = 0

        self._unmet: dict[str, str] = {}
        """The names of the side effects of earlier lives that this one has not come to."""
        self._replayed = trio.Event()
        self._asking = 0
        """How many branches of the function are asking for a step."""
        self._blocked = 0
        """How many of those can only wait."""
        self._moves = 0

    @property
    def room(self) -> int:
        return limits.ALL_STEP_RESULTS_CHARACTERS - self._characters

    async def load(self) -> None:
        await self._catch_up()
        self._unmet = {id: result.name for id, result in self._results.items() if result.had_effect}

    def divergence(self) -> str:
        if not self._unmet:
            return ""
        names = ", ".join(list(dict.fromkeys(self._unmet.values()))[: limits.SIDE_EFFECTS_NAMED])
        return f"its code has changed, and no longer comes to {names}, which it had run."

    async def begin(self, call: Call, tool: Tool | None) -> StepResult | Call:
        """The step's result if it has one, or else the call once it may run."""
        with self._counted_as_asking():
            return await self._begin(call, tool)

    async def _begin(self, call: Call, tool: Tool | None) -> StepResult | Call:
        if result := self._meet(call.id):
            await trio.lowlevel.checkpoint()
            return result

        verdict: Verdict = "allow"
        if find_step(self.scope.state, call.id) is None:
            await self._admit(is_safe=call.repeatable and not call.waiting)
            verdict = await self._verdict(call, tool) if tool else "allow"

        while True:
            await self._catch_up()
            state = self.scope.state
            present = find_step(state, call.id)
            if result := self._meet(call.id):
                return result
            if present and present.ticket:
                return present

            is_ready = not present.waiting if present else len(state.calls) < limits.CALLS_IN_A_STEP
            if is_ready and not (state.suspended or state.paused):
                await self.scope.actor.report_and_wait(StepAsked(self.loop.ticket, call, verdict))
            else:
                await self._wait_for_change()

    async def end(self, call: Call, ending: Ending, data: str, text: str) -> StepResult:
        await self.scope.actor.report_and_wait(StepEnded(self.loop.ticket, call.id, ending, data, text))
        result = StepResult(call.id, call.tool, ending, data)
        self._learn(result)
        self._meet(call.id)
        return result

    def abandon(self, id: str) -> None:
        self.scope.actor.report(StepAbandoned(self.loop.ticket, id))

    async def record(self, report: LoopRecords) -> list[int]:
        """Returns the numbers of the messages that joined the run."""
        result = self._meet(report.id)
        if result is None:
            with self._counted_as_asking():
                await self._admit(is_safe=True)
                await self.scope.actor.report_and_wait(report)
                await self._catch_up()
            result = self._meet(report.id)

        await trio.lowlevel.checkpoint()
        assert result is not None, "the report is ignored only if this loop has been cancelled"
        joined: list[int] = json.loads(result.data)
        return joined

    async def park_when_idle(self) -> None:
        while True:
            moves = self._moves
            with trio.move_on_after(PARK_SECONDS if can_park(self.scope.state) else math.inf) as quiet:
                await self.scope.changed.park()
            if quiet.cancelled_caught and 0 < self._blocked == self._asking and moves == self._moves:
                waiting = 0 if self.scope.state.paused else count_waiting(self.scope.state)
                await self.scope.actor.report_and_wait(LoopParks(self.loop.ticket, waiting))

    @contextmanager
    def _counted_as_asking(self) -> Iterator[None]:
        self._asking += 1
        try:
            yield
        finally:
            self._asking -= 1

    def _learn(self, result: StepResult) -> None:
        """Only of a committed result, because `_catch_up` compares their number with the state's."""
        if result.id not in self._known:
            self._known.add(result.id)
            self._results[result.id] = result
            self._characters += len(result.data)

    def _meet(self, id: str) -> StepResult | None:
        result = self._results.pop(id, None)
        self._moves += result is not None
        if self._unmet.pop(id, None) and not self._unmet:
            self._replayed.set()
        return result

    async def _admit(self, *, is_safe: bool) -> None:
        """A new step that is not safe could be an earlier side effect under a new name."""
        if self._unmet and not is_safe:
            with trio.move_on_after(REPLAY_SECONDS):
                await self._replayed.wait()
            self.problem = self.divergence()
        if self.scope.state.step_results >= limits.STEPS:
            self.problem = f"its loop reached the limit of {limits.STEPS:,} steps."

        if self.problem:
            self.stopped.cancel()
            await trio.sleep_forever()

    async def _verdict(self, call: Call, tool: Tool) -> Verdict:
        try:
            return await decide(self.scope, tool, call, json.loads(call.arguments))
        except ToolError:
            return "deny"

    async def _wait_for_change(self) -> None:
        self._blocked += 1
        try:
            await self.scope.changed.park()
        finally:
            self._blocked -= 1

    async def _catch_up(self) -> None:
        """Read the results that the rules or an earlier life have stored. This life's own are known."""
        scope = self.scope
        while scope.state.step_results - self.loop.first_result > len(self._known):
            numbers = range(self._loaded, min(self._loaded + READ_AT_ONCE, scope.state.step_results))
            try:
                marks = await scope.services.journal.marks(
                    scope.key, [step_mark(number) for number in numbers]
                )
            except StoreUnavailable:
                await trio.sleep(limits.STORE_RETRY_SECONDS)
                continue

            await trio.lowlevel.checkpoint_if_cancelled()
            if len(marks) < len(numbers) or not numbers:
                self.problem = "the store has lost the results of its steps."
                await self._admit(is_safe=True)

            self._loaded = max(self._loaded, numbers.stop)
            for fields in marks:
                self._learn(StepResult(*fields))
