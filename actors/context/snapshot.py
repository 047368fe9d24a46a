"""The messages of one model call, at a cost that does not grow with the history."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import overload

from turnkeep.actors.contracts.messages import Message


class Snapshot(Sequence[Message]):
    """The first `count` messages of a list, which must never change, and then a tail of its own."""

    def __init__(self, shared: list[Message], count: int, tail: Sequence[Message]) -> None:
        self._shared = shared
        self._count = count
        self._tail = tail

    def replaced_by(self, messages: list[Message]) -> "Snapshot":
        """As many other messages, with the tail in the same place."""
        return Snapshot(messages, self._count, messages[self._count :])

    def before_tail(self, additions: Sequence[Message]) -> "Snapshot":
        return Snapshot(self._shared, self._count, [*additions, *self._tail])

    def __len__(self) -> int:
        return self._count + len(self._tail)

    def __iter__(self) -> Iterator[Message]:
        return chain(islice(self._shared, self._count), self._tail)

    @overload
    def __getitem__(self, index: int) -> Message: ...

    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...

    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        if isinstance(index, slice):
            return list(self)[index]

        place = range(len(self))[index]
        return self._shared[place] if place < self._count else self._tail[place - self._count]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot | list | tuple) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))
