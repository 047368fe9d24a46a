"""Looking into a store of either kind with plain SQL, which never upgrades it."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from turnkeep.storage.locations import is_postgres
from turnkeep.storage.tables import COLUMNS

HERE = Path(__file__).parent

_POSTGRES_SCHEMA = """
    SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'turnkeep'::regnamespace
    UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'turnkeep'
    UNION ALL SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default)
    FROM information_schema.columns WHERE table_schema = 'turnkeep'
"""


def execute(location, statement):
    """Write a table as `turnkeep.NAME` for both kinds."""
    if is_postgres(location):
        import psycopg

        with psycopg.connect(location, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    with closing(sqlite3.connect(location, isolation_level=None)) as connection:
        connection.text_factory = bytes
        return connection.execute(statement.replace("turnkeep.", "")).fetchall()


def load_sample(version, location):
    if is_postgres(location):
        execute(location, (HERE / f"format-{version}.sql").read_text())
    else:
        shutil.copy(HERE / f"format-{version}.sqlite", location)


def format_of(location):
    query = "SELECT version FROM turnkeep.format" if is_postgres(location) else "PRAGMA user_version"
    [(version,)] = execute(location, query)
    return version


def schema_of(location):
    """Every definition, without its comments and layout."""
    query = _POSTGRES_SCHEMA if is_postgres(location) else "SELECT sql FROM sqlite_master WHERE sql NOT NULL"
    texts = [text if isinstance(text, str) else text.decode() for (text,) in execute(location, query)]
    return sorted(
        [word for line in text.splitlines() for word in line.partition("--")[0].split()] for text in texts
    )


def rows_of(location):
    """What format 1 has a place for."""
    columns = {"sessions": COLUMNS["sessions"], "log": "*", "marks": "*", "inbox": "*"}
    return {
        table: execute(location, f"SELECT {names} FROM turnkeep.{table} ORDER BY 1, 2")
        for table, names in columns.items()
    }
