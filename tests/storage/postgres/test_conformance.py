import pytest

from turnkeep.storage.conformance import StoreConformance
from turnkeep.storage.locations import open_store


class TestPostgresStore(StoreConformance):
    @pytest.fixture
    def connect(self, postgres_url):
        return lambda lease: open_store(postgres_url, lease=lease)
