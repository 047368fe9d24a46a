"""Creating and upgrading a store's tables, and how the log is numbered in them."""

import logging
import sqlite3

from turnkeep.storage.formats import FORMAT_VERSION, MIGRATIONS

logger = logging.getLogger("turnkeep.storage")

APPLICATION_ID = int.from_bytes(b"TnKp")

MAX_SEQ = 2**32 - 1


def upgrade(connection: sqlite3.Connection, path: str, target: int = FORMAT_VERSION) -> None:
    """Create the tables, or bring them to a format, in one transaction. It needs the gateway's lock."""
    version = format_of(connection)
    if version >= target:
        return

    if version:
        logger.info("Upgrading the store %s from format %d to %d.", path, version, target)
    migrations = "\n".join(migration.sqlite for migration in MIGRATIONS[version:target])
    connection.executescript(
        f"""
        BEGIN IMMEDIATE;
        {migrations}
        PRAGMA application_id = {APPLICATION_ID};
        PRAGMA user_version = {target};
        COMMIT;
        """
    )


def format_of(connection: sqlite3.Connection) -> int:
    """0 while the file has no tables."""
    [(version,)] = connection.execute("PRAGMA user_version")
    return int(version)


def position(session: int, seq: int) -> int:
    return (session << 32) + seq
