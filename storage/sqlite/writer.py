"""The one thread that writes. Whatever arrives during an fsync shares the next one."""

import logging
import os
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import trio
from attrs import define

from turnkeep.storage.contract import Commit, OutcomeUnknown
from turnkeep.storage.refusals import already_closed
from turnkeep.storage.sqlite import search
from turnkeep.storage.sqlite.changes import Change, Owned, apply
from turnkeep.storage.sqlite.files import BUSY_SECONDS, explain

logger = logging.getLogger("turnkeep.storage")

MAX_GROUP_ROWS = 2_048
"""A group closes at this size, which bounds how long its first write waits."""

QUIET_SECONDS = 0.25
"""The search index is updated after this long without a write."""

MAX_BACKLOG_ROWS = 2_000
"""Past this many rows it is updated under load too, since a search reads through all that the index lacks."""

SHARE_UNDER_LOAD = 0.1
"""The most of the writer's time that upkeep takes while commits keep coming."""

MAX_WAL_BYTES = 64 * 2**20
RETRY_SECONDS = 5.0
CLOSING_SECONDS = 2.0

_WAL_CHECK_SECONDS = 1.0
_READER_WAIT_MILLISECONDS = 100


@define
class _Write:
    change: Change
    task: trio.lowlevel.Task
    result: Any = None


class Writer:
    def __init__(self, connection: sqlite3.Connection, path: str) -> None:
        self.owned: dict[str, Owned] = {}
        """Changed only by the writer's thread."""
        self._connection = connection
        self._path = path
        self._token = trio.lowlevel.current_trio_token()
        self._arrivals: SimpleQueue[_Write | None] = SimpleQueue()
        self._waiting: deque[_Write] = deque()
        self._accepting = True
        self._thread = threading.Thread(target=self._run, name="turnkeep-sqlite-writer", daemon=True)
        self._thread.start()

    async def submit(self, change: Change) -> Any:
        """Write a change durably. Once it is queued it will land, so the wait cannot be cancelled."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if not self._accepting:
            raise already_closed(self._path)

        write = _Write(change, trio.lowlevel.current_task())
        self._arrivals.put(write)
        await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)

        if isinstance(write.result, Exception):
            raise write.result
        return write.result

    async def stop(self) -> None:
        """Finish the queued writes, and end the thread."""
        self._accepting = False
        self._arrivals.put(None)
        await trio.to_thread.run_sync(self._thread.join, limiter=trio.CapacityLimiter(1))

    def _run(self) -> None:
        upkeep = Upkeep(self._connection, self._path)
        is_open = True
        while is_open or self._waiting:
            if is_open:
                is_open = self._gather(0 if self._waiting else upkeep.wait)

            if group := self._next_group():
                self._apply(group)
                with suppress(trio.RunFinishedError):
                    self._token.run_sync_soon(_wake, group)
                upkeep.after_group(write.change for write in group)
            elif is_open:
                upkeep.step()

        upkeep.finish()

    def _gather(self, timeout: float | None) -> bool:
        """Take all that has arrived. Returns False once the store is closing."""
        try:
            write = self._arrivals.get(timeout=timeout)
        except Empty:
            return True

        while write is not None:
            self._waiting.append(write)
            if self._arrivals.empty():
                return True
            write = self._arrivals.get()

        return False

    def _next_group(self) -> list[_Write]:
        """The oldest writes, at most one for each session: a second depends on the first one's outcome."""
        group: dict[str, _Write] = {}
        rows = 0
        while self._waiting and rows < MAX_GROUP_ROWS and self._waiting[0].change.key not in group:
            write = self._waiting.popleft()
            group[write.change.key] = write
            rows += 1 + (len(write.change.rows) if isinstance(write.change, Commit) else 0)

        return list(group.values())

    def _apply(self, group: list[_Write]) -> None:
        try:
            results = apply(self._connection, self.owned, [write.change for write in group])
        except Exception as error:
            self._fail(group, error)
        else:
            for write in group:
                write.result = results.get(write.change.key)

    def _fail(self, group: list[_Write], error: Exception) -> None:
        is_locked = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
        concerns_all = is_locked or isinstance(explain(error, self._path), OutcomeUnknown)
        for write in group:
            if concerns_all or len(group) == 1:
                write.result = explain(error, self._path)
                write.result.__cause__ = error
            else:
                # One faulty or huge commit must not fail its neighbours.
                self._apply([write])


class Upkeep:
    """What the writer does between groups: it updates the search index, and keeps the WAL short."""

    def __init__(self, connection: sqlite3.Connection, path: str) -> None:
        self._connection = connection
        self._path = path
        self._backlog = 0
        self._is_erasing = False
        self._next_wal_check = 0.0
        self._next_attempt = 0.0
        self.wait: float | None = QUIET_SECONDS
        """How long the writer may wait for a write before it calls `step`. None is for ever."""

    def after_group(self, changes: Iterable[Change]) -> None:
        for change in changes:
            if isinstance(change, Commit):
                self._backlog += len(change.rows)
                self._is_erasing |= change.erase_through > 0

        now = time.monotonic()
        # Erased text must not wait for a quiet moment.
        if (self._is_erasing or self._backlog > MAX_BACKLOG_ROWS) and now >= self._next_attempt:
            self.step()
        self.wait = QUIET_SECONDS

        if now >= self._next_wal_check:
            self._next_wal_check = now + _WAL_CHECK_SECONDS
            self._bound_wal()

    def step(self) -> None:
        start = time.monotonic()
        try:
            work = search.catch_up(self._connection)
        except Exception as error:  # Nothing here may end the thread that every commit needs.
            logger.warning("The search index of %s is behind, and will be tried again: %s", self._path, error)
            self._next_attempt = time.monotonic() + RETRY_SECONDS
            self.wait = RETRY_SECONDS
            return

        if work != "erasing":
            self._is_erasing = False
            self._backlog = max(0, self._backlog - search.BATCH_ROWS) if work == "unindexed" else 0

        self._next_attempt = start + (time.monotonic() - start) / SHARE_UNDER_LOAD
        self.wait = 0 if work else None

    def finish(self) -> None:
        """Catch up for a moment. The next start does the rest."""
        deadline = time.monotonic() + CLOSING_SECONDS
        with suppress(sqlite3.Error):
            while time.monotonic() < deadline and search.catch_up(self._connection):
                pass

    def _bound_wal(self) -> None:
        """SQLite restarts the WAL only at a moment with no reader, and overlapping readers leave none."""
        with suppress(OSError, sqlite3.Error):
            if os.path.getsize(f"{self._path}-wal") > MAX_WAL_BYTES:
                self._connection.execute(f"PRAGMA busy_timeout = {_READER_WAIT_MILLISECONDS}")
                try:
                    self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                finally:
                    self._connection.execute(f"PRAGMA busy_timeout = {int(BUSY_SECONDS * 1000)}")


def _wake(group: list[_Write]) -> None:
    for write in group:
        trio.lowlevel.reschedule(write.task)
