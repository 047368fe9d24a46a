"""One timer for all actors. A cancel scope for each wait would cost more than the rules do."""

import heapq
import math
from collections.abc import Callable
from itertools import count

import trio


class Alarms:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()
        self._sleep = trio.CancelScope()

    def call_at(self, when: float, ring: Callable[[], None]) -> None:
        """An alarm cannot be taken back, so `ring` must do no harm when it is no longer needed."""
        heapq.heappush(self._heap, (when, next(self._order), ring))
        if when < self._sleep.deadline:
            self._sleep.deadline = when

    async def run(self) -> None:
        while True:
            while self._heap and self._heap[0][0] <= trio.current_time():
                heapq.heappop(self._heap)[2]()

            with trio.CancelScope(deadline=self._heap[0][0] if self._heap else math.inf) as self._sleep:
                await trio.sleep_forever()
