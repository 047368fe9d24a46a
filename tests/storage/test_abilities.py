import tracemalloc

import pytest

from turnkeep.storage.abilities import read_within, search_within
from turnkeep.storage.conformance import message, own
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
