import pytest

from tests.support.postgres import postgres_server, postgres_url
from turnkeep.drill.testbed import open_testbed

__all__ = ["postgres_server", "postgres_url"]


@pytest.fixture
async def testbed(tmp_path, postgres_url):
    """Starts real gateways on an empty database."""
    async with open_testbed(tmp_path / "testbed") as testbed:
        testbed.store = postgres_url
        yield testbed
