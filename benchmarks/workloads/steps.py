"""`steps`: a loop of steps that do nothing, and its replay after a restart."""

import asyncio
import time
from collections import Counter
from pathlib import Path

from benchmarks import script
from benchmarks.meters import STORE, Figures, ms_since, percentile, profiled
from benchmarks.sizes import Size
from benchmarks.systems import SYSTEMS, System

LOOPS = 3
SHORTER = 10


async def steps(system: System, folder: Path, size: Size) -> Figures:
    if system is SYSTEMS["turnkeep"]:
        return await _on_turnkeep(folder / STORE, size.steps)
    return await _on_dbos(system, folder / STORE, size.steps)


async def _on_turnkeep(path: Path, count: int) -> Figures:
    import trio

    import turnkeep

    short = count // SHORTER
    lengths = {f"{length}:{number}": length for number in range(LOOPS) for length in (0, short, count)}
    calls: Counter[str] = Counter()
    starts: Counter[str] = Counter()
    stepped = {key: trio.Event() for key in lengths}
    put_aside = {key: trio.Event() for key in lengths}
    first_ms: dict[str, float] = {}
    replay_ms: dict[str, float] = {}

    async def echo(key: str, number: int) -> int:
        calls[key] += 1
        return number

    async def loop(run: turnkeep.Run) -> str:
        key, started = run.session_key, time.perf_counter()
        starts[key] += 1
        results = [await run.step("echo", echo, key, number) for number in range(lengths[key])]
        first_ms.setdefault(key, ms_since(started))
        stepped[key].set()

        try:
            await run.wait("restart")
        finally:
            put_aside[key].set()
        return str(sum(results))

    agent = turnkeep.Agent(loop=loop)
    async with turnkeep.open_runtime(store=path, agent=agent) as runtime:
        with profiled():
            for key in lengths:
                await runtime.session(key).send("Go.", id="0")
                await stepped[key].wait()

        # A loop that still ran would be replayed as the next runtime starts, and not when it is timed.
        for event in put_aside.values():
            await event.wait()

    async with turnkeep.open_runtime(store=path, agent=agent) as runtime:
        for key, length in lengths.items():
            script.expect(starts[key], 1, f"The number of starts of {key} before its replay")
            started = time.perf_counter()
            with profiled():
                await runtime.session(key).complete("restart", None)
                outcome = await runtime.session(key).turn("0").wait()
            replay_ms[key] = ms_since(started)

            script.expect(outcome.text, str(sum(range(length))), f"The answer of {key}")
            script.expect(calls[key], length, f"The number of steps that ran in {key}")

    def median(times: dict[str, float], length: int) -> float:
        return percentile([times[key] for key in lengths if lengths[key] == length], 50)

    # What it costs to wake a loop of no steps would make the short replay look slow.
    waking = median(replay_ms, 0)
    return {
        "step_ms": median(first_ms, count) / count,
        "short_step_ms": median(first_ms, short) / short,
        "replay_ms": (median(replay_ms, count) - waking) / count,
        "short_replay_ms": (median(replay_ms, short) - waking) / short,
    }


async def _on_dbos(system: System, path: Path, count: int) -> Figures:
    """With plain functions, which are its quickest."""
    from dbos import DBOS, SetWorkflowID

    @DBOS.step()
    def echo(key: str, number: int) -> int:
        return number

    @DBOS.workflow()
    def loop(key: str) -> float:
        started = time.perf_counter()
        for number in range(count):
            echo(key, number)
        return ms_since(started)

    def take(key: str) -> float:
        with SetWorkflowID(key), profiled():
            took = loop(key)

        stored = [step["output"] for step in DBOS.list_workflow_steps(key)]
        script.expect(stored, list(range(count)), f"The stored steps of {key}")
        return took

    async with system.open(path):
        times = [await asyncio.to_thread(take, key) for key in script.session_keys(LOOPS)]
    return {"step_ms": percentile(times, 50) / count}
