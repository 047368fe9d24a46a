import pytest

from tests.gateway.adapters.script import FRAMEWORKS, driver


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return request.param


@pytest.fixture
def build(framework):
    return driver(framework).build
