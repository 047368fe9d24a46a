"""Several gateways on one store: a lease on each claim, and an inbox to reach its owner."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress

import trio

from turnkeep.actors.kernel.behaviour import Answer
from turnkeep.actors.kernel.leases import BoundWork, Leases
from turnkeep.actors.kernel.relay import Relay, decode_answer
from turnkeep.actors.kernel.topology import News, OneGateway, Tenants, Timing, Topology
from turnkeep.storage.contract import Claim, Store, StoreUnavailable

SHARE = 8
REST_SECONDS = 0.02
INBOXES_A_SECOND = 200


def topology_of(
    store: Store, timing: Timing, bound_work: BoundWork, has_room: Callable[[], bool]
) -> Topology:
    if store.lease is None:
        return OneGateway(timing)
    return Cluster(store, Leases(store, store.lease, bound_work), timing.poll, has_room)


class Cluster:
    hands_over = True

    def __init__(self, store: Store, leases: Leases, poll: float, has_room: Callable[[], bool]) -> None:
        self.stale_after = 2 * poll
        self.look_for_work_every = poll

        self._store = store
        self._leases = leases
        self._poll = poll
        self._has_room = has_room
        self._relay = Relay(store)
        self._askers: dict[str, set[trio.Event]] = {}

    def start(self, nursery: trio.Nursery, tenants: Tenants) -> None:
        self._relay.listeners.append(lambda news: self._hear(news, tenants))
        nursery.start_soon(self._leases.keep)
        nursery.start_soon(self._relay.run)
        nursery.start_soon(self._poll_inboxes, tenants)

    def held(
        self, key: str, claim: Claim, asked_at: float, scope: trio.CancelScope
    ) -> AbstractAsyncContextManager[None]:
        return self._leases.held(key, claim, asked_at, scope)

    async def share(self, most: int) -> int:
        """A few at a time. A gateway without room waits first, so that those with room get to pick."""
        if self._has_room():
            return SHARE
        await trio.sleep(self._poll)
        return most

    async def rest(self) -> None:
        await trio.sleep(REST_SECONDS)

    async def ask_owner(self, key: str, body: str) -> Answer:
        """If the owner dies, the next one answers."""
        number = await self._store.post(key, body)
        self._relay.tell(["due", key])

        answer = None
        while answer is None:
            await self._wait_for_answers(key)
            with suppress(StoreUnavailable):
                answer = await self._store.answer(key, number)
        return decode_answer(answer)

    def answered(self, key: str) -> None:
        self._relay.tell(["answered", key])
        self._wake_askers(key)

    def handed_over(self, key: str) -> None:
        self._relay.tell(["due", key])

    def exchange(self, hear: Callable[[News], None]) -> Callable[[News], None]:
        self._relay.listeners.append(hear)
        return self._relay.tell

    async def flush(self) -> None:
        await self._relay.flush()

    def _hear(self, news: News, tenants: Tenants) -> None:
        match news:
            case ["due", str(key)]:
                tenants.hear_of(key)
            case ["answered", str(key)]:
                self._wake_askers(key)

    async def _wait_for_answers(self, key: str) -> None:
        event = trio.Event()
        self._askers.setdefault(key, set()).add(event)
        try:
            with trio.move_on_after(self._poll):
                await event.wait()
        finally:
            self._askers[key].discard(event)
            if not self._askers[key]:
                del self._askers[key]

    def _wake_askers(self, key: str) -> None:
        for event in self._askers.get(key, ()):
            event.set()

    async def _poll_inboxes(self, tenants: Tenants) -> None:
        while True:
            await trio.sleep(self._poll)
            for key in tenants.active_keys():
                with suppress(StoreUnavailable):
                    if await self._store.inbox(key, 1):
                        tenants.hear_of(key)
                await trio.sleep(1 / INBOXES_A_SECOND)
