"""A `Store` that was written against the release still conforms. The release's memory store stands for it."""

import importlib
from contextlib import nullcontext

import pytest

import turnkeep
from tests.formats.sample import Model
from turnkeep.testing import StoreConformance


@pytest.fixture(scope="module")
def own_store(release, tmp_path_factory):
    """A copy that imports nothing from this turnkeep but the public contract."""
    folder = tmp_path_factory.mktemp("own")
    for name in ("memory", "refusals", "words"):
        source = (release / f"turnkeep/storage/{name}.py").read_text()
        for private in ("refusals", "words"):
            source = source.replace(f"turnkeep.storage.{private}", f"own_{private}")
        (folder / f"own_{name}.py").write_text(source)

    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return importlib.import_module("own_memory").MemoryStore


class TestReleasedStore(StoreConformance):
    @pytest.fixture
    def connect(self, own_store, autojump_clock):
        first = own_store()

        def connect(lease):
            handle = first.connect()
            handle.lease = lease
            return nullcontext(handle)

        return connect


async def test_a_runtime_runs_on_it(own_store, tmp_path):
    async with turnkeep.open_runtime(
        model=Model(awake=True), store=own_store(), workspace=tmp_path
    ) as runtime:
        turn = await runtime.session("chat").send("hello")
        assert (await turn.wait()).text == "Re: hello"
