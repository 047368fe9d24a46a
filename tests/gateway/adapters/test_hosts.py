"""Each adapter in a trio program and an asyncio one, in real time."""

import asyncio
import sys

import pytest
import trio

import turnkeep
import turnkeep.aio
from tests.channels.http.agents import port_of
from tests.channels.http.clients import sdk
from tests.gateway.adapters.script import Call, calls
from tests.support import mcp_server


def shout(word: str) -> str:
    """A tool that is not async."""
    return word.upper()


async def script(seen):
    if seen[-1].role == "tool":
        for piece in ("It ", "says ", seen[-1].text):
            yield piece
    else:
        yield Call("shout", {"word": "hello"})


async def streams_its_answer(runtime):
    session, streamed = runtime.session("k"), ""
    async with session.watch() as watcher:
        turn = await session.send("Go")
        async for event in watcher:
            if isinstance(event, turnkeep.Delta):
                streamed += event.text
            elif isinstance(event, turnkeep.Message) and event.settles:
                break

    assert (await turn.wait()).text == streamed == "It says HELLO"


async def test_from_trio(build):
    async with turnkeep.open_runtime(store=":memory:", agent=build(script, shout)) as runtime:
        await streams_its_answer(runtime)


def test_from_asyncio(build):
    async def main():
        async with turnkeep.aio.open_runtime(store=":memory:", agent=build(script, shout)) as runtime:
            await streams_its_answer(runtime)

    asyncio.run(main())


async def test_an_http_client_is_asked_to_approve_one_of_two_parallel_calls(build):
    async def pay() -> str:
        return "Paid."

    agent = build(calls(Call("shout", {"word": "hi"}), Call("pay")), shout, pay, approve=["pay"])
    async with port_of(agent) as port, sdk(port, timeout=20, max_retries=0) as client:
        *first, question = (await client.responses.create(conversation="k", input="Go")).output
        assert question.name == "pay"

        answer = {"type": "mcp_approval_response", "approval_request_id": question.id, "approve": True}
        second = await client.responses.create(conversation="k", input=[answer])
        assert second.output_text == "HI | Paid."
        assert sorted(call.output for call in first + second.output[:-1] if call.output) == ["HI", "Paid."]


@pytest.fixture
def adder(build):
    """It is made outside trio, because an MCP client's locks belong to the event loop that makes them."""
    command = [sys.executable, mcp_server.__file__]
    return build(calls(Call("add", {"a": 1, "b": 2})), mcp=command, policy={"add": "ask"})


@pytest.mark.heavy
async def test_a_tool_of_an_mcp_server_is_a_step(adder):
    async with turnkeep.open_runtime(store=":memory:", agent=adder) as runtime:
        session = runtime.session("k")
        turn = await session.send("Add")
        while not (approvals := (await session.status()).approvals):
            assert not any([message.settles async for message in session.messages()])
            await trio.sleep(0.05)

        await session.resolve(approvals[0].id, "allow-once", arguments={"a": 40, "b": 2})
        assert "42" in (await turn.wait()).text
