"""A real PostgreSQL for tests. Import both fixtures into a test module, or into its folder's conftest.py."""

import os

import pytest

from turnkeep.storage.contract import StoreError
from turnkeep.storage.locations import require_psycopg
from turnkeep.storage.postgres.scratch import find_programs, scratch_postgres

SERVER = pytest.StashKey()


@pytest.fixture(scope="session")
def postgres_server(pytestconfig):
    """The worker's own running server. A test may stop or restart it, and leaves it running."""
    try:
        require_psycopg()
        find_programs()
    except StoreError as missing:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(missing))

    # To pytest, each import of this fixture is another fixture. They share one server.
    if SERVER in pytestconfig.stash:
        yield pytestconfig.stash[SERVER]
        return

    with scratch_postgres() as server:
        skip_fsync(server)
        pytestconfig.stash[SERVER] = server
        yield server


def skip_fsync(server):
    """After a crash the server would sync each file of each test's database, which can take over a minute.

    Tests crash the server and never the machine, so fsync decides nothing about what survives.
    """
    import psycopg

    with psycopg.connect(server.url, autocommit=True) as connection:
        connection.execute("ALTER SYSTEM SET fsync = off")
        connection.execute("SELECT pg_reload_conf()")


@pytest.fixture
def postgres_url(postgres_server):
    """The URL of an empty database."""
    return postgres_server.create_database()
