"""Keeps the requests for one key, such as a session or a chat, in the order in which they arrived."""

from collections import deque

import trio


class RequestOrder:
    """Each key has a queue. A place in it is an event, which is set once its request is done."""

    def __init__(self) -> None:
        self._queues: dict[str | None, deque[trio.Event]] = {}

    def first(self, key: str | None) -> trio.Event | None:
        """The request that is being carried out."""
        return self._queues[key][0] if key in self._queues else None

    def last(self, key: str | None) -> trio.Event | None:
        return self._queues[key][-1] if key in self._queues else None

    def join(self, key: str | None) -> trio.Event:
        place = trio.Event()
        self._queues.setdefault(key, deque()).append(place)
        return place

    def leave(self, key: str | None, place: trio.Event) -> None:
        place.set()
        self._queues[key].remove(place)
        if not self._queues[key]:
            del self._queues[key]

    async def emptied(self) -> None:
        for queue in [queue[-1] for queue in self._queues.values()]:
            await queue.wait()
