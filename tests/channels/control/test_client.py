import random
import socket
from contextlib import suppress

import pytest
import trio

from tests.support.control import TOKEN, serving
from turnkeep import File, Refused
from turnkeep.actors.kernel.nurseries import background
from turnkeep.client import connect, events, methods


async def flaky_proxy(port, cuts, task_status):
    """Cuts each connection after a seeded number of bytes from the gateway, once its handshake is through."""
    chance = random.Random(3)

    async def copy(source, target, budget, scope):
        with suppress(trio.BrokenResourceError):
            async for data in source:
                await target.send_all(data[:budget])
                budget -= len(data)
                if budget <= 0:
                    cuts.append(port)
                    break
        scope.cancel()

    async def relay(near):
        async with near, await trio.open_tcp_stream("127.0.0.1", port) as far, trio.open_nursery() as nursery:
            nursery.start_soon(copy, near, far, 10**9, nursery.cancel_scope)
            nursery.start_soon(copy, far, near, chance.randrange(1_500, 3_500), nursery.cancel_scope)

    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    task_status.started(f"ws://127.0.0.1:{listeners[0].socket.getsockname()[1]}")
    await trio.serve_listeners(relay, listeners)


async def test_over_a_connection_that_keeps_breaking_everything_happens_once():
    cuts, seen = [], []
    async with serving() as served, background() as nursery:
        url = await nursery.start(flaky_proxy, served.port, cuts)
        async with connect(url, token=TOKEN) as client, client.session("a").watch() as watch:
            turns = []
            for number in range(15):
                turns.append(await client.session("a").send(str(number)))
                assert (await turns[-1].wait()).text == f"re: {number}"
                await client.call(methods.ChatInject(key="a", message="note"))

            while watch.cursor < 45:
                seen.append(await anext(watch))

        assert (await served.runtime.session("a").status()).seq == 45

    assert len(cuts) > 10
    assert [event.cursor for event in seen if isinstance(event, events.SessionEntry)] == list(range(1, 46))
    finals = [event.turn_id for event in seen if isinstance(event, events.Chat) and event.state == "final"]
    assert finals == [turn.id for turn in turns]


async def test_a_wait_outlasts_a_restart(tmp_path):
    async def gateway(port, stop, task_status):
        async with serving(store=tmp_path / "s.db", port=port) as served:
            task_status.started(served)
            await stop.wait()
        async with serving(store=tmp_path / "s.db", port=served.port) as again:
            again.model.release.set()
            await trio.sleep_forever()

    stop = trio.Event()
    async with background() as nursery:
        served = await nursery.start(gateway, 0, stop)
        async with connect(served.url, token=TOKEN) as client:
            turn = await client.session("a").send("hold", attachments=[File("a.txt", "text/plain", "aGk=")])
            stop.set()
            assert (await turn.wait()).status == "answered"
            assert (await client.session("a").history()).messages[0].content[1].name == "a.txt"


async def test_patience_runs_out_and_a_later_request_tries_again():
    async def gateway(port, task_status):
        with trio.CancelScope() as scope:
            async with serving(port=port) as served:
                task_status.started((served, scope))
                await trio.sleep_forever()

    async with background() as nursery:
        served, scope = await nursery.start(gateway, 0)
        async with (
            connect(served.url, token=TOKEN, patience=0.2) as client,
            client.session("a").watch() as watch,
        ):
            scope.cancel()
            with pytest.raises(Refused, match="Cannot reach"):
                await anext(watch)
            with pytest.raises(Refused, match="Cannot reach"):
                await client.call(methods.Health())

            await nursery.start(gateway, served.port)
            assert (await client.call(methods.Health())).ok


async def test_mistakes_are_refused_at_once_with_their_cause():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        async with serving(limits={"frame_bytes": 10_000}) as served:
            for url, token, cause in [
                (served.url, "wrong", "token is wrong"),
                ("localhost:1", TOKEN, "ws://HOST:PORT"),
                (f"ws://127.0.0.1:{unused.getsockname()[1]}", TOKEN, "Cannot reach"),
            ]:
                with pytest.raises(Refused, match=cause):
                    async with connect(url, token=token):
                        pass

            async with connect(served.url, token=TOKEN) as client:
                with pytest.raises(Refused, match="takes 10,000"):
                    await client.session("a").send("x" * 10_000)
                with pytest.raises(Refused, match="not JSON"):
                    await client.call(methods.StateSet(key="a", value=float("nan")))
                with pytest.raises(Refused, match="key is empty"):
                    async with client.session("").watch():
                        pass
                with pytest.raises(Refused) as missing:
                    await client.session("a").turn("none").wait()
                assert missing.value.code == "not_found"

            with pytest.raises(Refused, match="closed"):
                await client.call(methods.Health())


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"", "closed"),
        (b"HTTP/1.1 101 Switch", "closed"),
        (b"-ERR unknown command\r\n\r\n", "not a turnkeep gateway"),
        (b"HTTP/1.1 101 Switching Protocols\r\n\r\n", "not a turnkeep gateway"),
    ],
)
async def test_an_upgrade_that_is_cut_or_garbled_fails_with_no_wait(mock_clock, answer, cause):
    async def hang_up(stream):
        await stream.receive_some()
        await stream.send_all(answer)

    async with background() as nursery:
        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await nursery.start(trio.serve_listeners, hang_up, [listener])
        with pytest.raises(Refused, match=f"Cannot reach.*{cause}"):
            async with connect(f"ws://127.0.0.1:{listener.socket.getsockname()[1]}", token=TOKEN):
                pass
