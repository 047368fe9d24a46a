"""Where a store is (a path, a URL or memory), and opening it there."""

import importlib
import os
import re
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager

from turnkeep.storage.contract import Store, StoreError
from turnkeep.storage.extras import missing_extra
from turnkeep.storage.memory import MemoryStore
from turnkeep.storage.tables import Access, Tables

Location = str | os.PathLike[str]

MEMORY = ":memory:"


@asynccontextmanager
async def open_store(
    location: Location, *, read_only: bool = False, lease: float = 10.0
) -> AsyncIterator[Store]:
    """Open a SQLite file, `":memory:"` or a `postgresql://` URL, and create or upgrade the store.

    A second writer on one SQLite file gets `StoreBusy`. A `read_only` handle works beside a live gateway and
    changes nothing. `lease` is in seconds, and only PostgreSQL needs it.
    """
    if location == MEMORY:
        yield MemoryStore()
    elif is_postgres(location):
        require_psycopg()
        from turnkeep.storage.postgres.store import open_postgres

        async with open_postgres(str(location), read_only=read_only, lease=lease) as store:
            yield store
    else:
        from turnkeep.storage.sqlite.store import open_sqlite

        async with open_sqlite(sqlite_path(location), read_only=read_only) as store:
            yield store


def open_tables(location: Location, access: Access) -> AbstractContextManager[Tables]:
    """Only `fill` creates or upgrades a store."""
    if location == MEMORY:
        raise StoreError("A store in memory ends with its process. Name a SQLite file or a PostgreSQL URL.")

    if is_postgres(location):
        require_psycopg()
        from turnkeep.storage.postgres.tables import postgres_tables

        return postgres_tables(str(location), access)

    from turnkeep.storage.sqlite.tables import sqlite_tables

    return sqlite_tables(sqlite_path(location), access)


def is_postgres(location: Location) -> bool:
    return isinstance(location, str) and location.startswith(("postgresql://", "postgres://"))


def require_psycopg() -> None:
    try:
        importlib.import_module("psycopg")
    except ImportError as error:
        raise StoreError(missing_extra("A PostgreSQL store", "postgres")) from error


def sqlite_path(location: Location) -> str:
    """The file that a location names, with symbolic links followed, so that one store has one lock."""
    path = os.fspath(location)
    # The rest of a URL or connection string may hold a password, so the message leaves it out.
    if (
        not path.strip()
        or "\0" in path
        or re.search(r"^\s*(postgres(ql)?:/|[\w+.-]+://)|(^|\s)(password|dbname)\s*=", path)
    ):
        raise StoreError('A store is a file\'s path, ":memory:", or a URL that starts with postgresql://.')

    return os.path.realpath(os.path.expanduser(path))
