"""Takes the store for this process, or finds that a gateway has it already."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import trio

from turnkeep.cli.discovery import (
    Announcement,
    announced,
    find_announcement,
    register_stored_token,
    running_gateway,
)
from turnkeep.cli.output import tell
from turnkeep.config.schema import Config
from turnkeep.storage.contract import Store, StoreBusy
from turnkeep.storage.locations import open_store

POLL_SECONDS = 0.05
QUIET_SECONDS = 3.0

# A process takes the store a moment before it says so, and lets go a moment after it has withdrawn that.
UNANNOUNCED_SECONDS = 5.0


@asynccontextmanager
async def claimed_store(config: Config, *, or_join: bool) -> AsyncIterator[Store | None]:
    """Open the store for writing, after any command that has it for now.

    If a gateway has it, yield None with `or_join`, and otherwise raise `StoreBusy`.
    """
    register_stored_token(config)
    async with AsyncExitStack() as stack:
        store = await _claim(config, stack, or_join)
        if store and config.store_is_file:
            stack.enter_context(announced(config, Announcement(os.getpid())))
        yield store


async def _claim(config: Config, stack: AsyncExitStack, or_join: bool) -> Store | None:
    started = last_announced = trio.current_time()
    told = False

    while not (or_join and running_gateway(config)):
        try:
            return await stack.enter_async_context(
                open_store(config.store, lease=config.tables.gateway.lease)
            )
        except StoreBusy:
            holder, now = find_announcement(config), trio.current_time()
            last_announced = now if holder else last_announced
            if (holder and holder.url and not or_join) or now - last_announced > UNANNOUNCED_SECONDS:
                raise

        if holder and not told and now - started > QUIET_SECONDS:
            told = True
            tell(f"Waiting for process {holder.pid}, which has the store.")
        await trio.sleep(POLL_SECONDS)

    return None
