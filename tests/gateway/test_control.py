"""An embedded runtime serves the control channel, on trio and on asyncio."""

import asyncio
import socket

import httpx2
import pytest
import trio

import turnkeep
import turnkeep.aio
from tests.support.asyncio_host import on_asyncio, open_echo
from turnkeep.client import connect, events
from turnkeep.control import CannotListen, ControlSettings, open_control
from turnkeep.testing import ScriptedModel

SETTINGS = ControlSettings(token="a-token-for-this-test", port=0)


async def visit(control):
    """Reads the pages, and returns the reply to a message."""
    async with httpx2.AsyncClient(base_url=f"http://127.0.0.1:{control.port}", trust_env=False) as browser:
        assert "<title>" in (await browser.get("/")).text
        assert "turnkeep_" in (await browser.get("/metrics")).text
        assert [(await browser.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 200]

    with pytest.raises(turnkeep.Refused):
        async with connect(control.url, token="another-token"):
            pass
    async with connect(control.url, token=SETTINGS.token) as client:
        turn = await client.session("a").send("hi")
        return (await turn.wait()).status


@on_asyncio
async def test_the_client_works_on_asyncio():
    async with open_echo() as runtime, turnkeep.aio.open_control(runtime, SETTINGS) as control:
        assert await visit(control) == "answered"

        async with connect(control.url, token=SETTINGS.token) as client:
            session = client.session("a")
            async with session.watch() as follower:
                start = follower.cursor
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(anext(follower), 0)
                await (await session.send("again")).wait()

                assert follower.cursor == start > 0
                first = await anext(each async for each in follower if isinstance(each, events.SessionEntry))
                assert (first.entry.text, follower.cursor) == ("again", first.cursor)

            with pytest.raises(turnkeep.Refused):
                await session.turn("unknown").wait()


async def test_a_trio_program_serves_clients_the_console_and_the_probes():
    async with turnkeep.open_runtime(store=":memory:", model=ScriptedModel()) as runtime:
        async with open_control(runtime, SETTINGS) as control:
            assert await visit(control) == "answered"

        assert [message.text async for message in runtime.session("a").messages()] == ["hi", "Re: hi"]


@on_asyncio
async def test_an_asyncio_program_does_too_and_frees_the_port():
    async with open_echo() as runtime:
        async with turnkeep.aio.open_control(runtime, SETTINGS) as control:
            visited = await asyncio.to_thread(trio.run, visit, control)

        assert visited == "answered"
        assert [message.text async for message in runtime.session("a").messages()] == ["hi", "hi"]
        socket.create_server(("127.0.0.1", control.port)).close()


@on_asyncio
async def test_a_port_in_use_is_refused_and_the_runtime_goes_on():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = ControlSettings(token=SETTINGS.token, port=taken.getsockname()[1])
        async with open_echo() as runtime:
            with pytest.raises(CannotListen):
                async with turnkeep.aio.open_control(runtime, settings):
                    pass
            assert await runtime.sessions() == []


@on_asyncio
async def test_a_runtime_that_has_stopped_cannot_serve():
    async with open_echo() as runtime:
        pass
    with pytest.raises(turnkeep.Refused, match="has stopped"):
        async with turnkeep.aio.open_control(runtime, SETTINGS):
            pass


@pytest.mark.parametrize("name", ["tokens", "allowed_origins", "allowed_hosts"])
def test_one_text_in_place_of_several_is_refused(name):
    with pytest.raises(TypeError, match=f"{name} is a tuple"):
        ControlSettings(token=SETTINGS.token, **{name: "app.example.com"})
