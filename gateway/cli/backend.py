"""The way to write to a store: through its gateway, or through a runtime of this process's own."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from attrs import evolve, frozen

from turnkeep.actors.api.core import Core
from turnkeep.actors.api.session import Session
from turnkeep.assembly import Assembly, open_read_only_core
from turnkeep.cli.discovery import running_gateway
from turnkeep.cli.store_lock import claimed_store
from turnkeep.config.schema import Config

if TYPE_CHECKING:
    from turnkeep.cli.remote import RemoteSession


@frozen
class Backend:
    config: Config
    core: Core
    embedded: bool
    """Whether the work is done in this process, and so stops when the command ends."""

    def session(self, key: str) -> Session:
        """For reading and waiting."""
        return Session(self.core, key)

    def writer(self, key: str) -> "Session | RemoteSession":
        return self.session(key) if self.embedded else self.remote(key)

    def remote(self, key: str) -> "RemoteSession":
        # Only a command that talks to a gateway pays for importing the client.
        from turnkeep.cli.remote import RemoteSession

        return RemoteSession(self.config, self.core, key)


@asynccontextmanager
async def open_backend(config: Config, *, needs_model: bool, serving: bool = False) -> AsyncIterator[Backend]:
    """Going through a gateway needs none of the keys or plugins that the gateway has."""
    async with AsyncExitStack() as stack:
        if not running_gateway(config):
            assembly = Assembly(evolve(config, without_models=not needs_model), serving=serving)
            if store := await stack.enter_async_context(claimed_store(config, or_join=True)):
                yield Backend(config, await stack.enter_async_context(assembly.start(store)), embedded=True)
                return

        yield Backend(config, await stack.enter_async_context(open_read_only_core(config)), embedded=False)
