"""Named locks that hold across all the gateways of a store."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

import trio

from turnkeep.actors.kernel.logs import log
from turnkeep.actors.kernel.topology import Topology
from turnkeep.storage.contract import Claim, Store, StoreUnavailable

RELEASE_SECONDS = 2.0


class Locks:
    def __init__(self, store: Store, topology: Topology, poll: float) -> None:
        self._store = store
        self._topology = topology
        self._poll = poll
        self._named: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def exclusive(self, key: str) -> AsyncIterator[None]:
        """Wait for a named lease. The block is cancelled, and ends quietly, if the lease is lost."""
        lock = self._named.setdefault(key, trio.Lock())
        async with lock, self._leased(key):
            yield

    @asynccontextmanager
    async def _leased(self, key: str) -> AsyncIterator[None]:
        entered = False
        while not entered:
            asked_at = trio.current_time()
            claim = await self._try_claim(key)
            if claim is None:
                await trio.sleep(self._poll)
                continue

            try:
                with trio.CancelScope() as scope:
                    async with self._topology.held(key, claim, asked_at, scope):
                        entered = True
                        yield
                if scope.cancelled_caught:
                    log.warning("This gateway lost the lease %r.", key)
            finally:
                with trio.move_on_after(RELEASE_SECONDS, shield=True), suppress(StoreUnavailable):
                    await self._store.release(key, claim.epoch)

    async def _try_claim(self, key: str) -> Claim | None:
        with suppress(StoreUnavailable):
            return await self._store.claim(key)
        return None
