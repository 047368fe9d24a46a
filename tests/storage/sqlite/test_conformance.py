import pytest

from turnkeep.storage.conformance import StoreConformance
from turnkeep.storage.locations import open_store


class TestSqliteStore(StoreConformance):
    shared = False

    @pytest.fixture
    def connect(self, tmp_path):
        return lambda lease: open_store(tmp_path / "state.db", lease=lease)
