"""Requests that arrive while their connections are busy share the next round trip."""

from collections import deque
from collections.abc import Callable, Sequence
from copy import copy
from typing import Generic, TypeVar

import trio
from attrs import Factory, define

from turnkeep.storage.contract import StoreUnavailable
from turnkeep.storage.postgres.pool import Pool
from turnkeep.storage.postgres.server import Connection

# A group closes at either size, which bounds its reply and how long its sessions are locked.
MAX_GROUP_REQUESTS = 128
MAX_GROUP_CHARACTERS = 1_000_000

_Request = TypeVar("_Request")
_Result = TypeVar("_Result")


@define(eq=False)
class _Group(Generic[_Request, _Result]):
    requests: dict[trio.lowlevel.Task, tuple[str, _Request]] = Factory(dict)
    """With their sessions' keys, by the tasks that still wait."""
    characters: int = 0
    results: dict[trio.lowlevel.Task, _Result] = Factory(dict)
    error: Exception | None = None
    scope: trio.CancelScope = Factory(trio.CancelScope)
    done: trio.Event = Factory(trio.Event)


class Groups(Generic[_Request, _Result]):
    """`send` runs on a thread. It gets requests in the order of their keys, and returns a result for each.

    So every group locks its sessions in the same order, and no two can deadlock.
    """

    def __init__(
        self,
        pool: Pool,
        send: Callable[[Connection, Sequence[_Request]], Sequence[_Result]],
        *,
        senders: int = 1,
        writing: bool = True,
    ) -> None:
        self._pool = pool
        self.send = send
        self._free_senders = senders
        self._writing = writing
        self._waiting: deque[_Group[_Request, _Result]] = deque()

    async def submit(self, key: str, request: _Request, characters: int = 0) -> _Result:
        await trio.lowlevel.checkpoint_if_cancelled()
        task = trio.lowlevel.current_task()
        group = self._open_group()
        group.requests[task] = key, request
        group.characters += characters
        try:
            await group.done.wait()
        except BaseException:
            del group.requests[task]
            if not group.requests:
                group.scope.cancel()
            raise

        if group.error is None:
            return group.results[task]
        if isinstance(group.error, StoreUnavailable):
            raise copy(group.error)

        # One faulty request must not fail its neighbours.
        [result] = await self._run([request])
        return result

    def _open_group(self) -> _Group[_Request, _Result]:
        last = self._waiting[-1] if self._waiting else None
        if last and 0 < len(last.requests) < MAX_GROUP_REQUESTS and last.characters < MAX_GROUP_CHARACTERS:
            return last

        self._waiting.append(_Group())
        if self._free_senders:
            self._free_senders -= 1
            # Not a caller's task, whose cancellation would fail the others in its group.
            trio.lowlevel.spawn_system_task(self._send_waiting)
        return self._waiting[-1]

    async def _send_waiting(self) -> None:
        while self._waiting:
            group = self._waiting.popleft()
            tasks = sorted(group.requests, key=lambda task: group.requests[task][0])
            try:
                with group.scope:
                    results = await self._run([group.requests[task][1] for task in tasks])
                    group.results = dict(zip(tasks, results, strict=True))
            except Exception as error:
                group.error = error
            group.done.set()

        self._free_senders += 1

    async def _run(self, requests: Sequence[_Request]) -> Sequence[_Result]:
        return await self._pool.run(lambda connection: self.send(connection, requests), writing=self._writing)
