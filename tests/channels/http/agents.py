"""Agents for the clients to talk to."""

from contextlib import asynccontextmanager

import trio

import turnkeep
from tests.support.control import TOKEN
from tests.support.providers import Call, Say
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


def agent_with_a_gate(fake):
    """Its model calls two tools at once, and the first cannot end before the second is approved."""
    opened = trio.Event()

    async def enter() -> str:
        await opened.wait()
        return "Entered."

    async def unlock() -> str:
        opened.set()
        return "Unlocked."

    fake.script(Say(calls=[Call("enter", {}), Call("unlock", {})]), Say("Done."))
    return turnkeep.Agent(model=fake.model(), tools=[enter, unlock], policy={"unlock": "ask"})


async def pay_one_by_one(run):
    """It runs a message's calls in turn, as a framework may, and each needs approval."""
    calls = [turnkeep.ToolCall(name, name, "{}") for name in ("rent", "tax")]
    await run.say(turnkeep.Message("assistant", tuple(calls)))
    for call in calls:
        text = await run.step(call.name, lambda: "Paid.", ask=True)
        await run.say(turnkeep.Message("tool", (turnkeep.Text(text),), call_id=call.id, tool=call.name))
    return "Done."
