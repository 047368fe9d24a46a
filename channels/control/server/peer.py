"""A client that has shown its token, as the handlers see it."""

from collections.abc import AsyncIterator

from attrs import define

from turnkeep.actors.api.core import Core, core_of
from turnkeep.actors.api.runtime import Hit, Runtime
from turnkeep.actors.api.session import Session
from turnkeep.actors.session.status import SessionStatus
from turnkeep.channels.control.server import access
from turnkeep.channels.control.server.outlet import Outlet
from turnkeep.channels.control.server.subscriptions import Subscriptions
from turnkeep.channels.control.settings import ControlLimits, Token

SCANNED_AT_ONCE = 200


@define(kw_only=True, eq=False)
class Peer:
    """Handlers reach sessions only through this, so none can forget the token's prefix."""

    token: Token
    limits: ControlLimits
    outlet: Outlet
    subscriptions: Subscriptions
    resolved: dict[str, str]
    """The sessions of the latest approvals that were resolved without a key. Connections share it."""
    _runtime: Runtime

    @property
    def core(self) -> Core:
        return core_of(self._runtime)

    def session(self, key: str) -> Session:
        access.check_key(self.token, key)
        return self._runtime.session(key)

    async def page(self, prefix: str, after: str | None, limit: int, *, active: bool) -> list[SessionStatus]:
        prefix = access.narrowed(self.token, prefix)
        return await self._runtime.sessions(prefix=prefix, after=after, limit=limit, active=active)

    async def search(self, words: str, key: str | None, prefix: str, limit: int) -> list[Hit]:
        key = None if key is None else self.session(key).key
        prefix = access.narrowed(self.token, prefix)
        return await self._runtime.search(words, key=key, prefix=prefix, limit=limit)

    async def statuses(self, key: str | None) -> AsyncIterator[SessionStatus]:
        """One session, or all that have work or a timer."""
        if key is not None:
            yield await self.session(key).status()
            return

        after = None
        while page := await self.page("", after, SCANNED_AT_ONCE, active=True):
            after = page[-1].key
            for status in page:
                yield status
