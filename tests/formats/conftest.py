import pytest

from tests.formats.release import unpack
from tests.support.postgres import postgres_server, postgres_url

__all__ = ["postgres_server", "postgres_url"]


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A folder with the released code, to put on the path."""
    return unpack(tmp_path_factory.mktemp("release"))


@pytest.fixture(params=["sqlite", "postgres"])
def new_location(request, tmp_path_factory):
    """Each call names a place with no store yet."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_server").create_database
    return lambda: tmp_path_factory.mktemp("store") / "state.db"


@pytest.fixture
def location(new_location):
    return new_location()
