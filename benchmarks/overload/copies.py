"""Fills a store with copies of one session, which is much quicker than taking each through its turns."""

from collections.abc import Awaitable, Callable
from typing import Any

from attrs import evolve

import turnkeep
from benchmarks.overload.stage import Stage
from benchmarks.systems.runtime import for_each
from turnkeep.storage.contract import Commit
from turnkeep.storage.locations import open_store
from turnkeep.storage.memory import MemoryStore

AT_ONCE = 500


class _Recorder(MemoryStore):
    def __init__(self) -> None:
        super().__init__()
        self.recorded: list[Commit] = []

    async def commit(self, commit: Commit) -> None:
        await super().commit(commit)
        self.recorded.append(commit)


async def store_copies(
    stage: Stage, keys: list[str], live: Callable[[turnkeep.Session], Awaitable[object]], **options: Any
) -> None:
    """Each is as `live` leaves a session."""
    recorder = _Recorder()
    async with stage.open(store=recorder, **options) as runtime:
        await live(runtime.session("original"))
        commits = list(recorder.recorded)

    rows = [row for commit in commits for row in commit.rows]
    whole = evolve(commits[-1], revision=commits[0].revision, rows=rows)

    async with open_store(stage.store) as store:

        async def copy(key: str) -> None:
            claim = await store.claim(key)
            await store.commit(evolve(whole, key=key, epoch=claim.epoch))
            await store.release(key, claim.epoch)

        for first in range(0, len(keys), AT_ONCE):
            await for_each(keys[first : first + AT_ONCE], copy)
