"""When a model's stream is read.

Waking for a token, and passing it on, costs several times as much as reading it. So when many replies stream
at once, each is read at intervals, and the text that came meanwhile goes on as one piece.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from turnkeep.actors.models.partial_reply import PartialReply

FEW_STREAMS = 8
TICK_SECONDS = 0.08

# Past so many streams a tick's work would fill the tick, and new messages would wait behind it.
STREAMS_IN_A_TICK = 120

# A tick wakes its streams a few at a time, so that one's text goes out while the others are being read.
READ_AT_ONCE = 10

# After a read this large, more is probably waiting.
BACKLOG_BYTES = 16 * 1024

_streaming: set[PartialReply] = set()
_TICK = trio.lowlevel.RunVar[trio.lowlevel.ParkingLot | None]("tick", None)


@contextmanager
def streaming(partial: PartialReply) -> Iterator[None]:
    _streaming.add(partial)
    try:
        yield
    finally:
        _streaming.remove(partial)


async def pause(partial: PartialReply, last_read: int) -> bool:
    """Before the next read. Returns whether it has waited, which it never does for a reply's first token."""
    partial.release_text()
    if len(_streaming) <= FEW_STREAMS or not partial.is_under_way or last_read >= BACKLOG_BYTES:
        return False

    await _next_tick().park()
    partial.hold_text()
    return True


def _next_tick() -> trio.lowlevel.ParkingLot:
    """One timer for all streams, since one for each would cost as much as the reading."""
    waiting = _TICK.get()
    if waiting is None:
        _TICK.set(waiting := trio.lowlevel.ParkingLot())
        trio.lowlevel.spawn_system_task(_tick, waiting)
    return waiting


async def _tick(waiting: trio.lowlevel.ParkingLot) -> None:
    ticks = math.ceil(len(_streaming) / STREAMS_IN_A_TICK)
    await trio.sleep_until((trio.current_time() // TICK_SECONDS + ticks) * TICK_SECONDS)
    _TICK.set(None)
    while waiting:
        waiting.unpark(count=READ_AT_ONCE)
        await trio.lowlevel.checkpoint()
