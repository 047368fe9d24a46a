import json
import random
from functools import partial

import pytest
import trio

from turnkeep.storage.conformance import eventually, message, own
from turnkeep.storage.locations import open_store
from turnkeep.storage.sqlite import upkeep


@pytest.mark.parametrize("is_busy", [False, True])
async def test_a_deleted_sessions_text_leaves_every_file_of_a_running_store(tmp_path, monkeypatch, is_busy):
    monkeypatch.setattr(upkeep, "WAL_SECONDS", 0.05)
    monkeypatch.setattr(upkeep, "MAX_REBUILT_BYTES", 0)
    monkeypatch.setattr(upkeep, "MAX_BACKLOG_ROWS", 0)
    chance = random.Random(1)

    def text(word):
        return f"{word} " * chance.choice([1, 5, 40, 900])

    async def say(owner, word):
        seq = owner.revision + 1
        marks = {f"mark{chance.randrange(30)}": text(word)}
        await owner.commit(rows=[message(seq, text(word))], state=json.dumps(text(word)), marks=marks)

    async def chatter(owner):
        while is_busy:
            await say(owner, "harmless")

    async def is_gone():
        # The index stores a word without the start that it shares with the one before.
        return not any(b"anzibar" in file.read_bytes() for file in tmp_path.iterdir())

    async with open_store(tmp_path / "state.db") as store, trio.open_nursery() as nursery:
        before, deleted, after = [await own(store, key) for key in "abc"]
        for _ in range(60):
            for owner in (before, deleted, after):
                await say(owner, "zanzibar" if owner is deleted else "harmless")
        await store.post("b", '"zanzibar"')
        await deleted.commit(answers={1: '"zanzibar"'})
        nursery.start_soon(chatter, before)
        assert not await is_gone()

        await deleted.commit(listed=False, erase_through=60, marks={f"mark{n}": "" for n in range(30)})
        await eventually(is_gone)
        nursery.cancel_scope.cancel()


async def test_copies_that_page_splits_left_behind_go_too(tmp_path, monkeypatch):
    monkeypatch.setattr(upkeep, "WAL_SECONDS", 0.05)
    monkeypatch.setattr(upkeep, "REBUILD_SECONDS", 0.05)
    chance = random.Random(2)

    async def is_gone():
        return not any(b"anzibar" in file.read_bytes() for file in tmp_path.iterdir())

    async with open_store(tmp_path / "state.db") as store:
        owners = [await own(store, str(number)) for number in range(150)]
        for seq in range(1, 26):
            async with trio.open_nursery() as nursery:
                for number, owner in enumerate(owners):
                    text = ("harmless " if number % 3 else "zanzibar ") * chance.choice([1, 5, 20, 60, 90])
                    marks = {str(chance.randrange(9)): text}
                    nursery.start_soon(
                        partial(owner.commit, rows=[message(seq, text)], state=text, marks=marks)
                    )

        for owner in owners[::3]:
            await owner.commit(listed=False, erase_through=25, forget_before=1.0)
        await eventually(is_gone)
