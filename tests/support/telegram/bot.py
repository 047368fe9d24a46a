"""A runtime with a Telegram channel on the fake, and a model that a test can steer."""

from contextlib import asynccontextmanager

import trio
from attrs import Factory, define, evolve

import turnkeep
from tests.support.telegram import ADA
from turnkeep.actors.models.demo import DemoModel
from turnkeep.channels.telegram.channel import TelegramChannel
from turnkeep.channels.telegram.limits import Timing
from turnkeep.channels.telegram.settings import TelegramSettings

QUICK = Timing(
    retry=0.02,
    gather=0.05,
    hold=0.3,
    direct_message=0,
    group_message=0,
    any_message=0,
    typing=0.2,
    draft=0.02,
    look_ahead=0.2,
)
ADA_KEY = f"agent:main:telegram:direct:{ADA}"


@define
class Echo:
    """Says "Re" and the last question, or what `answers` has for it. "call TOOL {...}" calls a tool.

    For the question "slow" it streams what a test gives to `write`, until `finish`. If that is given a
    tool's name it calls the tool, and then streams again.
    """

    name = "echo"
    answers: dict = Factory(dict)
    requests: list = Factory(list)
    _pieces: tuple = Factory(lambda: trio.open_memory_channel(100))

    def write(self, text):
        self._pieces[0].send_nowait(text)

    def finish(self, tool=None):
        self.write((turnkeep.ToolCall("slow", tool, "{}"),) if tool else ())

    async def complete(self, request, on_text):
        self.requests.append(request)
        last = request.messages[-1]
        slow = "slow" in (last.text, last.call_id)
        if not slow and (last.role == "tool" or last.text.startswith("call ")):
            return await DemoModel(seconds=0).complete(request, lambda text: None)
        if not slow:
            return turnkeep.ModelReply((turnkeep.Text(self.answers.get(last.text, f"Re {last.text[:50]}")),))

        text = ""
        while isinstance(piece := await self._pieces[1].receive(), str):
            on_text(piece)
            text += piece
        return turnkeep.ModelReply((turnkeep.Text(text), *piece))


def channel_for(telegram, *, allow=(ADA,), timing=None, **settings):
    settings = TelegramSettings(allow=allow, base_url=telegram.base_url, **settings)
    return TelegramChannel(settings, telegram.token, timing=evolve(QUICK, **timing or {}))


@asynccontextmanager
async def running(telegram, model=None, *, channel=None, store=":memory:", drain=0, **options):
    channels = [channel or channel_for(telegram)]
    with trio.fail_after(90):
        async with turnkeep.open_runtime(
            store=store, model=model or Echo(), channels=channels, drain=drain, **options
        ) as runtime:
            yield runtime


async def eventually(condition):
    """For what the fake cannot see."""
    while not (result := await condition()):
        await trio.sleep(0.01)
    return result


async def settled(telegram, runtime):
    """Every update is confirmed, every turn answered, and every outbox empty."""

    async def idle():
        return not any(status.turns or status.outbox for status in await runtime.sessions())

    await telegram.until(lambda: not telegram.updates)
    await eventually(idle)


async def questions(runtime, key=ADA_KEY):
    return [message async for message in runtime.session(key).messages() if message.role == "user"]


async def keys(runtime):
    return [status.key for status in await runtime.sessions()]
