import json
import tracemalloc

import pytest

from turnkeep.storage.abilities import check_writable, list_sessions, purge, read_within, search_within
from turnkeep.storage.conformance import message, own
from turnkeep.storage.contract import Commit, Fenced, StoreError, Topic
from turnkeep.storage.directory import Listing
from turnkeep.storage.locations import open_store


class Forwarder:
    """A store with only the contract's methods, as far as its class shows."""

    def __init__(self, store):
        self._store = store

    def __getattr__(self, name):
        return getattr(self._store, name)


@pytest.fixture(params=["memory", "plain", "sqlite", "postgres"])
async def store(request, location):
    async with open_store(location) as opened:
        yield Forwarder(opened) if request.param == "plain" else opened


@pytest.fixture
def location(request, tmp_path):
    kind = request.node.callspec.params["store"]
    if kind == "postgres":
        return request.getfixturevalue("postgres_url")
    return tmp_path / "state.db" if kind == "sqlite" else ":memory:"


async def test_a_read_ends_with_the_row_that_passes_the_bound(store):
    rows = [message(seq, kind="note" if seq == 2 else "message") for seq in range(1, 6)]
    await (await own(store)).commit(rows=rows)
    size = len(rows[0].body)

    async def read(most_bytes, limit=9, **scope):
        page, is_cut = await read_within(store, "chat", limit=limit, most_bytes=most_bytes, **scope)
        assert list(page) == [rows[row.seq - 1] for row in page]
        return [row.seq for row in page], is_cut

    assert await read(0) == await read(-1) == await read(size - 1) == ([1], True)
    assert await read(size) == ([1, 2], True)
    assert await read(size, limit=2) == ([1, 2], False)
    assert await read(size, newest=True) == ([4, 5], True)
    assert await read(size, kind="message") == ([1, 3], True)
    assert await read(size, after=1, before=4) == ([2, 3], False)
    assert await read(size * 4) == ([1, 2, 3, 4, 5], False)
    assert await read(0, after=5) == ([], False)


async def test_bodies_that_are_not_asked_for_are_not_loaded(store):
    owner = await own(store)
    for seq in range(1, 11):
        await owner.commit(rows=[message(seq, "hello" + " " * 1_000_000)])
    await (await own(store, "other")).commit(rows=[message(1, at=99.0)])

    tracemalloc.start()
    try:
        assert len((await read_within(store, "chat", limit=99, most_bytes=1))[0]) == 1
        hits = await search_within(store, "hello", limit=99)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert list(hits) == [("other", 1), *(("chat", seq) for seq in range(10, 0, -1))]
    assert list(await search_within(store, "hello", key="chat", limit=1)) == [("chat", 10)]
    assert peak < 8_000_000


async def describe(snapshot):
    at, topics = json.loads(snapshot.state)
    return at, Topic(topics)


async def enter(owner, at, topics=0, **more):
    await owner.commit(at=at, topics=Topic(topics), state=json.dumps([at, topics]), **more)


@pytest.mark.parametrize("sorted_sessions", [0, 5_000])
async def test_sessions_are_listed_by_topic_and_by_time(store, sorted_sessions, monkeypatch):
    for database in ("sqlite", "postgres"):
        monkeypatch.setattr(f"turnkeep.storage.{database}.store.MAX_SORTED_SESSIONS", sorted_sessions)
    owners = {key: await own(store, key) for key in ("a:1", "a:2", "a:\0", "b", "gone", "lease")}
    await enter(owners["a:1"], 1.5, Topic.TURNS)
    await enter(owners["a:1"], 3.1, Topic.JOBS | Topic.PAUSED)
    await enter(owners["a:2"], 2.0, Topic.TURNS | Topic.JOBS)
    await enter(owners["a:\0"], 2.0)
    await enter(owners["b"], 2.5, Topic.TURNS)
    await enter(owners["gone"], 9.0, Topic.TURNS)
    await enter(owners["gone"], 9.0, Topic.TURNS, listed=False)

    async def keys(**wanted):
        found, cursor = [], {}
        while page := await list_sessions(store, Listing(limit=1, **wanted, **cursor), describe):
            found += page
            cursor = {"after": page[0].key, "after_at": page[0].at}

        assert found == list(await list_sessions(store, Listing(limit=9, **wanted), describe))
        assert all(json.loads(each.state)[0] == each.at for each in found)
        return [each.key for each in found]

    assert await keys() == ["a:\0", "a:1", "a:2", "b"]
    assert await keys(recent=True) == ["a:1", "b", "a:2", "a:\0"]
    assert await keys(recent=True, prefix="a:") == ["a:1", "a:2", "a:\0"]
    assert await keys(topics=Topic.TURNS) == ["a:2", "b"]
    assert await keys(topics=Topic.TURNS | Topic.JOBS, prefix="a") == ["a:1", "a:2"]
    assert await keys(topics=Topic.TURNS | Topic.PAUSED, recent=True) == ["a:1", "b", "a:2"]
    assert await keys(topics=Topic.APPROVALS) == []

    await enter(owners["gone"], 9.0)
    assert (await keys(recent=True))[0] == "gone"


async def test_marks_of_any_size_are_replaced_removed_and_forgotten(store):
    owner = await own(store)
    names = ["mark", *map(str, range(40))]
    for value in ("1", "$$ ' \\ %s {}" * 100, "2", "x" * 300_000, "y" * 9_000_000, "", "z" * 1_000):
        await owner.commit(marks={"mark": value})
        for asked in (names[:1], names):
            assert await store.marks("chat", asked) == ({"mark": value} if value else {})

    await owner.commit(forget_before=1.0)
    assert await store.marks("chat", names) == {}


async def test_a_check_for_writing_changes_no_session(store):
    await check_writable(store)
    await check_writable(store)
    assert not await store.sessions(limit=9)
    assert not await store.due(9)


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
async def test_a_handle_that_only_reads_is_not_writable(store, location):
    async with open_store(location, read_only=True) as reader:
        with pytest.raises(StoreError, match="read-only"):
            await check_writable(reader)


async def test_only_the_owner_purges_and_only_with_every_post_answered(store):
    old = await store.claim("chat")
    await store.commit(
        Commit(
            "chat", old.epoch, 1, 1.0, "{}", rows=[message(seq) for seq in range(1, 200)], marks={"a": "1"}
        )
    )
    number = await store.post("chat", "{}")
    assert not await purge(store, "chat", old.epoch)

    await store.commit(Commit("chat", old.epoch, 2, 1.0, "{}", answers={number: "{}"}))
    assert not await purge(store, "chat", old.epoch + 1)
    assert len(await store.read("chat", limit=500)) == 199
    if isinstance(store, Forwarder):
        assert not await purge(store, "chat", old.epoch)
        return

    assert await purge(store, "chat", old.epoch) and await purge(store, "chat", old.epoch)
    with pytest.raises(Fenced):
        await store.commit(Commit("chat", old.epoch, 3, 1.0, "{}"))

    new = await store.claim("chat")
    assert (new.revision, new.state, new.has_mail) == (0, None, False)
    await store.commit(Commit("chat", new.epoch, 1, 1.0, "{}", rows=[message(1)]))
    assert await store.read("chat", limit=500) == [message(1)]
    assert not await store.marks("chat", ["a"]) and await store.answer("chat", number) is None
    if store.lease:
        assert new.epoch > old.epoch and await store.post("chat", "{}") > number
