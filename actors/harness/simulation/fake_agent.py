"""The simulated agent: a model that does what each message says, and tools and hooks that take their time.

A message such as `m3 busy:2 charge:5` has the first model call for it fail, the second call the tool
`charge` for five seconds, and the third answer.
"""

import math
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import trio

from turnkeep.actors.contracts.hooks import HookEvent, ResetEvent
from turnkeep.actors.contracts.messages import ToolCall
from turnkeep.actors.contracts.model import ModelError, ModelRequest
from turnkeep.actors.contracts.settings import Settings
from turnkeep.actors.contracts.tool import Tool, ToolContext
from turnkeep.actors.harness.model import ScriptedModel, prompt_of
from turnkeep.actors.harness.scenario import Harness
from turnkeep.actors.harness.script import call, stall
from turnkeep.actors.harness.simulation.fake_threads import FakeThreads
from turnkeep.actors.harness.simulation.plan import Plan
from turnkeep.actors.tools.function import tool

RESTART_SECONDS = (1, 5, 5, 5, 20, 60)
"""Longer each time, as a service manager waits."""
TIMEOUT = 30
PADDING = " and so on" * 40

_CURRENT: ContextVar["FakeAgent"] = ContextVar("turnkeep.fake_agent")


class Staged(Exception):
    """A bug that the plan put there."""


async def _work(context: ToolContext, seconds: float) -> str:
    await _CURRENT.get().threads.pass_through()
    context.emit("working")
    await trio.sleep(seconds)
    return "done"


async def stuck(seconds: float) -> None:
    await _CURRENT.get().threads.hang(seconds or math.inf)


async def halt() -> None:
    _CURRENT.get().kill_caller()


TOOLS: tuple[Tool, ...] = (
    tool(_work, name="charge"),
    tool(_work, name="lookup", repeatable=True),
    tool(_work, name="guarded", policy="ask"),
    tool(stuck, repeatable=True),
    tool(halt),
)


class FakeAgent:
    def __init__(self, plan: Plan, harness: Harness) -> None:
        self._plan = plan
        self._harness = harness
        self._calls: Counter[tuple[str, str]] = Counter()
        self._count = 0
        self._kills = 0
        self.threads = FakeThreads()
        _CURRENT.set(self)

        fallback = ScriptedModel("fallback")
        harness.model.default = fallback.default = self._respond
        harness.configure(
            fallbacks=[fallback],
            tools=TOOLS,
            policy={"exec": "allow"},
            hooks=[] if plan.hooks == "none" else self._hooks(),
            settings=_settings(plan),
        )

    def kill_caller(self) -> None:
        """The latest event is the start of the effect that calls this."""
        self._kill(self._harness.timeline.events[-1].gateway)

    async def _kill_after(self, seconds: float, name: str) -> None:
        await trio.sleep(seconds)
        self._kill(name)
        await trio.sleep_forever()

    def _kill(self, name: str) -> None:
        pause = RESTART_SECONDS[min(self._kills, len(RESTART_SECONDS) - 1)]
        self._kills += 1
        for gateway in self._harness.gateways:
            if gateway.name == name:
                gateway.kill(restart_after=pause, where="by the message itself")

    def _respond(self, request: ModelRequest) -> object:
        self._count += 1
        answer = f"answer {self._count}{PADDING if self._plan.small_window else ''}"
        if request.purpose == "summary":
            return ("summary", [stall(2), "summary"], ModelError("Overloaded."), stall())[self._count % 4]

        prompt = prompt_of(request)
        if any("taboo:" in message.text for message in request.messages):
            return ModelError("The content filter objects.", "refused", objection=True)
        if prompt.role != "user" or not prompt.text.startswith("m"):
            steps = (answer, [stall(1), answer], "NO_REPLY", _step("narrate", 0, answer), None)
            return steps[self._count % len(steps) if prompt.turn else 0]

        name, *moves = prompt.text.split()
        made = self._calls[request.session_key, name]
        move, _, detail = moves[made].partition(":") if made < len(moves) else ("think", "", "0")
        if move == "poison":
            self.kill_caller()
            return stall()
        if move == "slow_poison":
            return self._kill_after(1, self._harness.timeline.events[-1].gateway)

        self._calls[request.session_key, name] += 1
        if move == "spawn":
            return call("spawn", task=f"{name}.{made} {detail}")
        return _step(move, float(detail) if detail.isdecimal() else 0.0, answer)

    def _hooks(self) -> list[Callable[..., Any]]:
        tries: Counter[str] = Counter()

        async def behave(event: HookEvent) -> None:
            tries[event.id] += 1
            await self.threads.pass_through()
            if self._plan.hooks == "slow":
                await trio.sleep(2)
            elif self._plan.hooks == "flaky" and tries[event.id] <= len(tries) % 4:
                await trio.sleep(60 * (len(tries) % 5 == 0))
                raise Staged

        async def before_reset(event: ResetEvent) -> None:
            await behave(event)
            async for _ in event.messages():
                pass

        async def session_start(event: HookEvent) -> None:
            await behave(event)

        async def turn_settled(event: HookEvent) -> None:
            await behave(event)

        return [before_reset, session_start, *([turn_settled] if self._plan.hooks == "slow" else [])]


def _step(move: str, seconds: float, answer: str) -> object:
    wait = stall(seconds) if seconds else None
    match move:
        case "charge" | "lookup" | "guarded" | "stuck":
            return call(move, seconds=seconds)
        case "narrate":
            return [answer, call("lookup", seconds=seconds)]
        case "both":
            return [call("charge", seconds=seconds), call("lookup", seconds=1), call("guarded", seconds=0)]
        case "exec" | "job":
            return call("exec", command=f"echo begun; sleep {seconds}; echo ended", background=move == "job")
        case "remind":
            return call("schedule", message="A reminder.", delay=seconds)
        case "halt":
            return call("halt")
        case "busy":
            return ModelError("Overloaded.", retry_after=seconds or None)
        case "cut":
            return ["half an ans", wait, ModelError("The stream was cut.")]
        case "refuse":
            return [wait, ModelError("No credit.", "refused")]
        case "overflow":
            return ModelError("The prompt is too long.", "overflow")
        case "empty":
            return wait
        case "token":
            return [wait, "**NO_REPLY**"]
        case "bug":
            return Staged()
        case "hang":
            return stall()
        case "nonsense":
            return [ToolCall("same", "charge", "{"), ToolCall("same", "missing", "{}")]
        case _:
            return [wait, answer]


def _settings(plan: Plan) -> Settings:
    return Settings(
        timeout=TIMEOUT,
        approval_timeout=30,
        job_timeout=60,
        hook_timeout=10,
        model_retries=1,
        max_queued=2 if plan.short_queue else 256,
        context_window=400 if plan.small_window else 128_000,
        reset_idle=25 if plan.rotates else None,
        reset_daily="08:01" if plan.rotates else None,
        retention=10 if plan.retention else None,
        timezone="UTC",
    )
