"""Keeps a large state in parts, so that a commit writes only those that changed.

A part is a mark that is named by a hash of its content. It holds one long text, or a few neighbouring records
of a list. Where a list is cut depends on the records alone, so one that comes or goes changes one part.
"""

import hashlib
from collections.abc import Collection
from typing import NamedTuple

from turnkeep.actors.kernel.behaviour import Writes
from turnkeep.actors.session import codec
from turnkeep.actors.session.draft import dumps
from turnkeep.actors.session.state import State

WHOLE_UP_TO = 8 * 1024
"""A state of up to so many characters is stored in one piece."""
APART_FROM = 1024
RECORDS_IN_A_PART = 16


class _Item(NamedTuple):
    value: object
    digest: bytes
    size: int


class StateParts:
    """Knows which parts of one session's state the store holds."""

    def __init__(self, stored: Collection[str]) -> None:
        self._stored = self._written = set(stored)
        # By identity: records are frozen, so each is encoded once however many commits it outlives.
        self._items: dict[int, _Item] = {}

    def encode(self, state: State, writes: Writes) -> str:
        if not self._stored and len(text := codec.encode(state)) <= WHOLE_UP_TO:
            self._written = set()
            return text

        known, self._items = self._items, {}
        parts = {
            name: self._cut(value, known)
            for name, value in vars(state).items()
            if isinstance(value, str | tuple)
        }
        parts = {name: found for name, found in parts.items() if found}

        # Marks are forgotten by age, except for those of the same commit.
        present = self._stored if writes.forget_before is None else set()
        self._written = {mark for found in parts.values() for mark, _ in found}
        writes.marks |= dict.fromkeys(self._stored - self._written, "")
        for found in parts.values():
            writes.marks |= {mark: dumps(_plain(value)) for mark, value in found if mark not in present}

        rest = codec.plain(State(**{name: value for name, value in vars(state).items() if name not in parts}))
        names = {name: [mark for mark, _ in found] for name, found in parts.items()}
        return dumps(rest | {"parts": names} if names else rest)

    def committed(self) -> None:
        self._stored = self._written

    def _cut(self, value: str | tuple[object, ...], known: dict[int, _Item]) -> list[tuple[str, object]]:
        """A field's parts with their names, or none if it is small."""
        items = [self._item(each, known) for each in ([value] if isinstance(value, str) else value)]
        if sum([item.size for item in items]) < APART_FROM:
            return []
        if isinstance(value, str):
            return [(_name(items) + ":text", value)]

        groups: list[list[_Item]] = [[]]
        for item in items:
            if item.size >= APART_FROM:
                groups += [[item], []]
            else:
                groups[-1].append(item)
                groups += [[]] if item.digest[0] % RECORDS_IN_A_PART == 0 else []
        return [(_name(group), tuple([item.value for item in group])) for group in groups if group]

    def _item(self, value: object, known: dict[int, _Item]) -> _Item:
        item = known.get(id(value))
        if item is None:
            text = dumps(_plain(value))
            item = _Item(value, hashlib.blake2b(text.encode(), digest_size=16).digest(), len(text))
        self._items[id(value)] = item
        return item


def _plain(value: object) -> object:
    return list(map(_plain, value)) if isinstance(value, tuple) else codec.plain(value)


def _name(items: list[_Item]) -> str:
    return f"part:{hashlib.blake2b(b''.join([item.digest for item in items]), digest_size=8).hexdigest()}"
