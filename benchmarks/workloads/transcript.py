"""`transcript`: a long conversation is imported, imported again after a rewrite, and exported."""

import time
from pathlib import Path

import turnkeep
from benchmarks import script
from benchmarks.meters import STORE, Figures, profiled, resident_bytes
from benchmarks.sizes import Size
from tests.support.transcripts import conversation, stubbed, transcript
from turnkeep.transcripts import export, import_transcript

WORDS = "The quick brown fox jumps over the lazy dog, and the build is green again. " * 4
LONGER_BY = 3


async def transfer(folder: Path, size: Size) -> Figures:
    count = size.long_messages
    original = transcript(folder / "original.jsonl", conversation(count, words=WORDS))
    rewritten = transcript(folder / "new.jsonl", map(stubbed, conversation(count, words=WORDS)), prefix="r")

    async with turnkeep.open_runtime(store=folder / STORE) as runtime:
        session = runtime.session("imported")
        first = await _first_import(session, original, count)
        again = await _import_seconds(session, rewritten, 0)
        exported = await _export_seconds(session, count)

    return first | {"reimports_per_second": count / again, "exports_per_second": count / exported}


async def longer(folder: Path, size: Size) -> Figures:
    """It shows how memory grows with the length."""
    count = LONGER_BY * size.long_messages
    path = transcript(folder / "original.jsonl", conversation(count, words=WORDS))
    async with turnkeep.open_runtime(store=folder / STORE) as runtime:
        return await _first_import(runtime.session("imported"), path, count)


async def _first_import(session: turnkeep.Session, path: Path, count: int) -> Figures:
    before = resident_bytes(peak=True)
    with profiled():
        seconds = await _import_seconds(session, path, count)
    return {"imports_per_second": count / seconds, "grown_mib": (resident_bytes(peak=True) - before) / 2**20}


async def _import_seconds(session: turnkeep.Session, path: Path, new: int) -> float:
    started = time.perf_counter()
    script.expect((await import_transcript(session, path)).added, new, f"What {path.name} added")
    return time.perf_counter() - started


async def _export_seconds(session: turnkeep.Session, count: int) -> float:
    started = time.perf_counter()
    lines = sum([1 async for _ in export(session)])
    script.expect(lines - 1, count, "The number of lines after the export's header")
    return time.perf_counter() - started
