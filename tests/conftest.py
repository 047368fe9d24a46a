from pathlib import Path

import pytest

MARKER_OF_FIXTURE = {"chromium": "browser", "llama": "model", "postgres_server": "database"}
DRILLS = [Path(__file__).parent / "cluster", Path(__file__).parent / "gateway/drill"]


def pytest_configure(config):
    """An installed turnkeep brings its plugin. A tree that is only on the path does not."""
    from turnkeep.testing import plugin

    if not config.pluginmanager.is_registered(plugin):
        config.pluginmanager.register(plugin, "turnkeep")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Tests that are named by file run without workers, which take seconds to start."""
    if all(Path(argument.partition("::")[0]).is_file() for argument in config.args):
        return 0
    return None


def pytest_itemcollected(item):
    for marker in needs_of(item):
        item.add_marker(marker)
        item.add_marker("heavy")


def needs_of(item):
    needs = {marker for fixture, marker in MARKER_OF_FIXTURE.items() if fixture in item.fixturenames}

    # A fixture with a parameter for each store asks for the server only when it runs.
    if hasattr(item, "callspec") and "postgres" in item.callspec.id.split("-"):
        needs.add("database")
    if any(map(item.path.is_relative_to, DRILLS)):
        needs.add("drill")
    return sorted(needs)
