"""A view that catches up with the store while more is being committed."""

from turnkeep import Message, Text
from turnkeep.actors.context.live_view import LiveView
from turnkeep.actors.session.state import State


def message(seq):
    return Message("user", (Text(str(seq)),), seq=seq)


class GrowingLog:
    """Another entry is committed during each of the first reads."""

    def __init__(self):
        self.seq = 3
        self.view = LiveView(self, "key", State(seq=self.seq), 10_000)

    async def entries(self, key, *, after, through, whole):
        if self.seq < 20:
            self.seq += 1
            self.view.committed(State(seq=self.seq), [message(self.seq)])

        for seq in range(after + 1, through + 1):
            yield message(seq)


async def test_it_does_not_chase_what_is_committed_while_it_reads_and_misses_none_of_it():
    log = GrowingLog()

    assert [each.seq for each in (await log.view.current()).messages] == [1, 2, 3]
    assert [each.seq for each in (await log.view.current()).messages] == [1, 2, 3, 4]
