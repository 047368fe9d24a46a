"""Connection pools. psycopg blocks, so statements run on threads."""

import math
import select
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

import trio

from turnkeep.storage.postgres.server import Connection, Server
from turnkeep.storage.refusals import already_closed

STATEMENT_SECONDS = 60.0
"""A connection that is silent for this long is given up."""

_Result = TypeVar("_Result")


class ThreadedConnection:
    """One connection, made on first use. The event loop may drop it while a thread waits on it."""

    def __init__(self, server: Server) -> None:
        self.connection: Connection | None = None
        self._server = server
        self._socket: socket.socket | None = None
        self._resources = ExitStack()
        self._in_use = threading.Lock()
        self._is_dropped = False

    async def run(self, work: Callable[[Connection], _Result], *, writing: bool = False) -> _Result:
        """After any exception, cancellation included, the connection is dropped."""
        try:
            # A limiter of its own, so that users' slow tools cannot use up the store's threads.
            return await trio.to_thread.run_sync(
                self._run, work, writing, abandon_on_cancel=True, limiter=trio.CapacityLimiter(math.inf)
            )
        except BaseException:
            self.drop()
            raise

    def is_stale(self) -> bool:
        """An idle connection has nothing to read, unless the server has closed it."""
        assert self._socket is not None
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(0))

    def drop(self) -> None:
        self._is_dropped = True
        if not self._close_if_idle() and self._socket is not None:
            # This wakes the thread, which then closes the connection.
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def _run(self, work: Callable[[Connection], _Result], writing: bool) -> _Result:
        try:
            with self._in_use:
                connection = self.connection or self._connect()
                if self._is_dropped:
                    raise already_closed(self._server.place)
                with self._server.explained(writing=writing):
                    return work(connection)
        finally:
            if self._is_dropped:
                self._close_if_idle()

    def _connect(self) -> Connection:
        self.connection = self._server.connect()
        self._resources.callback(self.connection.close)
        # A descriptor of our own: libpq may close its one at any time, and the number be used again.
        self._socket = self._resources.enter_context(
            socket.socket(fileno=socket.dup(self.connection.fileno()))
        )
        return self.connection

    def _close_if_idle(self) -> bool:
        if not self._in_use.acquire(blocking=False):
            return False

        self._resources.close()
        self._in_use.release()
        return True


class Pool:
    """Up to `size` connections, first come first served. One that fails is replaced at the next use."""

    def __init__(self, server: Server, size: int, timeout: float = STATEMENT_SECONDS) -> None:
        self._server = server
        self._timeout = timeout
        self._slots = trio.Semaphore(size)
        self._idle: list[ThreadedConnection] = []
        self._is_closed = False

    async def fetch(self, statement: str, *values: Any, writing: bool = False) -> list[Any]:
        return await self.run(
            lambda connection: connection.execute(statement, values).fetchall(), writing=writing
        )

    async def run(
        self, work: Callable[[Connection], _Result], *, writing: bool = False, keep: bool = True
    ) -> _Result:
        """Without `keep`, the connection is closed afterwards."""
        async with self._slots:
            threaded = self._take()
            with trio.move_on_after(self._timeout):
                result = await threaded.run(work, writing=writing)
                if keep and not self._is_closed:
                    self._idle.append(threaded)
                else:
                    threaded.drop()
                return result

        raise self._server.unavailable(f"no answer in {self._timeout:g} s.", may_have_landed=writing)

    def close(self) -> None:
        self._is_closed = True
        while self._idle:
            self._idle.pop().drop()

    def _take(self) -> ThreadedConnection:
        if self._is_closed:
            raise already_closed(self._server.place)

        while self._idle:
            threaded = self._idle.pop()
            if not threaded.is_stale():
                return threaded
            threaded.drop()

        return ThreadedConnection(self._server)
