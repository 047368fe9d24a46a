import pytest
from playwright.sync_api import expect

from tests.channels.console.testbed import Stage
from tests.support.browser import chromium, new_page  # noqa: F401


@pytest.fixture
def idle_stage(tmp_path):
    stage = Stage(tmp_path)
    yield stage
    stage.kill()


@pytest.fixture
def stage(idle_stage):
    idle_stage.start()
    return idle_stage


@pytest.fixture
def page(stage, new_page):  # noqa: F811
    """The console, signed in, with the empty session `main` open."""
    page = new_page()
    page.goto(stage.link(session="main"))
    expect(page.get_by_text("No messages yet")).to_be_visible()
    return page
