"""What a store may offer beyond the contract, and the plain default for one that does not.

An ability counts only if the store's class has the method. A wrapper that forwards unknown names to another
store gets the default, so whatever its own methods do is not bypassed.
"""

import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Protocol, TypeGuard

from attrs import evolve

from turnkeep.storage.contract import Row, Snapshot, Store, Topic
from turnkeep.storage.directory import Listed, Listing

SCANNED_AT_ONCE = 200

PROBE_KEY = "turnkeep:lease:\0probe"
"""A named lease, which no session can have for its key."""

Page = tuple[Sequence[Row], bool]
"""Rows, oldest first, and whether more were left out because of their size."""


class BoundedReads(Protocol):
    """A store that inherits this gets its `read` from `read_within`."""

    async def read(
        self,
        key: str,
        *,
        after: int = 0,
        before: int | None = None,
        limit: int,
        kind: str | None = None,
        newest: bool = False,
    ) -> Sequence[Row]:
        page, _ = await self.read_within(
            key, after=after, before=before, limit=limit, kind=kind, newest=newest, most_bytes=sys.maxsize
        )
        return page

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


class Directory(Protocol):
    async def list_sessions(self, listing: Listing) -> Sequence[Listed] | None:
        """None if the store has an earlier format, with no directory."""


class Probe(Protocol):
    async def check_writable(self) -> None: ...


class Purges(Protocol):
    async def purge(self, key: str, epoch: int) -> bool:
        """Remove all that is kept under a key, and the key. Returns whether the store is now without it.

        The key stays if the epoch no longer owns it, or a post has no answer. In a store that gateways
        share, epochs and the numbers of posts go on rising if the key is used again.
        """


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


async def list_sessions(
    store: Store, listing: Listing, describe: Callable[[Snapshot], Awaitable[tuple[float, Topic]]]
) -> Sequence[Listed]:
    """A page of sessions. The default reads them all, and asks `describe` for their times and topics."""
    if _has_directory(store) and (listed := await store.list_sessions(listing)) is not None:
        return listed

    page: list[Listed] = []
    # By key, the store's own order and cursor hold, whatever they are.
    wanted, after = (listing, None) if listing.recent else (evolve(listing, after=None), listing.after)
    while snapshots := await store.sessions(prefix=listing.prefix, after=after, limit=SCANNED_AT_ONCE):
        after = snapshots[-1].key
        for snapshot in snapshots:
            at, topics = await describe(snapshot)
            if wanted.admits(snapshot.key, at, topics):
                page.append(Listed(snapshot.key, snapshot.state, at))

        if listing.recent:
            page = listing.page(page)
        elif len(page) >= listing.limit:
            break

    return page[: listing.limit]


async def check_writable(store: Store) -> None:
    """Make one small write that changes no session, or raise the `StoreError` that says why it failed."""
    if _has_probe(store):
        await store.check_writable()
    elif claim := await store.claim(PROBE_KEY):
        await store.release(PROBE_KEY, claim.epoch)


async def purge(store: Store, key: str, epoch: int) -> bool:
    return can_purge(store) and await store.purge(key, epoch)


def can_purge(store: object) -> TypeGuard[Purges]:
    return hasattr(type(store), "purge")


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


def _has_directory(store: object) -> TypeGuard[Directory]:
    return hasattr(type(store), "list_sessions")


def _has_probe(store: object) -> TypeGuard[Probe]:
    return hasattr(type(store), "check_writable")


def _bounds_reads(store: object) -> TypeGuard[BoundedReads]:
    return hasattr(type(store), "read_within")
