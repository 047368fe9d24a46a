"""What only Pydantic AI has."""

import asyncio
from base64 import b64encode

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    AbstractToolset,
    Agent,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    FunctionToolset,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    ThinkingPart,
    Tool,
    ToolReturn,
)
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import turnkeep
from tests.gateway.adapters.drivers.pydantic_ai import Scripted
from tests.gateway.adapters.script import USAGE, Call, calls, recite
from tests.support.llama import llama  # noqa: F401
from turnkeep.adapters import from_pydantic_ai
from turnkeep.adapters.pydantic_engine import Durability
from turnkeep.adapters.steps import INTERRUPTED

pytestmark = pytest.mark.harness(host="asyncio")


def chat_with(harness, agent, **options):
    harness.configure(agent=from_pydantic_ai(agent, **options))
    return harness.session()


class OwnToolset(AbstractToolset):
    id = None

    def __init__(self, tools):
        self.inner = FunctionToolset(tools)

    async def get_tools(self, ctx):
        return await self.inner.get_tools(ctx)

    async def call_tool(self, name, arguments, ctx, tool):
        return await self.inner.call_tool(name, arguments, ctx, tool)


def made_for_each_step(tools):
    async def toolset(ctx):
        return FunctionToolset(tools)

    return toolset


@pytest.mark.parametrize("toolset", [FunctionToolset, OwnToolset, made_for_each_step])
async def test_any_toolset_is_durable_without_an_id(harness, toolset):
    charges = []

    async def charge(euros: int) -> None:
        charges.append(euros)
        await asyncio.sleep(10)

    agent = Agent(Scripted(calls(Call("charge", {"euros": "5"}))), toolsets=[toolset([charge])])
    turn = await chat_with(harness, agent).send("Pay")
    await harness.restart()

    assert ((await turn.wait()).text, charges) == (INTERRUPTED, [5])


async def test_the_agent_is_left_as_it_was():
    agent = Agent(Scripted(recite))
    from_pydantic_ai(agent)
    assert (agent.name, Durability.from_agent(agent)) == (None, None)


def test_what_cannot_be_durable_is_refused():
    with pytest.raises(TypeError, match=r"takes a pydantic_ai\.Agent, not str"):
        from_pydantic_ai("openai:MODEL")
    with pytest.raises(ValueError, match="needs to have a `model`"):
        from_pydantic_ai(Agent())
    with pytest.raises(ValueError, match="already runs on"):
        from_pydantic_ai(Agent(Scripted(recite), name="a", capabilities=[Durability()]))


async def test_a_model_that_cannot_stream_gets_its_system_prompt_and_its_own_messages_back(harness):
    thought, sent = ThinkingPart("Hm.", signature="sealed", provider_name="maker"), []

    async def respond(messages, info):
        sent[:] = [part for message in messages for part in message.parts]
        return ModelResponse([thought, TextPart("Hello.")])

    chat = chat_with(harness, Agent(FunctionModel(respond), system_prompt="Be brief."))
    await chat.ask("one")
    await chat.ask("two")

    assert [part.content for part in sent] == ["Be brief.", "one", "Hm.", "Hello.", "two"]
    assert sent[2] == thought


async def test_an_answer_that_a_validator_refuses_is_counted_and_not_sent(harness):
    async def script(seen):
        yield "Please." if any(each.role == "assistant" for each in seen) else "Now!"

    agent = Agent(Scripted(script))

    @agent.output_validator
    async def polite(text: str) -> str:
        if "!" in text:
            raise ModelRetry("Be polite.")
        return text

    outcome = await chat_with(harness, agent).ask("Go")
    assert (outcome.full_text, outcome.usage) == ("Please.", USAGE + USAGE)


async def test_a_tool_asks_for_approval_or_a_result_from_outside(harness):
    async def refund(ctx: RunContext) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return "Refunded."

    async def review() -> str:
        raise CallDeferred

    model = Scripted(calls(Call("refund"), Call("review")))
    chat = chat_with(harness, Agent(model, tools=[refund, review], output_type=[str, DeferredToolRequests]))
    turn = await chat.send("Go")
    await harness.restart()

    await chat.resolve((await chat.status()).approvals[0].id, "allow-once")
    await chat.complete("call_review", "Fine.")
    assert (await turn.wait()).text == "Refunded. | Fine."


async def test_an_agent_inside_a_tool_is_counted_once_across_a_replay(harness):
    inner = Agent(Scripted(recite))

    async def delegate(ctx: RunContext) -> str:
        return (await inner.run("inside", usage=ctx.usage)).output

    async def nap() -> None:
        await asyncio.sleep(10)

    agent = Agent(Scripted(calls(Call("delegate"), Call("nap"))), tools=[delegate, nap])
    turn = await chat_with(harness, agent).send("Go")
    await harness.restart()

    outcome = await turn.wait()
    assert (outcome.text, outcome.usage) == (f"inside | {INTERRUPTED}", USAGE + USAGE + USAGE)


class Order(BaseModel):
    euros: int


@pytest.mark.parametrize(("euros", "result"), [(5, "Charged 5."), ("many", "do not fit")])
async def test_an_approvers_arguments_are_validated(harness, euros, result):
    async def charge(order: Order) -> str:
        return f"Charged {order.euros}."

    agent = Agent(Scripted(calls(Call("charge", {"euros": 900}))), tools=[charge])
    chat = chat_with(harness, agent, policy="ask")
    turn = await chat.send("Pay")
    await chat.resolve((await chat.status()).approvals[0].id, "allow-once", arguments={"euros": euros})

    assert result in (await turn.wait()).text


async def test_the_model_is_told_of_a_result_that_cannot_be_stored(harness):
    async def connect():
        return object()

    chat = chat_with(harness, Agent(Scripted(calls(Call("connect"))), tools=[Tool(connect)]))
    assert "cannot be stored as JSON" in (await chat.ask("Go")).text


async def test_an_image_reaches_the_model_in_each_turn_and_a_long_result_is_cut_later(harness):
    async def report() -> str:
        return "word " * 40_000

    async def script(seen):
        results = [each.text for each in seen if each.role == "tool"]
        yield f"{'BinaryContent' in str(seen)} {len(results[0])}" if results else Call("report")

    chat = chat_with(harness, Agent(Scripted(script), tools=[report]))
    image = turnkeep.Image("image/png", b64encode(b"\x89PNG\r\n\x1a\n" + bytes(64)).decode())
    assert (await chat.ask("Look", attachments=[image])).text == "True 200000"

    has_image, length = (await chat.ask("Again")).text.split()
    assert has_image == "True" and int(length) < 200_000


async def test_what_comes_beside_an_early_result_follows_all_results_in_the_next_turn(harness):
    async def look() -> ToolReturn:
        return ToolReturn("Seen.", content="A caption.")

    async def nap() -> str:
        return await asyncio.sleep(10, "Slept.")

    async def script(seen):
        async for piece in (calls(Call("look"), Call("nap")) if len(seen) == 1 else recite)(seen):
            yield piece

    chat = chat_with(harness, Agent(Scripted(script), tools=[look, nap]))
    first = (await chat.ask("Go")).text
    assert "A caption." in first.partition("Slept.")[2]
    assert (await chat.ask("Again")).text == f"{first} | {first} | Again"


async def test_a_real_model_calls_a_tool_and_reads_its_history(llama):  # noqa: F811
    cities = []

    def weather(city: str) -> str:
        cities.append(city)
        return "rainy"

    model = OpenAIChatModel("smollm2", provider=OpenAIProvider(base_url=llama.base_url, api_key="none"))
    agent = from_pydantic_ai(Agent(model, tools=[weather]))

    async with turnkeep.open_runtime(store=":memory:", agent=agent) as runtime:
        for city in ("Oslo", "Rome"):
            outcome = await (await runtime.session("k").send(f"What is the weather in {city}?")).wait()
            assert (outcome.status, "rainy" in outcome.text, outcome.usage.output > 0) == (
                "answered",
                True,
                True,
            )

    assert cities == ["Oslo", "Rome"]
