"""Recognising, creating and upgrading the `turnkeep` schema."""

import logging
import time

from turnkeep.storage.contract import StoreBusy, StoreError
from turnkeep.storage.formats import FORMAT_VERSION, MIGRATIONS, check_format, read_sql
from turnkeep.storage.postgres.server import Connection, Server
from turnkeep.storage.refusals import no_store_yet
from turnkeep.storage.words import SEARCHABLE_KIND, message_terms

logger = logging.getLogger("turnkeep.storage")

OLDEST_POSTGRES = 13

GATEWAY_APPLICATION = f"turnkeep gateway {FORMAT_VERSION}"
"""The name under which a gateway connects. One of format 1 has no number."""

DISCONNECT_SECONDS = 1.0
"""How long the server may still list a gateway that has just stopped."""

_UPGRADE_LOCK = int.from_bytes(b"turnkeep")
_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'turnkeep'"
_GATEWAYS = """
    SELECT FROM pg_stat_activity
    WHERE datname = current_database() AND starts_with(application_name, 'turnkeep gateway')
"""
_ANY_GATEWAY = f"{_GATEWAYS} UNION ALL SELECT FROM turnkeep.leases WHERE ends > clock_timestamp()"
_OLDER_GATEWAYS = f"{_GATEWAYS} AND application_name <> '{GATEWAY_APPLICATION}'"

# An older gateway that was not seen may still run. Its leases keep their end, so that it has time to stop its
# work, but lose their owner, so that it cannot renew them. The lock waits for claims that are under way.
_REVOKE_LEASES = "LOCK turnkeep.leases; UPDATE turnkeep.leases SET owner = '';"
_CREATE_SCHEMA = """
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'turnkeep') THEN
        CREATE SCHEMA turnkeep;
    END IF;
"""


def upgrade(server: Server, connection: Connection) -> None:
    """Create the store, or bring it to the current format."""
    while (version := stored_format(server, connection)) < FORMAT_VERSION:
        if version and _keeps_finding(connection, _OLDER_GATEWAYS):
            raise StoreBusy(
                f"The store {server.place} has format {version}, and cannot be upgraded to format "
                f"{FORMAT_VERSION} while an older gateway uses it. It was not changed. Stop every older "
                "gateway, and any connection pooler that served them, and try again."
            )

        if version:
            logger.info("Upgrading the store %s from format %d to %d.", server.place, version, FORMAT_VERSION)
        connection.execute(_upgrade_script(version))


def _upgrade_script(version: int) -> str:
    """One message and one transaction, so a gateway that freezes or dies meanwhile leaves no lock.

    It does nothing if another gateway has changed the format first.
    """
    has_changed = f"(SELECT version FROM turnkeep.format) <> {version}" if version else f"EXISTS ({_TABLES})"
    migrations = "\n".join(migration.postgres for migration in MIGRATIONS[version:])
    return f"""
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SET LOCAL statement_timeout = 0;
        SELECT pg_advisory_xact_lock({_UPGRADE_LOCK});
        SET LOCAL lock_timeout = '5s';
        DO $upgrade$ BEGIN
            IF {has_changed} THEN
                RETURN;
            END IF;
            {_REVOKE_LEASES if version else _CREATE_SCHEMA}
            {migrations}
            {read_sql("postgres/functions.sql")}
            UPDATE turnkeep.format SET version = {FORMAT_VERSION};
        END $upgrade$
    """


def require_store(server: Server, connection: Connection) -> int:
    """The format of a store that must exist."""
    if version := stored_format(server, connection):
        return version
    raise no_store_yet(server.place)


def stored_format(server: Server, connection: Connection) -> int:
    """The store's format, or 0 if there is no store yet. Refuses a schema that we cannot read."""
    if connection.info.server_version < OLDEST_POSTGRES * 10_000:
        raise StoreError(f"The store {server.place} needs PostgreSQL {OLDEST_POSTGRES} or later.")

    tables = {name for (name,) in connection.execute(_TABLES)}
    if not tables:
        return 0

    query = "SELECT version FROM turnkeep.format WHERE version > 0"
    found = connection.execute(query).fetchone() if "format" in tables else None
    if found is None:
        raise StoreError(
            f"The schema turnkeep of {server.place} is not a turnkeep store. It was not changed. "
            "Choose another database."
        )

    check_format(found[0], server.place)
    return int(found[0])


def require_unused(server: Server, connection: Connection) -> None:
    if _keeps_finding(connection, _ANY_GATEWAY):
        raise StoreBusy(
            f"The store {server.place} is in use by a gateway. Stop every gateway, and any connection "
            "pooler that served them, wait for their leases to end, and try again."
        )


def _keeps_finding(connection: Connection, gateways: str) -> bool:
    """Whether the query still has a row after stopped gateways have had time to disconnect."""
    deadline = time.monotonic() + DISCONNECT_SECONDS
    while connection.execute(f"SELECT EXISTS ({gateways})").fetchone() == (True,):
        if time.monotonic() > deadline:
            return True
        time.sleep(DISCONNECT_SECONDS / 10)

    return False


def row_terms(kind: str, body: str) -> list[str] | None:
    return stored_terms(message_terms(body)) if kind == SEARCHABLE_KIND else None


def stored_terms(terms: set[str]) -> list[str]:
    """Terms as ASCII, which a database of any encoding can hold."""
    return [term.encode("ascii", "backslashreplace").decode() for term in terms]
