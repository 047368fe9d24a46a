"""Other gateways' broadcasts, through LISTEN."""

import logging
from collections.abc import Callable
from typing import NoReturn

import trio

from turnkeep.storage.contract import StoreError
from turnkeep.storage.postgres.pool import STATEMENT_SECONDS, ThreadedConnection
from turnkeep.storage.postgres.server import Connection, Server

logger = logging.getLogger("turnkeep.storage")

CHANNEL = "turnkeep"
RECONNECT_SECONDS = 0.5


async def listen(server: Server, receive: Callable[[str], None]) -> NoReturn:
    """Pass on each payload of the channel. An outage is logged once."""
    is_reported = False
    while True:
        threaded = ThreadedConnection(server)
        try:
            with trio.fail_after(STATEMENT_SECONDS):
                connection = await threaded.run(_subscribe)
            is_reported = False
            await _relay(server, connection, receive)
        except (StoreError, trio.TooSlowError) as error:
            if not is_reported:
                logger.warning("Not hearing the other gateways, and trying again. %s", error)
            is_reported = True
        finally:
            threaded.drop()

        await trio.sleep(RECONNECT_SECONDS)


def _subscribe(connection: Connection) -> Connection:
    connection.execute(f"LISTEN {CHANNEL}")
    return connection


async def _relay(server: Server, connection: Connection, receive: Callable[[str], None]) -> NoReturn:
    while True:
        with server.explained():
            await trio.lowlevel.wait_readable(connection.fileno())
            connection.pgconn.consume_input()

        while notification := connection.pgconn.notifies():
            receive(notification.extra.decode(errors="replace"))
