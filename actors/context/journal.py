"""Reads sessions from the store. It needs no actor, so it works beside a gateway and without one."""

import json
from collections.abc import AsyncIterator

import trio

from turnkeep.actors.contracts.entries import KINDS, Queued
from turnkeep.actors.contracts.messages import Entry, Message, Status
from turnkeep.actors.contracts.refusal import Refused
from turnkeep.actors.session.codec import decode_state, from_row
from turnkeep.actors.session.erasure import generation_mark
from turnkeep.actors.session.jobs import job_mark
from turnkeep.actors.session.state import State
from turnkeep.actors.session.turns import turn_mark
from turnkeep.storage.contract import Store

PAGE = 100

# Other sessions wait while rows are decoded, and a turn needs the event loop some twenty times.
DECODED_AT_ONCE = 10

# Yielding is not enough: the store's thread gets the interpreter only while the event loop sleeps.
READ_BETWEEN_RESTS = 50
REST_SECONDS = 0.001


class Journal:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def state(self, key: str) -> State:
        snapshot = await self._store.snapshot(key)
        return decode_state(snapshot.state if snapshot else None)

    async def states(
        self, *, prefix: str = "", after: str | None = None, limit: int, waking: bool = False
    ) -> list[tuple[str, State]]:
        snapshots = await self._store.sessions(prefix=prefix, after=after, limit=limit, waking=waking)
        return [(snapshot.key, decode_state(snapshot.state)) for snapshot in snapshots]

    async def entry(self, key: str, seq: int) -> Entry | None:
        rows = await self._store.read(key, after=seq - 1, before=seq + 1, limit=1)
        return from_row(rows[0]) if rows else None

    async def message(self, key: str, seq: int) -> Message | None:
        entry = await self.entry(key, seq)
        if isinstance(entry, Queued):
            return entry.message
        return entry if isinstance(entry, Message) else None

    async def entries(
        self, key: str, *, after: int, through: int, only: type[Entry] | None = None
    ) -> AsyncIterator[Entry]:
        """Oldest first, a page at a time, without holding up other sessions."""
        while after < through:
            kind = KINDS[only] if only else None
            rows = await self._store.read(key, after=after, before=through + 1, limit=PAGE, kind=kind)
            after = rows[-1].seq if len(rows) == PAGE else through

            for count, row in enumerate(rows, 1):
                yield from_row(row)
                if count % DECODED_AT_ONCE == 0:
                    await trio.lowlevel.checkpoint()

    async def messages(self, key: str, first: int, last: int) -> AsyncIterator[Message]:
        """For a hook or a caller, who may read any number of them, so it rests now and then."""
        count = 0
        async for entry in self.entries(key, after=first - 1, through=last, only=Message):
            assert isinstance(entry, Message)
            yield entry
            count += 1
            if count % READ_BETWEEN_RESTS == 0:
                await trio.sleep(REST_SECONDS)

    async def latest(
        self, key: str, *, after: int, through: int, limit: int, only: type[Entry] | None = None
    ) -> list[Entry]:
        """The last entries of a range, oldest first."""
        kind = KINDS[only] if only else None
        rows = await self._store.read(
            key, after=after, before=through + 1, limit=limit, kind=kind, newest=True
        )
        return [from_row(row) for row in rows]

    async def span(self, key: str, state: State, generation: int | None) -> tuple[int, int]:
        """The first and last `seq` of a generation, by default the present one."""
        if generation is None or generation == state.generation:
            return state.first_seq, state.seq
        if not 1 <= generation < state.generation:
            raise Refused(
                f"There is no generation {generation}. The latest is {state.generation}.", "not_found"
            )
        if state.erasure and generation <= state.erasure.generation:
            raise Refused(f"Generation {generation} has been erased.", "not_found")

        first, last, *_ = json.loads(await self._mark(key, generation_mark(generation)))
        return first, last

    async def settlement(self, key: str, turn_id: str) -> tuple[int, Status] | None:
        """The `seq` of the message that settled a turn, and its status."""
        found = json.loads(await self._mark(key, turn_mark(turn_id)))
        return (found[0], found[1]) if found else None

    async def job_result(self, key: str, state: State, job_id: str) -> Message | None:
        seq = json.loads(await self._mark(key, job_mark(job_id)))
        return await self.message(key, seq) if seq and seq > erased_through(state) else None

    async def search(
        self, words: str, *, key: str | None = None, prefix: str = "", limit: int
    ) -> list[tuple[str, Message]]:
        hits = await self._store.search(words, key=key, prefix=prefix, limit=limit)
        erased = {name: erased_through(await self.state(name)) for name in dict(hits)}
        entries = [(name, from_row(row)) for name, row in hits if row.seq > erased[name]]
        return [(name, entry) for name, entry in entries if isinstance(entry, Message)]

    async def _mark(self, key: str, name: str) -> str:
        return (await self._store.marks(key, [name])).get(name, "null")


def erased_through(state: State) -> int:
    """Entries up to this one count as gone, also while a hook still reads them."""
    return state.erasure.through if state.erasure else 0
