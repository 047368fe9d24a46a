"""What a model was given stays as it was, whatever the session does next."""

import random

import pytest

from turnkeep import Message, Text
from turnkeep.actors.context.snapshot import Snapshot
from turnkeep.actors.context.view import View
from turnkeep.actors.contracts.entries import Compacted, Undone


def any_entry(chance, seq):
    def said(role, **fields):
        return Message(role, (Text(str(seq)),), seq=seq, **fields)

    entries = [
        said("user", run="run"),
        said("tool", run="run"),
        said("assistant", run="run"),
        said("system"),
        said("user", imported={}),
        Compacted("In short.", max(seq - 5, 1)),
        Undone("run"),
    ]
    return chance.choices(entries, weights=(8, 8, 8, 4, 8, 1, 1))[0]


@pytest.mark.parametrize("seed", range(20))
def test_a_snapshot_outlasts_later_messages_imports_and_edits(seed):
    chance, view, taken = random.Random(seed), View("key", 10_000), []
    for seq in range(1, 100):
        view.fold(any_entry(chance, seq))
        taken.append((view.snapshot(), view.messages.copy()))

    for snapshot, messages in taken:
        assert list(snapshot) == messages


def test_a_snapshot_reads_like_a_list():
    snapshot, expected = Snapshot(list("abc-"), 3, list("ef")).before_tail(["d"]), list("abcdef")

    assert snapshot == expected != snapshot[1:]
    assert repr(snapshot) == repr(expected)
    assert list(reversed(snapshot)) == expected[::-1]
    assert [snapshot[index] for index in range(-6, 6)] == expected * 2
    assert snapshot[-4:-1] == expected[-4:-1]
    for index in (6, -7):
        with pytest.raises(IndexError):
            snapshot[index]
