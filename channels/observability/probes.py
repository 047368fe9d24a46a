"""Whether a gateway should be sent work. Anyone may ask, so the store's own error is left to the log."""

import trio

from turnkeep.actors.api.core import Core
from turnkeep.storage.contract import StoreUnavailable

PROBE_SECONDS = 2.0
NO_STORE = "The store is unavailable."


def why_not_ready(core: Core) -> str:
    """What the gateway already knows to be wrong, or ""."""
    if core.is_stopping():
        return "The gateway is stopping."
    return NO_STORE if core.cannot_commit() else ""


async def probe(core: Core) -> str:
    """The same after a read, which finds a store that went away while the gateway was idle."""
    try:
        with trio.fail_after(PROBE_SECONDS):
            await core.journal.state("readyz")
    except (StoreUnavailable, trio.TooSlowError):
        return NO_STORE
    return why_not_ready(core)
