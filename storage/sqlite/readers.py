"""Connections that only read. In WAL mode they never wait for the writer."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import trio

from turnkeep.storage.refusals import already_closed
from turnkeep.storage.sqlite.files import connect_reader, explained

MAX_READER_THREADS = 4

Values = Sequence[Any] | Mapping[str, Any]

_Result = TypeVar("_Result")


class Readers:
    def __init__(self, path: str) -> None:
        self._path = path
        self._threads = trio.CapacityLimiter(MAX_READER_THREADS)
        self._idle: list[sqlite3.Connection] = []
        self._on_loop: sqlite3.Connection | None = None
        self._is_closed = False

    async def look_up(self, query: str, values: Values) -> list[Any]:
        return await self.run_on_loop(lambda connection: connection.execute(query, values).fetchall())

    async def run_on_loop(self, read: Callable[[sqlite3.Connection], _Result]) -> _Result:
        """For finding a few rows by their keys, which is quicker than using a thread."""
        await trio.lowlevel.checkpoint()
        if not self._is_closed:
            # This connection waits for no lock. After any fault a thread tries again, and reports it.
            with suppress(sqlite3.Error):
                self._on_loop = self._on_loop or connect_reader(self._path, busy_seconds=0)
                return read(self._on_loop)

        return await self.run(read)

    async def fetch(self, query: str, values: Values) -> list[Any]:
        return await self.run(lambda connection: connection.execute(query, values).fetchall())

    async def run(self, read: Callable[[sqlite3.Connection], _Result]) -> _Result:
        """Read on a thread. Cancellation waits for a read that has started."""
        return await trio.to_thread.run_sync(self._run, read, limiter=self._threads)

    async def close(self) -> None:
        self._is_closed = True
        for _ in range(MAX_READER_THREADS):
            await self._threads.acquire_on_behalf_of(object())

        for connection in (*self._idle, self._on_loop):
            if connection is not None:
                connection.close()

        # One more token, so that a read after closing raises and does not wait for ever.
        self._threads.total_tokens += 1

    def _run(self, read: Callable[[sqlite3.Connection], _Result]) -> _Result:
        if self._is_closed:
            raise already_closed(self._path)

        with explained(self._path):
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = connect_reader(self._path)

            try:
                return read(connection)
            finally:
                self._idle.append(connection)
