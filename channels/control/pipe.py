"""The byte stream under a WebSocket, for the server and the client.

Cancelling a blocked write would leave half a frame on the wire. So writes only join a buffer, which one
task empties, and frames that are ready together share a system call.

trio-websocket does the handshakes, reads messages and answers pings. Outgoing frames are made here,
because its `send_message`, `ping` and `aclose` all wait, and a request must be answerable without waiting.
"""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import trio
from wsproto.frame_protocol import CloseReason, FrameProtocol

from turnkeep.actors.kernel.nurseries import background

SLICE_BYTES = 64 * 1024
ROOM_BYTES = 1024 * 1024
LINGER_SECONDS = 1.0

BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError)


class Pipe(trio.abc.Stream):
    def __init__(self, stream: trio.abc.Stream, *, client: bool, replay: bytes, most_unread: float) -> None:
        self.allowance = math.inf
        """How many more bytes the peer may send. Past that, the pipe closes with code 1009."""
        self.heard_at = trio.current_time()
        self.dropped = ""
        """Why the peer was given up, if it was."""
        self.scope = trio.CancelScope()
        self.on_hang_up: Callable[[], None] = lambda: None

        self._stream = stream
        self._framing = FrameProtocol(client=client, extensions=[])
        self._replay = replay
        self._most_unread = most_unread
        self._buffer = bytearray()
        self._closing = False
        self._writer = trio.lowlevel.ParkingLot()
        self._waiting_for_room = trio.lowlevel.ParkingLot()

    def send_text(self, text: str) -> None:
        """Never waits, so frames go out in the order of the calls."""
        self._write(self._framing.send_data(text))

    def send_ping(self) -> None:
        self._write(self._framing.ping())

    def send_close(self, code: int, reason: str) -> None:
        self._write(self._framing.close(code, reason))
        self._closing = True

    async def room(self) -> None:
        """Wait until the peer has taken most of what was sent. Not a checkpoint if it has."""
        while len(self._buffer) > min(ROOM_BYTES, self._most_unread / 2):
            await self._waiting_for_room.park()

    def drop(self, why: str) -> None:
        self.dropped = self.dropped or why
        self._closing = True
        self._buffer.clear()
        self.scope.cancel()

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        self._write(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self.room()

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        if self._replay:
            data, self._replay = self._replay, b""
            return data
        if self._closing:
            return b""

        try:
            received = await self._stream.receive_some(SLICE_BYTES)
        except BROKEN:
            received = b""
        if not received:
            self.on_hang_up()

        self.heard_at = trio.current_time()
        self.allowance -= len(received)
        if self.allowance < 0:
            self.send_close(CloseReason.MESSAGE_TOO_BIG, "The frame is too large.")
            return b""
        return received

    async def aclose(self) -> None:
        self._closing = True

    def _write(self, data: bytes | bytearray | memoryview) -> None:
        if len(self._buffer) > self._most_unread:
            self.drop(f"it left more than {self._most_unread:,} bytes unread")
        elif not self._closing:
            self._buffer += data
            self._writer.unpark()

    async def finish(self) -> None:
        """Take no more, and give the peer a moment to read the rest."""
        self._closing = True
        with trio.move_on_after(LINGER_SECONDS):
            while self._buffer or not self._writer:
                await self._waiting_for_room.park()

    async def keep_writing(self, stall_seconds: float) -> None:
        """A deadline that passes during a write which succeeds only shows that this process was paused."""
        while True:
            with trio.CancelScope() as stalled:
                while not stalled.cancel_called:
                    await self._write_next(stalled, stall_seconds)
            if stalled.cancelled_caught:
                return self.drop(f"it read nothing for {stall_seconds:g} s")

    async def _write_next(self, stalled: trio.CancelScope, stall_seconds: float) -> None:
        """It moves one deadline, since a cancel scope for each write would cost more than the write."""
        stalled.deadline = math.inf
        while not self._buffer:
            self._waiting_for_room.unpark_all()
            await self._writer.park()

        data = self._buffer[:SLICE_BYTES]
        del self._buffer[:SLICE_BYTES]
        stalled.relative_deadline = stall_seconds
        try:
            await self._stream.send_all(data)
        except BROKEN:
            # What the peer sent before it left is still to be read.
            self._buffer.clear()

        if len(self._buffer) <= ROOM_BYTES:
            self._waiting_for_room.unpark_all()


@asynccontextmanager
async def open_pipe(
    stream: trio.abc.Stream,
    *,
    client: bool,
    replay: bytes = b"",
    most_unread: float = math.inf,
    stall_seconds: float = math.inf,
) -> AsyncIterator[Pipe]:
    """`replay` is read first. The block is cancelled if the peer is dropped; leaving it flushes."""
    pipe = Pipe(stream, client=client, replay=replay, most_unread=most_unread)
    with pipe.scope:
        async with background() as nursery:
            nursery.start_soon(pipe.keep_writing, stall_seconds)
            yield pipe
            await pipe.finish()


async def linger(stream: trio.abc.Stream) -> None:
    """Read until the peer hangs up. Closing with bytes unread would reset it before it saw our last ones."""
    with trio.move_on_after(LINGER_SECONDS), suppress(*BROKEN):
        if isinstance(stream, trio.abc.HalfCloseableStream):
            await stream.send_eof()
        while await stream.receive_some():
            pass
