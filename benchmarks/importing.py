"""Import speed and memory by length, and what an import or export costs a neighbouring session.

Run `python -m benchmarks.importing`. Each measurement has a fresh process and a fresh SQLite store.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import trio

import turnkeep
from tests.support.transcripts import conversation, stubbed, transcript
from turnkeep.actors.transcripts import export, import_transcript

WORDS = "The quick brown fox jumps over the lazy dog, and the build is green again. " * 4
NEIGHBOUR_MESSAGES = 17_000
SOLO_TURNS = 300


class InstantModel:
    name = "instant"

    async def complete(self, request: turnkeep.ModelRequest, on_text: object) -> turnkeep.ModelReply:
        if request.purpose == "reply" and request.messages[-1].role == "user":
            return turnkeep.ModelReply((turnkeep.ToolCall("call", "nothing", "{}"),))
        return turnkeep.ModelReply((turnkeep.Text("a" * 400),))


@turnkeep.tool
async def nothing() -> str:
    """Do nothing."""
    return "ok"


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


async def seconds(work: Awaitable[object]) -> float:
    start = time.perf_counter()
    await work
    return time.perf_counter() - start


async def import_exactly(session: turnkeep.Session, path: Path, count: int) -> None:
    added = (await import_transcript(session, path)).added
    assert added == count, f"added {added} messages, not {count}"


async def export_exactly(session: turnkeep.Session, count: int) -> None:
    lines = 0
    async for _ in export(session):
        lines += 1
    assert lines == count + 1, f"exported {lines} lines for {count} messages"


async def throughput(folder: Path, count: int) -> str:
    original = transcript(folder / "original.jsonl", conversation(count, words=WORDS))
    rewritten = transcript(folder / "new.jsonl", map(stubbed, conversation(count, words=WORDS)), prefix="r")

    async with turnkeep.open_runtime(store=folder / "state.db") as runtime:
        session = runtime.session("imported")
        before = peak_mib()
        first = await seconds(import_exactly(session, original, count))
        grown = peak_mib() - before
        again = await seconds(import_exactly(session, rewritten, 0))
        exported = await seconds(export_exactly(session, count))

    return (
        f"{count:>9,} {original.stat().st_size / 2**20:>9.1f} {grown:>11.1f} "
        f"{count / first:>9,.0f} {count / again:>12,.0f} {count / exported:>9,.0f}"
    )


async def turn(session: turnkeep.Session) -> None:
    outcome = await (await session.send("q" * 200)).wait()
    assert outcome.status == "answered", outcome.text


async def turns_beside(session: turnkeep.Session, work: Callable[[], Awaitable[None]]) -> list[float]:
    done = trio.Event()

    async def run() -> None:
        await work()
        done.set()

    times = []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(run)
        while not done.is_set():
            times.append(await seconds(turn(session)))
    return times


async def neighbour(folder: Path, count: int) -> str:
    path = transcript(folder / "original.jsonl", conversation(count, words=WORDS))

    store = folder / "state.db"
    async with turnkeep.open_runtime(store=store, model=InstantModel(), tools=[nothing]) as runtime:
        large = runtime.session("imported")
        await turn(runtime.session("warm-up"))
        times = {
            "alone": [await seconds(turn(runtime.session("alone"))) for _ in range(SOLO_TURNS)],
            "import": await turns_beside(runtime.session("a"), lambda: import_exactly(large, path, count)),
            "export": await turns_beside(runtime.session("b"), lambda: export_exactly(large, count)),
        }

    p99 = {name: statistics.quantiles(turns, n=100, method="inclusive")[-1] for name, turns in times.items()}
    return "\n".join(
        f"{name:>9} {len(turns):>9} {statistics.median(turns) * 1000:>11.1f} {p99[name] * 1000:>9.1f} "
        f"{p99[name] / p99['alone']:>12.1f}"
        for name, turns in times.items()
    )


def in_fresh_process(measure: Callable[[Path, int], Awaitable[Any]], count: int) -> Any:
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context) as pool:
        return pool.submit(trio.run, measure, Path(folder), count).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, nargs="*", default=[17_000, 51_000, 170_000])
    sizes = parser.parse_args().messages

    print(" messages  file MiB  memory MiB  import/s  re-import/s  export/s")
    for count in sizes:
        print(in_fresh_process(throughput, count), flush=True)

    print("\n   beside     turns      p50 ms    p99 ms  p99 / alone")
    print(in_fresh_process(neighbour, NEIGHBOUR_MESSAGES))


if __name__ == "__main__":
    main()
