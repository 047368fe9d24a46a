import asyncio
import gc

import pytest

import turnkeep
import turnkeep.aio
from tests.support.asyncio_host import on_asyncio, open_echo, say
from turnkeep.aio.streams import READ_AHEAD


@on_asyncio
async def test_a_turn_is_answered_once_and_found_after_a_restart(tmp_path):
    async with open_echo(store=tmp_path / "state.db") as runtime:
        turn = await runtime.session("a").send("hello", id="m1")
        assert await turn.wait() == turnkeep.Outcome("answered", "hello")
        assert turn == runtime.session("a").turn("m1")

    async with open_echo(store=tmp_path / "state.db") as runtime:
        again = await runtime.session("a").send("hello", id="m1")
        assert again.duplicate
        assert (await again.wait()).text == "hello"
        assert [hit.session_key for hit in await runtime.search("hello")] == ["a", "a"]


@on_asyncio
async def test_a_fork_is_an_asyncio_session():
    async with open_echo() as runtime:
        await say(runtime.session("a"), "one")
        fork = await runtime.session("a").fork("b")

        assert isinstance(fork, turnkeep.aio.Session)
        assert (await say(fork, "two")).text == "two"


@on_asyncio
async def test_errors_come_out_as_themselves(tmp_path):
    with pytest.raises(ValueError, match="no built-in tool"):
        async with open_echo(builtin_tools=["nope"]):
            pass

    async with open_echo(store=tmp_path / "state.db") as runtime:
        with pytest.raises(turnkeep.StoreError):
            async with open_echo(store=tmp_path / "state.db"):
                pass
        with pytest.raises(turnkeep.Refused, match="empty"):
            await runtime.session("a").send(" ")
        with pytest.raises(TypeError, match="colour"):
            await runtime.session("a").send("hi", colour="red")
        with pytest.raises(turnkeep.Refused):
            await anext(runtime.session("a").messages(generation=9))


@on_asyncio
async def test_a_watcher_sees_text_in_order_before_the_reply():
    async with open_echo() as runtime, runtime.session("a").watch() as watcher:
        await runtime.session("a").send("streamed")
        shown = ""
        async for event in watcher:
            if isinstance(event, turnkeep.Delta):
                shown += event.text
            elif isinstance(event, turnkeep.Message) and event.settles:
                break

        assert shown == event.text == "streamed"
        assert watcher.cursor == event.seq


@on_asyncio
async def test_a_watcher_that_is_slow_and_often_cancelled_loses_no_entry():
    async with open_echo() as runtime, runtime.session("a").watch() as watcher:
        session = runtime.session("a")

        async def write():
            return [await session.inject(str(number)) for number in range(3 * READ_AHEAD)]

        written = await write()
        writer = asyncio.create_task(write())
        seen = []
        while len(seen) < 6 * READ_AHEAD:
            reader = asyncio.ensure_future(anext(watcher))
            asyncio.get_running_loop().call_soon(reader.cancel)
            await asyncio.wait([reader])
            seen += [] if reader.cancelled() else [reader.result().seq]

        assert seen == written + await writer
        assert [message.seq async for message in session.messages()] == seen


@on_asyncio
async def test_a_reader_that_leaves_early_frees_its_task():
    async with open_echo() as runtime:
        session = runtime.session("a")
        for number in range(READ_AHEAD + 5):
            await session.inject(str(number))

        async for _ in session.messages():
            break
        async with session.watch():
            pass
        gc.collect()

        while len(runtime._bridge._start_task.__self__.child_tasks) > 1:
            await asyncio.sleep(0.01)


@on_asyncio
async def test_a_watcher_gets_the_last_reply_and_ends_when_the_runtime_stops():
    watching = asyncio.Event()

    async def follow(session):
        async with session.watch() as watcher:
            watching.set()
            return [event async for event in watcher if isinstance(event, turnkeep.Message)]

    async with open_echo(drain=60) as runtime:
        follower = asyncio.create_task(follow(runtime.session("a")))
        await watching.wait()
        await runtime.session("a").send("last")

    assert [message.role for message in await follower] == ["user", "assistant"]


@on_asyncio
async def test_a_runtime_that_has_stopped_refuses():
    async with open_echo() as runtime:
        session = runtime.session("a")

    with pytest.raises(turnkeep.Refused, match="has stopped") as refusal:
        await session.send("late")
    assert refusal.value.retryable


@on_asyncio
async def test_an_exclusive_block_is_cancelled_quietly_when_the_runtime_stops():
    inside = asyncio.Event()

    async def lead(runtime):
        async with runtime.exclusive("leader"):
            inside.set()
            await asyncio.Event().wait()
        return asyncio.current_task().cancelling()

    async with open_echo() as runtime:
        async with runtime.exclusive("leader"):
            pass
        leader = asyncio.create_task(lead(runtime))
        await inside.wait()

    assert await leader == 0
