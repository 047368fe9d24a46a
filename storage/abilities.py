"""What a store may offer beyond the contract, and the plain default for one that does not.

An ability counts only if the store's class has the method. A wrapper that forwards unknown names to another
store gets the default, so whatever its own methods do is not bypassed.
"""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeGuard

from turnkeep.storage.contract import Row, Store

Page = tuple[Sequence[Row], bool]
"""Rows, oldest first, and whether more were left out because of their size."""


class BoundedReads(Protocol):
    async def read_within(
        self,
        key: str,
        *,
        after: int,
        before: int | None,
        limit: int,
        kind: str | None,
        newest: bool,
        most_bytes: int,
    ) -> Page: ...

    async def search_within(
        self, words: str, *, key: str | None, prefix: str, limit: int
    ) -> Sequence[tuple[str, int]]: ...


async def read_within(
    store: Store,
    key: str,
    *,
    after: int = 0,
    before: int | None = None,
    limit: int,
    kind: str | None = None,
    newest: bool = False,
    most_bytes: int,
) -> Page:
    """As `Store.read`, but the row that takes the bodies past `most_bytes` is the last one read."""
    if _bounds_reads(store):
        return await store.read_within(
            key, after=after, before=before, limit=limit, kind=kind, newest=newest, most_bytes=most_bytes
        )

    rows = await store.read(key, after=after, before=before, limit=limit, kind=kind, newest=newest)
    return take_page(reversed(rows) if newest else rows, most_bytes, newest=newest)


async def search_within(
    store: Store, words: str, *, key: str | None = None, prefix: str = "", limit: int
) -> Sequence[tuple[str, int]]:
    """As `Store.search`, but each hit is a key and a row's number, without the body."""
    if _bounds_reads(store):
        return await store.search_within(words, key=key, prefix=prefix, limit=limit)

    return [(name, row.seq) for name, row in await store.search(words, key=key, prefix=prefix, limit=limit)]


def take_page(rows: Iterable[Row], most_bytes: float, *, newest: bool) -> Page:
    """`rows` come in the order of reading, which is backwards if `newest`."""
    page: list[Row] = []
    size, is_cut = 0, False
    for row in rows:
        if is_cut := bool(page) and size > most_bytes:
            break
        page.append(row)
        size += len(row.body)

    return page[::-1] if newest else page, is_cut


def _bounds_reads(store: object) -> TypeGuard[BoundedReads]:
    return hasattr(type(store), "read_within")
