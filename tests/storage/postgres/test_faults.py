import json
import socket
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

import psycopg
import pytest
import trio

from turnkeep.storage.conformance import eventually, message, own
from turnkeep.storage.contract import Fenced, OutcomeUnknown, StoreUnavailable
from turnkeep.storage.locations import open_store
from turnkeep.storage.postgres.scratch import scratch_postgres


class Proxy:
    """Stands between a store and the test's server. Once armed, it strikes the next call of one function."""

    def __init__(self, server_port):
        self.server_port = server_port
        self.requests = []
        self.struck = trio.Event()
        self._trigger = self._fault = None

    def arm(self, trigger, fault):
        self._trigger, self._fault = trigger, fault

    async def serve(self, client):
        server = await trio.open_tcp_stream("127.0.0.1", self.server_port)
        async with server, trio.open_nursery() as nursery:
            faults = []
            nursery.start_soon(self._forward, client, server, faults, nursery.cancel_scope)
            nursery.start_soon(self._reply, server, client, faults, nursery.cancel_scope)

    async def _forward(self, client, server, faults, connection):
        with suppress(trio.BrokenResourceError):
            async for data in client:
                self.requests.append(bytes(data))
                if self._trigger and self._trigger in data:
                    faults.append(self._fault)
                    self._trigger = None

                if faults in (["cut request"], ["freeze request"]):
                    await server.send_all(data[:-5])
                    await self._strike(faults[0])
                    break
                await server.send_all(data)

        if "freeze reply" not in faults:
            connection.cancel()

    async def _reply(self, server, client, faults, connection):
        with suppress(trio.BrokenResourceError):
            async for data in server:
                if faults:
                    await self._strike(faults[0])
                    break
                await client.send_all(data)

        connection.cancel()

    async def _strike(self, fault):
        self.struck.set()
        if fault.startswith("freeze"):
            await trio.sleep_forever()


@pytest.fixture
async def proxy(postgres_url, nursery):
    port = urlsplit(postgres_url).port
    proxy = Proxy(port)
    [listener] = await nursery.start(partial(trio.serve_tcp, proxy.serve, 0, host="127.0.0.1"))
    proxy.port = listener.socket.getsockname()[1]
    proxy.url = postgres_url.replace(f":{port}/", f":{proxy.port}/")
    return proxy


@pytest.mark.parametrize(("fault", "landed"), [("cut request", 0), ("cut reply", 1)])
async def test_a_commit_cut_in_the_middle_lands_once_when_repeated(proxy, fault, landed):
    async with open_store(proxy.url) as store:
        commit = (await own(store)).draft(rows=[message(1)])
        proxy.arm(b"turnkeep.commit", fault)
        with pytest.raises(OutcomeUnknown):
            await store.commit(commit)
        assert len(await store.read("chat", limit=9)) == landed

        await store.commit(commit)
        assert await store.read("chat", limit=9) == [message(1)]


@pytest.mark.parametrize(("fault", "revision"), [("freeze request", 0), ("freeze reply", 1)])
async def test_an_owner_frozen_in_mid_commit_cannot_block_its_successor(
    proxy, postgres_url, nursery, fault, revision
):
    async with open_store(proxy.url, lease=0.2) as frozen, open_store(postgres_url) as store:
        owner = await own(frozen)
        proxy.arm(b"turnkeep.commit", fault)
        nursery.start_soon(owner.commit)
        await proxy.struck.wait()

        claim = await eventually(lambda: store.claim("chat"))
        assert claim.revision == revision
        with pytest.raises(Fenced):
            await owner.commit()


async def test_an_owner_frozen_in_mid_claim_of_a_huge_state_holds_no_lock(proxy, postgres_url, nursery):
    async with open_store(proxy.url, lease=0.2) as frozen, open_store(postgres_url) as store:
        owner = await own(store)
        await owner.commit(state=json.dumps("x" * 20_000_000))
        await owner.release()

        proxy.arm(b"turnkeep.claim", "freeze reply")
        nursery.start_soon(frozen.claim, "chat")
        await proxy.struck.wait()
        assert len((await eventually(lambda: store.claim("chat"))).state) == 20_000_002


async def test_a_silent_connection_is_replaced_while_the_lease_lasts(proxy):
    async with open_store(proxy.url, lease=6) as store:
        epochs = {"chat": (await own(store)).epoch}
        proxy.arm(b"UPDATE turnkeep.leases", "freeze reply")
        with pytest.raises(OutcomeUnknown, match="no answer in 2 s"):
            await store.renew(epochs)

        assert await store.renew(epochs) == []


async def test_renewals_pass_commits_and_claims_that_are_stuck(postgres_url):
    async with open_store(postgres_url) as store, trio.open_nursery() as nursery:
        owner = await own(store)
        await own(store, "other")
        with psycopg.connect(postgres_url) as blocker:
            blocker.execute("SELECT FROM turnkeep.sessions FOR UPDATE")
            nursery.start_soon(owner.commit)
            nursery.start_soon(store.post, "chat", "1")
            nursery.start_soon(store.claim, "other")

            async def all_are_stuck():
                return blocker.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone() == (3,)

            await eventually(all_are_stuck)
            assert await store.renew({"chat": owner.epoch}) == []


@pytest.fixture
def own_server(postgres_server):
    """Recovery flushes every database, and the shared server has one for each test so far."""
    with scratch_postgres() as server:
        yield server


async def test_work_and_broadcasts_resume_after_the_database_crashes(own_server, nursery):
    heard = []
    async with open_store(own_server.url) as store, open_store(own_server.url) as other:

        async def is_heard(payload):
            await store.broadcast(payload)
            return payload in heard

        nursery.start_soon(other.listen, heard.append)
        await eventually(lambda: is_heard("before"))
        owner = await own(store)
        await owner.commit(rows=[message(1)])

        await trio.to_thread.run_sync(own_server.stop)
        try:
            with pytest.raises(StoreUnavailable) as refusal:
                await owner.commit(rows=[message(2)])
        finally:
            await trio.to_thread.run_sync(own_server.start)

        assert refusal.type is StoreUnavailable
        await owner.commit(rows=[message(2)])
        assert await other.read("chat", limit=9) == [message(1), message(2)]
        await eventually(lambda: is_heard("after"))


async def test_a_commit_is_durable_on_a_server_that_prefers_speed(own_server):
    hasty = f"{own_server.url}?options=-csynchronous_commit%3Doff"
    async with open_store(hasty) as store:
        owner = await own(store)
        for seq in range(1, 21):
            await owner.commit(rows=[message(seq)])

        await trio.to_thread.run_sync(own_server.restart)
        assert len(await store.read("chat", limit=99)) == 20


async def test_a_commit_is_one_message_and_simultaneous_ones_share_it(proxy):
    async with open_store(proxy.url) as store:
        owners = [await own(store, str(number)) for number in range(50)]
        await owners[0].commit()

        proxy.requests.clear()
        await owners[0].commit(rows=[message(1)], marks={"m": "1"}, forget_before=0.0)
        assert [request[:1] for request in proxy.requests] == [b"Q"]

        proxy.requests.clear()
        async with trio.open_nursery() as nursery:
            for owner in owners:
                nursery.start_soon(owner.commit)
        assert sum(b"turnkeep.commit" in request for request in proxy.requests) <= 2


async def test_listening_can_take_another_route_than_the_rest(proxy, postgres_url, nursery):
    async def is_listening():
        return any(b"LISTEN" in request for request in proxy.requests)

    async with open_store(f"{postgres_url}?listen_port={proxy.port}") as store:
        await own(store)
        assert not proxy.requests

        nursery.start_soon(store.listen, print)
        await eventually(is_listening)


async def test_a_refused_claim_takes_no_lock(postgres_url):
    async with open_store(postgres_url) as store, open_store(postgres_url) as other:
        await own(store)
        with psycopg.connect(postgres_url) as blocker:
            blocker.execute("SELECT FROM turnkeep.sessions, turnkeep.leases FOR UPDATE")
            assert await other.claim("chat") is None


async def test_renewals_do_not_wait_for_a_dead_host_that_stands_first(postgres_url):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = f"127.0.0.1:{silent.getsockname()[1]},127.0.0.1:"
        url = postgres_url.replace("127.0.0.1:", hosts) + "?connect_timeout=3"
        async with open_store(url, lease=6) as store:
            assert hosts in url
            assert await store.renew({"chat": (await own(store)).epoch}) == []


async def test_a_full_notification_queue_is_a_passing_fault(postgres_url):
    # The real queue holds 8 GB, so a function that comes first in the search path gives its error.
    with psycopg.connect(postgres_url) as connection:
        connection.execute("""
            CREATE FUNCTION public.pg_notify(text, text) RETURNS void LANGUAGE plpgsql
            AS $$ BEGIN RAISE program_limit_exceeded USING message = 'too many notifications'; END $$
        """)

    async with open_store(f"{postgres_url}?options=-csearch_path%3Dpublic,pg_catalog") as store:
        with pytest.raises(StoreUnavailable, match="too many notifications"):
            await store.broadcast("news")
