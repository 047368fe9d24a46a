import os

import pytest

from tests.support.gateway import clean_environment
from turnkeep.config.loader import load_config


@pytest.fixture(autouse=True)
def clean_shell(tmp_path, monkeypatch):
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def load(tmp_path):
    """Loads a file that is in the folder `site`, away from the working directory."""
    (tmp_path / "site").mkdir()

    def load(text, **flags):
        file = tmp_path / "site/turnkeep.toml"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config({"config": file, **flags})

    return load
