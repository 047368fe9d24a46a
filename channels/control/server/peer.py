"""A client that has shown its token, as the handlers see it."""

from collections.abc import AsyncIterator

import trio
from attrs import Factory, frozen

from turnkeep.actors.api.core import Core
from turnkeep.actors.api.directory import Order, sessions_with
from turnkeep.actors.api.runtime import Hit, Runtime
from turnkeep.actors.api.session import Session
from turnkeep.actors.session.status import SessionStatus
from turnkeep.channels.control.server import access
from turnkeep.channels.control.server.outlet import Outlet
from turnkeep.channels.control.server.subscriptions import Subscriptions
from turnkeep.channels.control.settings import ControlSettings, Token
from turnkeep.storage.contract import Topic


@frozen(eq=False)
class Shared:
    """What the connections of one server have in common."""

    runtime: Runtime
    core: Core
    settings: ControlSettings
    stopping: trio.Event = Factory(trio.Event)
    resolved: dict[str, str] = Factory(dict)
    """The sessions of the latest approvals that were resolved without a key."""


class Peer:
    """Handlers reach sessions only through this, so none can forget the token's prefix."""

    def __init__(self, shared: Shared, token: Token, outlet: Outlet, subscriptions: Subscriptions) -> None:
        self.token = token
        self.outlet = outlet
        self.subscriptions = subscriptions
        self.core = shared.core
        self.limits = shared.settings.limits
        self.resolved = shared.resolved
        self._runtime = shared.runtime

    def session(self, key: str) -> Session:
        access.check_key(self.token, key)
        return self._runtime.session(key)

    async def page(
        self, prefix: str, after: str | None, limit: int, *, active: bool, order: Order
    ) -> list[SessionStatus]:
        prefix = access.narrowed(self.token, prefix)
        return await self._runtime.sessions(
            prefix=prefix, after=after, limit=limit, active=active, order=order
        )

    async def search(self, words: str, key: str | None, prefix: str, limit: int) -> list[Hit]:
        key = None if key is None else self.session(key).key
        prefix = access.narrowed(self.token, prefix)
        return await self._runtime.search(words, key=key, prefix=prefix, limit=limit)

    async def statuses(self, key: str | None, topic: Topic) -> AsyncIterator[SessionStatus]:
        """One session, or all that have the topic."""
        if key is not None:
            yield await self.session(key).status()
            return

        async for status in sessions_with(self.core.journal, topic, self.token.prefix):
            yield status
