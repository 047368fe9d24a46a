"""`Runtime`, `Session`, `Turn` and `Watcher`. Each stands for the trio class of the same name."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

import turnkeep
from turnkeep.actors.api.watcher import Event
from turnkeep.actors.contracts.messages import Entry, Message
from turnkeep.aio.blocks import Block
from turnkeep.aio.bridge import Bridge, Stopped
from turnkeep.aio.streams import Stream, iterate

P = ParamSpec("P")
R = TypeVar("R")
Inner = TypeVar("Inner")
Outer = TypeVar("Outer")


class _Handle(Generic[Inner]):
    def __init__(self, bridge: Bridge, inner: Inner) -> None:
        self._bridge = bridge
        self._inner = inner

    def __repr__(self) -> str:
        return repr(self._inner)


def _crossing_as(
    wrap: Callable[[Bridge, R], Outer], method: Callable[Concatenate[Inner, P], Awaitable[R]]
) -> Callable[Concatenate[_Handle[Inner], P], Coroutine[Any, Any, Outer]]:
    """The asyncio method for a trio method, with the same parameters and docstring."""

    async def cross(self: _Handle[Inner], /, *args: P.args, **kwargs: P.kwargs) -> Outer:
        result = await self._bridge.in_runtime(lambda: method(self._inner, *args, **kwargs))
        return wrap(self._bridge, result)

    functools.update_wrapper(cross, method)
    return cross


def _crossing(
    method: Callable[Concatenate[Inner, P], Awaitable[R]],
) -> Callable[Concatenate[_Handle[Inner], P], Coroutine[Any, Any, R]]:
    return _crossing_as(lambda bridge, result: result, method)


class Turn(_Handle[turnkeep.Turn]):
    """An accepted message."""

    def __init__(self, bridge: Bridge, inner: turnkeep.Turn) -> None:
        super().__init__(bridge, inner)
        self.session_key = inner.session_key
        self.id = inner.id
        self.duplicate = inner.duplicate

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Turn) and self._inner == other._inner

    def __hash__(self) -> int:
        return hash(self._inner)

    wait = _crossing(turnkeep.Turn.wait)


class Watcher:
    """An async iterator, which ends when the runtime stops. A slow reader misses only passing events."""

    def __init__(self, stream: Stream[Event | int], cursor: int) -> None:
        self.cursor = cursor
        """The `seq` of the last entry given out."""
        self._stream = stream

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        """Cancelling this loses nothing."""
        try:
            event = await anext(self._stream)
        except Stopped:
            raise StopAsyncIteration from None

        assert not isinstance(event, int)
        if isinstance(event, Entry):
            self.cursor = event.seq
        return event


def _session(bridge: Bridge, inner: turnkeep.Session) -> "Session":
    return Session(bridge, inner)


class Session(_Handle[turnkeep.Session]):
    """Every method that changes something returns after the commit, or raises `Refused`.

    Such a method takes an `id`. A second call with the same id changes nothing and gets the first answer.
    If a call is cancelled, its request may be carried out all the same.
    """

    @property
    def key(self) -> str:
        return self._inner.key

    def turn(self, id: str) -> Turn:
        """A turn that was accepted earlier, perhaps by another process."""
        return Turn(self._bridge, self._inner.turn(id))

    def messages(self, *, generation: int | None = None) -> AsyncIterator[Message]:
        """All the messages of a generation, oldest first, read a page at a time."""
        return iterate(self._bridge, lambda: self._inner.messages(generation=generation))

    @asynccontextmanager
    async def watch(self, *, after: int | None = None) -> AsyncIterator[Watcher]:
        """Follow the session from now, or from past a `seq`: entries, `Delta` and `ToolOutput`."""

        async def cursor_then_events() -> AsyncIterator[Event | int]:
            async with self._inner.watch(after=after) as watcher:
                yield watcher.cursor
                async for event in watcher:
                    yield event

        stream = Stream(self._bridge, cursor_then_events)
        try:
            cursor = await anext(stream)
            assert isinstance(cursor, int)
            yield Watcher(stream, cursor)
        finally:
            stream.close()

    send = _crossing_as(Turn, turnkeep.Session.send)
    fork = _crossing_as(_session, turnkeep.Session.fork)
    abort = _crossing(turnkeep.Session.abort)
    inject = _crossing(turnkeep.Session.inject)
    history = _crossing(turnkeep.Session.history)
    status = _crossing(turnkeep.Session.status)
    reset = _crossing(turnkeep.Session.reset)
    delete = _crossing(turnkeep.Session.delete)
    compact = _crossing(turnkeep.Session.compact)
    get_state = _crossing(turnkeep.Session.get_state)
    set_state = _crossing(turnkeep.Session.set_state)
    get_note = _crossing(turnkeep.Session.get_note)
    set_note = _crossing(turnkeep.Session.set_note)
    resolve = _crossing(turnkeep.Session.resolve)
    jobs = _crossing(turnkeep.Session.jobs)
    job_output = _crossing(turnkeep.Session.job_output)
    kill_job = _crossing(turnkeep.Session.kill_job)
    schedule = _crossing(turnkeep.Session.schedule)
    unschedule = _crossing(turnkeep.Session.unschedule)


class Runtime(_Handle[turnkeep.Runtime]):
    """Get one from `open_runtime`."""

    def session(self, key: str) -> Session:
        """A key is any text. The session comes to be when something is first stored in it."""
        return Session(self._bridge, self._inner.session(key))

    def exclusive(self, name: str) -> AbstractAsyncContextManager[None]:
        """Wait to be the one gateway on this store that is inside a block of this name.

        If the gateway loses touch with the store, the block is cancelled and ends without an error.
        """
        return Block(self._bridge, lambda: self._inner.exclusive(name))

    sessions = _crossing(turnkeep.Runtime.sessions)
    search = _crossing(turnkeep.Runtime.search)
