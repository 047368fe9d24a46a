"""One simulated process of a gateway, from its start to its crash or stop."""

import types
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import trio

from turnkeep.actors.harness.events import Ended, Happened, Work
from turnkeep.actors.harness.timeline import AnyEvent, Timeline, name_of

Result = TypeVar("Result")


class Process:
    """Every effect of a gateway goes through here, so that none happens after a crash."""

    def __init__(self, name: str, timeline: Timeline, at_point: Callable[[str], None] | None) -> None:
        self.name = name
        self.alive = True
        self.cut_off_until = 0.0
        self.cut_off_at_commit = 0.0
        """For how long to cut it off when it next commits."""
        self._scopes: set[trio.CancelScope] = set()
        """Of its tasks, and of the callers that wait for it."""
        self._timeline = timeline
        self._at_point = at_point

    def record(self, event: AnyEvent) -> AnyEvent:
        event.gateway = self.name
        return self._timeline.add(event)

    def elapsed(self) -> float:
        return self._timeline.elapsed()

    def kill(self) -> None:
        self.alive = False
        for scope in list(self._scopes):
            scope.cancel()

    @contextmanager
    def until_killed(self, *, shield: bool = False) -> Iterator[None]:
        """A cancel scope that `kill` cancels."""
        with trio.CancelScope(shield=shield) as scope:
            self._scopes.add(scope)
            try:
                yield
            finally:
                self._scopes.discard(scope)

    def cut_off(self, seconds: float) -> None:
        self.record(Happened(f"the gateway is cut off from the store for {seconds:g} s"))
        self.cut_off_until = trio.current_time() + seconds
        self.cut_off_at_commit = 0.0

    def pass_point(self, label: str) -> None:
        """A place at which a sweep may crash it."""
        if self._at_point and self.alive:
            self._at_point(label)

    async def do(self, work: Work, action: Callable[[], Awaitable[Result]]) -> Result:
        """Carry out an effect and record it. It has a crash point at each end, and wherever it waits."""
        name = f"{name_of(work)} in {work.key!r}" if self._at_point else ""
        self.pass_point(f"before {name}")
        if not self.alive:
            # An exception ends even a task that is shielded.
            await trio.lowlevel.checkpoint()
            raise ProcessDied

        self.record(work)
        try:
            if self._at_point:
                result = await _stepwise(action(), lambda: self.pass_point(f"inside {name}"))
            else:
                result = await action()
            work.outcome, work.result = "returned", result
            return result
        except BaseException as error:
            work.outcome = "cancelled" if _is_cancellation(error) else "raised"
            work.result = error if work.outcome == "raised" else None
            raise
        finally:
            work.ended = self.record(Ended(work, key=work.key))
            if work.outcome != "cancelled":
                self.pass_point(f"after {name}")


class ProcessDied(Exception):
    """Raised in shielded work whose gateway has crashed."""


def _is_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(trio.Cancelled) is not None
    return isinstance(error, trio.Cancelled)


@types.coroutine
def _stepwise(work: Awaitable[Result], on_wait: Callable[[], None]) -> Generator[Any, Any, Result]:
    """Await `work`, with a call each time that it yields to trio, which only ever resumes by `send`."""
    steps, resumption = work.__await__(), None
    while True:
        try:
            trap = steps.send(resumption)
        except StopIteration as stop:
            result: Result = stop.value
            return result

        on_wait()
        resumption = yield trap
