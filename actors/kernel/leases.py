"""Keeps this gateway's claims on a shared store, and stops their work in time when it cannot."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import trio

from turnkeep.storage.contract import Claim, Store, StoreUnavailable

# Shares of a lease, counted from before the request that granted it.
RENEW_EVERY = 0.2
STOP_AT = 0.7
KILL_AT = 0.9

BoundWork = Callable[[float, float], None]
"""Has work outside this process end in so many seconds, and be killed in so many, unless called again."""


class Leases:
    def __init__(self, store: Store, lease: float, bound_work: BoundWork) -> None:
        self._store = store
        self._lease = lease
        self._bound_work = bound_work
        self._held: dict[str, tuple[int, trio.CancelScope]] = {}
        self._unconfirmed: dict[str, trio.Event] = {}
        self._renew_now = trio.CancelScope()

    @asynccontextmanager
    async def held(
        self, key: str, claim: Claim, asked_at: float, scope: trio.CancelScope
    ) -> AsyncIterator[None]:
        self._held[key] = (claim.epoch, scope)
        try:
            if trio.current_time() - asked_at > self._lease * RENEW_EVERY:
                await self._confirm(key, scope)
            else:
                scope.deadline = asked_at + self._lease * STOP_AT
                if len(self._held) == 1:
                    self._extend_outside_work(asked_at)
            yield
        finally:
            del self._held[key]

    async def _confirm(self, key: str, scope: trio.CancelScope) -> None:
        """A slow claim may have queued for most of its time, or be long granted. A renewal tells."""
        scope.deadline = trio.current_time() + self._lease
        self._unconfirmed[key] = confirmed = trio.Event()
        self._renew_now.cancel()
        try:
            await confirmed.wait()
        finally:
            del self._unconfirmed[key]

    async def keep(self) -> None:
        while True:
            asked_at, self._renew_now = trio.current_time(), trio.CancelScope()
            with suppress(StoreUnavailable), trio.move_on_after(self._lease * STOP_AT / 2):
                await self._renew(asked_at)
            with self._renew_now:
                await trio.sleep_until(asked_at + self._lease * RENEW_EVERY)

    async def _renew(self, asked_at: float) -> None:
        held = dict(self._held)
        lost = await self._store.renew({key: epoch for key, (epoch, _) in held.items()}) if held else ()

        for _, scope in held.values():
            scope.deadline = asked_at + self._lease * STOP_AT
        for key in lost:
            held[key][1].cancel()
        for key, confirmed in self._unconfirmed.items():
            if key in held and held[key] == self._held[key] and key not in lost:
                confirmed.set()

        self._extend_outside_work(asked_at)

    def _extend_outside_work(self, asked_at: float) -> None:
        """It gets a deadline of its own, which holds even if this process is frozen."""
        passed = trio.current_time() - asked_at
        self._bound_work(self._lease * STOP_AT - passed, self._lease * KILL_AT - passed)
