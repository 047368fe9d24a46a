"""The writer under a WebSocket gives up on a peer that stalls, and on no other."""

import trio
from trio.testing import MemorySendStream

from turnkeep.channels.control.pipe import open_pipe

STALL_SECONDS = 10


class FrozenWhileWriting:
    """As a socket does, it finishes a write that has begun."""

    def __init__(self, clock):
        self.clock, self.written = clock, b""

    async def send_all(self, data):
        await trio.lowlevel.checkpoint_if_cancelled()
        self.written += data
        self.clock.jump(2 * STALL_SECONDS)
        await trio.lowlevel.cancel_shielded_checkpoint()


async def test_a_pause_of_this_process_during_a_write_drops_no_peer(mock_clock):
    stream = FrozenWhileWriting(mock_clock)
    async with open_pipe(stream, client=False, stall_seconds=STALL_SECONDS) as pipe:
        for data in (b"one ", b"two"):
            await pipe.send_all(data)
            await trio.testing.wait_all_tasks_blocked()

    assert (pipe.dropped, stream.written) == ("", b"one two")


async def test_a_peer_that_reads_nothing_is_dropped(autojump_clock):
    stream = MemorySendStream(send_all_hook=trio.sleep_forever)
    async with open_pipe(stream, client=False, stall_seconds=STALL_SECONDS) as pipe:
        await pipe.send_all(b"one")
        await trio.sleep_forever()

    assert pipe.dropped == "it read nothing for 10 s"
