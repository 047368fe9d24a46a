"""Agents for the clients to talk to."""

from contextlib import asynccontextmanager

import trio

import turnkeep
from tests.support.control import TOKEN
from turnkeep.control import ControlSettings, open_control


class Stumbler:
    """Writes "First " and fails once `stumble` is set. Its next attempt writes `again`."""

    name = "test:stumbler"

    def __init__(self, again):
        self.stumble = trio.Event()
        self._again = again

    async def complete(self, request, on_text):
        if not self.stumble.is_set():
            on_text("First ")
            await self.stumble.wait()
            raise turnkeep.ModelError("Overloaded.", retry_after=0.01)

        for letter in self._again:
            on_text(letter)
        return turnkeep.ModelReply((turnkeep.Text(self._again),))


@asynccontextmanager
async def port_of(agent, **settings):
    async with (
        turnkeep.open_runtime(store=":memory:", agent=agent, drain=0) as runtime,
        open_control(runtime, ControlSettings(token=TOKEN, port=0, **settings)) as control,
    ):
        yield control.port
