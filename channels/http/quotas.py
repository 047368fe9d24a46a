"""A caller's share of the gateway. The limits are those of one WebSocket, over all its HTTP connections."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

import trio

from turnkeep.channels.control.protocol.frames import RATE_LIMITED
from turnkeep.channels.control.server.dispatch import OPEN_FRAMES
from turnkeep.channels.control.settings import ControlLimits
from turnkeep.channels.http.problems import Problem


class Quotas:
    def __init__(self) -> None:
        self._second = 0
        self._in_second: Counter[Hashable] = Counter()
        self._requests: Counter[Hashable] = Counter()
        self._bytes: Counter[Hashable] = Counter()

    @contextmanager
    def open_request(self, caller: Hashable, limits: ControlLimits) -> Iterator[Callable[[int], None]]:
        """Yields a function that counts bytes of the request's body. Both raise `Problem` past a limit."""
        self._count(caller, limits.requests_a_second)
        if self._requests[caller] >= limits.open_requests:
            raise Problem("BUSY", f"This caller has {limits.open_requests:,} requests open. Wait for some.")
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            held += size
            self._bytes[caller] += size
            if self._bytes[caller] > OPEN_FRAMES * limits.frame_bytes:
                raise Problem("BUSY", "This caller's open requests are too large together. Wait for some.")

        self._requests[caller] += 1
        try:
            yield hold
        finally:
            self._requests[caller] -= 1
            self._bytes[caller] -= held
            if not self._requests[caller]:
                del self._requests[caller], self._bytes[caller]

    def _count(self, caller: Hashable, rate: int) -> None:
        if (second := int(trio.current_time())) != self._second:
            self._second, self._in_second = second, Counter()

        self._in_second[caller] += 1
        if self._in_second[caller] > rate:
            raise Problem(
                RATE_LIMITED, f"A caller may send {rate:,} requests a second. Send this one again shortly."
            )
