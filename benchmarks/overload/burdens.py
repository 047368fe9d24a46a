"""What a session's own load adds to a turn, or to `/stop`."""

import math
import statistics
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import turnkeep
from benchmarks.meters import Figures
from benchmarks.overload.stage import Model, Stage, is_answered
from benchmarks.script import expect
from turnkeep.actors.contracts import limits

TURNS = 21
QUEUED = 256
STOPS = 3


class _Unreachable:
    name = "unreachable"

    async def serve(self, runtime: turnkeep.Runtime) -> None:
        pass

    async def deliver(self, reply: turnkeep.Reply) -> None:
        raise turnkeep.DeliveryDelayed("It is down.", retry_after=3_600)


ROUTE = turnkeep.Route(_Unreachable.name, "home")


def _written() -> int:
    """All that the process has passed to write calls, which are SQLite's."""
    words = Path("/proc/self/io").read_text().split()
    return int(words[words.index("wchar:") + 1])


async def _turn_kb(chat: turnkeep.Session, route: turnkeep.Route | None) -> float:
    """The median leaves out checkpoints of the WAL, which pay for earlier writes."""
    sizes = []
    for _ in range(TURNS):
        before = _written()
        expect(await is_answered(await chat.send("Hello", route=route)), True, "Whether it was answered")
        sizes.append(_written() - before)
    return statistics.median(sizes) / 1000


async def _compare(
    stage: Stage, burden: Callable[[turnkeep.Session], Awaitable[None]], route: turnkeep.Route | None = None
) -> Figures:
    async with stage.open(channels=[_Unreachable()]) as runtime:
        plain = await _turn_kb(runtime.session("plain"), None)
        await burden(runtime.session("burdened"))
        return {"turn_kb": await _turn_kb(runtime.session("burdened"), route), "plain_turn_kb": plain}


async def state(stage: Stage) -> Figures:
    return await _compare(stage, lambda chat: chat.set_state("x" * stage.count(limits.STATE_BYTES - 2)))


async def outbox(stage: Stage) -> Figures:
    """The measured turns add the last replies."""

    async def fill(chat: turnkeep.Session) -> None:
        for _ in range(stage.count(limits.OUTBOX - TURNS - 1)):
            await chat.send("/help", route=ROUTE)

    return await _compare(stage, fill, ROUTE)


async def schedules(stage: Stage) -> Figures:
    async def fill(chat: turnkeep.Session) -> None:
        for number in range(stage.count(limits.SCHEDULES)):
            await chat.schedule(str(number).ljust(limits.SCHEDULE_CHARACTERS, "字"), every=limits.DAY)

    return await _compare(stage, fill)


async def stop(stage: Stage) -> Figures:
    queued = stage.count(QUEUED)

    async def cpu_ms(chat: turnkeep.Session, messages: int) -> float:
        for _ in range(1 + messages):
            last = await chat.send("Hello")

        began = time.process_time()
        await chat.send("/stop")
        took = time.process_time() - began
        expect((await last.wait()).status, "aborted", "The last turn")
        return took * 1000

    async with stage.open(model=Model(math.inf), settings=turnkeep.Settings(max_queued=queued)) as runtime:
        eighth = min([await cpu_ms(runtime.session(f"short{n}"), queued // 8) for n in range(STOPS)])
        return {
            "queued": queued,
            "cpu_ms": await cpu_ms(runtime.session("full"), queued),
            "eighth_cpu_ms": eighth,
        }
