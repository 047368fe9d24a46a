"""`adapted`: the time that a durable runtime adds to one run of a Pydantic AI agent."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from benchmarks import script
from benchmarks.meters import STORE, Figures, ms_for, percentile, profiled
from benchmarks.sizes import Size
from benchmarks.systems import SYSTEMS, System

WARM_UP_TURNS = 3

Turn = Callable[[str], Awaitable[str]]
"""Asks the first question of a new conversation, which has this key, and returns the answer."""


async def noop() -> str:
    """Do nothing."""
    return script.RESULT


def _answer(messages: list[ModelMessage]) -> str | None:
    """None until the tool's result has come."""
    if len(messages) == 1:
        return None

    script.expect([part.content for part in messages[-1].parts], [script.RESULT], "The tool's result")
    return script.answer(*script.identify(messages[0].parts[-1].content))


async def _respond(messages: list[ModelMessage], info: object) -> ModelResponse:
    text = _answer(messages)
    return ModelResponse([TextPart(text) if text else ToolCallPart(script.TOOL, "{}", script.call_id(0))])


async def _stream(messages: list[ModelMessage], info: object) -> AsyncIterator[Any]:
    yield _answer(messages) or {0: DeltaToolCall(script.TOOL, "{}", tool_call_id=script.call_id(0))}


def _agent(tool: Callable[[], Awaitable[str]] = noop, **options: Any) -> Agent:
    return Agent(FunctionModel(_respond, stream_function=_stream), name="script", tools=[tool], **options)


def adapted(system: System, folder: Path, size: Size) -> Figures:
    return asyncio.run(_measure(system, folder / STORE, script.session_keys(WARM_UP_TURNS + size.solo_turns)))


async def _measure(system: System, path: Path, keys: list[str]) -> Figures:
    """The bare agent and the durable one take turns, so that a change in the machine's speed hits both."""
    agent = _agent()

    async def bare(key: str) -> str:
        return (await agent.run(script.question(key, 0))).output

    async def checked(turn: Turn, key: str) -> None:
        script.expect(await turn(key), script.answer(key, 0), f"The answer of {key}")

    bare_times, times = [], []
    opened = _on_turnkeep(path, keys) if system is SYSTEMS["turnkeep"] else _on_dbos(system, path, keys)
    async with opened as durable:
        for key in keys:
            bare_times.append(await ms_for(checked(bare, key)))
            with profiled():
                times.append(await ms_for(checked(durable, key)))

    bare_ms, durable_ms = (percentile(values[WARM_UP_TURNS:], 50) for values in (bare_times, times))
    return {"bare_ms": bare_ms, "p50_ms": durable_ms, "added_ms": durable_ms - bare_ms}


@asynccontextmanager
async def _on_turnkeep(path: Path, keys: list[str]) -> AsyncIterator[Turn]:
    import turnkeep.aio
    from benchmarks.systems.runtime import line_of
    from turnkeep.adapters import from_pydantic_ai

    async def turn(key: str) -> str:
        sent = await runtime.session(key).send(script.question(key, 0), id="0")
        return (await sent.wait()).text

    async with turnkeep.aio.open_runtime(store=path, agent=from_pydantic_ai(_agent())) as runtime:
        yield turn
        for key in keys:
            messages = runtime.session(key).messages()
            script.check_history(key, 1, [line_of(one) async for one in messages if not one.hidden])


@asynccontextmanager
async def _on_dbos(system: System, path: Path, keys: list[str]) -> AsyncIterator[Turn]:
    from dbos import DBOS, SetWorkflowID
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    # The integration makes a step of each model request, and leaves the tools to their author.
    agent = _agent(DBOS.step(name="tool")(noop), capabilities=[DBOSDurability()])

    @DBOS.workflow()
    async def run_agent(question: str) -> str:
        return (await agent.run(question)).output

    async def turn(key: str) -> str:
        with SetWorkflowID(key):
            return await run_agent(script.question(key, 0))

    async with system.open(path):
        yield turn
        for key in keys:
            steps = [step["function_name"] for step in await DBOS.list_workflow_steps_async(key)]
            request = "script__model.request"
            script.expect(steps, [request, "tool", request], f"The stored steps of {key}")
