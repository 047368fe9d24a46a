"""A real PostgreSQL for tests. Import both fixtures into a test module, or into its folder's conftest.py."""

import os

import pytest

from turnkeep.storage.contract import StoreError
from turnkeep.storage.opening import require_psycopg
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
        pytestconfig.stash[SERVER] = server
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """The URL of an empty database."""
    return postgres_server.create_database()
