"""Pydantic AI's own suite for durable engines, on a real runtime and a real store.

The store is copied after each step. To recover is to start a runtime on one of the copies, as after a kill.
"""

import asyncio
import sqlite3
from contextlib import closing
from itertools import count

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

import turnkeep
import turnkeep.aio
from turnkeep.adapters.pydantic_engine import Durability, steps_of

# Its tests are called from plain ones, since they are written for anyio's plugin, and pytest has trio's.
SUITE = DurableEngineSuite()


class Engine:
    name = "turnkeep"

    def __init__(self, folder):
        self.paths = (folder / f"{number}.db" for number in count())
        self.copies, self.performed = [], 0

    def durability(self):
        return Durability()

    async def run(self, agent, prompt):
        self.agent, self.prompt = agent, prompt
        return await self.answer(next(self.paths), self.copies)

    async def recover(self, run, *, after=None):
        self.performed = 0
        recovered = await self.answer(self.copy_of(self.copies[(after or 0) - 1]), [])

        # The suite's model and tools count nothing, so it would not notice a run that started afresh.
        assert self.performed == len(recovered.units + recovered.failed) - (after or len(self.copies))
        return recovered

    async def answer(self, store, copies):
        self.store, self.taken, self.record = store, copies, EngineRun("run", "")
        async with turnkeep.aio.open_runtime(store=store, agent=turnkeep.Agent(loop=self.loop)) as runtime:
            outcome = await (await runtime.session("k").send(self.prompt, id="m1")).wait()

        assert outcome.status == "answered", outcome.text
        return self.record

    async def loop(self, run):
        with steps_of(run, {}):
            try:
                self.record.output = (await self.agent.run(self.prompt)).output
            except Exception as error:
                self.record.output = error
        return "Ended."

    async def noted(self, name, step):
        try:
            result = await step
        except Exception:
            self.record.failed.append(name)
            raise
        else:
            self.record.units.append(name)
            return result
        finally:
            self.taken.append(self.copy_of(self.store))

    def copy_of(self, store):
        path = next(self.paths)
        with closing(sqlite3.connect(store)) as source, closing(sqlite3.connect(path)) as target:
            source.backup(target)
        return path


@pytest.fixture
def engine(tmp_path_factory, monkeypatch):
    engine, step = Engine(tmp_path_factory.mktemp("stores")), turnkeep.Run._step

    def noted_step(run, name, key, function, *args, **options):
        async def performed(*args):
            engine.performed += 1
            return await function(*args)

        return engine.noted(name, step(run, name, key, performed, *args, **options))

    monkeypatch.setattr(turnkeep.Run, "_step", noted_step)
    return engine


@pytest.mark.parametrize("name", sorted(SUITE.cases))
def test_a_case(name, engine, tmp_path):
    asyncio.run(SUITE.test_case(name, engine, True, dict, tmp_path))


@pytest.mark.parametrize("name", sorted(SUITE.scenarios))
def test_a_scenario(name, engine, tmp_path):
    asyncio.run(SUITE.test_scenario(name, engine, True, dict, tmp_path))


def test_concurrent_units_keep_their_results(engine):
    asyncio.run(SUITE.test_concurrent_units_keep_their_results(engine))


def test_the_suite_has_no_other_test():
    assert len([name for name in dir(SUITE) if name.startswith("test_")]) == 3
