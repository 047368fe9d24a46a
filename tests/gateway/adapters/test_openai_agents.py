"""What is particular to the OpenAI Agents SDK."""

import asyncio

import agents
import httpx2
import openai
import pytest
from agents import Agent, GuardrailFunctionOutput, function_tool, handoff
from agents.extensions.handoff_filters import remove_all_tools
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseReasoningItem
from pydantic import BaseModel

import turnkeep
from tests.gateway.adapters.drivers.openai_agents import Scripted
from tests.gateway.adapters.script import Call, calls, recite
from tests.support import providers
from turnkeep import Usage
from turnkeep.adapters import from_openai_agents
from turnkeep.adapters.openai_agents_servers import connected

pytestmark = pytest.mark.harness(host="asyncio")


class Receipt(BaseModel):
    euros: int


async def shown(chat):
    return [message async for message in chat.messages() if not message.hidden]


async def decide(harness, chat, decision):
    await harness.sleep(60)
    await harness.restart()
    [approval] = (await chat.status()).approvals
    await chat.resolve(approval.id, decision)


@function_tool(needs_approval=True)
async def pay() -> str:
    return "paid"


@pytest.mark.parametrize(
    ("tool", "cause"),
    [
        (agents.LocalShellTool(executor=str), "LocalShellTool cannot be made durable"),
        (agents.HostedMCPTool({"type": "mcp", "server_label": "shop"}), "'shop' is called within a model"),
    ],
)
def test_a_tool_that_cannot_take_a_step_is_refused_behind_a_hand_off(tool, cause):
    second = Agent("second", tools=[agents.WebSearchTool(), tool])
    with pytest.raises(ValueError, match=cause):
        from_openai_agents(Agent("first", handoffs=[handoff(second)]))


async def test_a_hand_off_calls_back_once_and_the_agents_are_left_as_they_were(harness):
    called = []
    second = Agent("second", model=Scripted(calls(Call("pay"))), tools=[pay])
    transfer = handoff(second, on_handoff=lambda context: called.append(1), input_filter=remove_all_tools)
    first = Agent("first", model=Scripted(calls(Call("transfer_to_second"))), handoffs=[transfer])
    before = [dict(vars(each)) for each in (first, first.model, second, transfer, pay)]

    harness.configure(agent=from_openai_agents(first))
    chat = harness.session()
    turn = await chat.send("Go")
    await decide(harness, chat, "allow-once")

    assert ((await turn.wait()).text, called) == ("paid", [1])
    assert [each.tool for each in await shown(chat) if each.tool] == ["transfer_to_second", "pay"]
    assert [vars(each) for each in (first, first.model, second, transfer, pay)] == before


@pytest.mark.parametrize(("euros", "asks"), [(5, 0), (500, 1), ("500", 1)])
async def test_a_predicate_decides_on_approval_unless_it_would_see_other_arguments(harness, euros, asks):
    async def is_large(context, arguments, id):
        return arguments["euros"] == 500

    @function_tool(needs_approval=is_large)
    async def send(euros: int) -> str:
        return "sent"

    model = Scripted(calls(Call("send", {"euros": euros})))
    harness.configure(agent=from_openai_agents(Agent("a", model=model, tools=[send])))
    chat = harness.session()
    await chat.send("Go")
    await harness.sleep(60)

    assert len((await chat.status()).approvals) == asks


@pytest.mark.parametrize(("decision", "result"), [("allow-once", '{"euros":5}'), ("deny", "denied")])
async def test_a_tool_with_a_schema_and_a_time_limit_can_wait_for_approval(harness, decision, result):
    @function_tool(needs_approval=True, timeout=0.5, output_type=Receipt)
    async def bill() -> Receipt:
        return Receipt(euros=5)

    harness.configure(agent=from_openai_agents(Agent("a", model=Scripted(calls(Call("bill"))), tools=[bill])))
    chat = harness.session()
    turn = await chat.send("Go")
    await decide(harness, chat, decision)

    assert result in (await turn.wait()).text


async def test_the_turn_after_a_hand_off_starts_with_the_first_agent(harness):
    async def script(seen):
        yield Call("transfer_to_second") if len(seen) == 1 else seen[2].text

    second = Agent("second", model=ScriptedModel([[assistant_message("Here.")]]))
    harness.configure(agent=from_openai_agents(Agent("first", model=Scripted(script), handoffs=[second])))
    chat = harness.session()

    assert [(await chat.ask(text)).text for text in ("Go", "And?")] == ["Here.", '{"assistant": "second"}']


async def test_history_holds_a_result_as_its_guardrail_left_it(harness):
    @agents.tool_output_guardrail
    def hide(data):
        return agents.ToolGuardrailFunctionOutput.reject_content("hidden")

    @function_tool(tool_output_guardrails=[hide])
    async def card() -> str:
        return "4242"

    harness.configure(agent=from_openai_agents(Agent("a", model=Scripted(calls(Call("card"))), tools=[card])))
    chat = harness.session()
    await chat.ask("Go")

    assert [each.text for each in await shown(chat)] == ["Go", "", "hidden", "hidden"]


async def test_steering_does_not_get_past_an_input_guardrail(harness):
    @agents.input_guardrail
    async def polite(context, agent, items):
        await asyncio.sleep(5)
        return GuardrailFunctionOutput(None, tripwire_triggered="rude" in items[-1]["content"])

    harness.configure(agent=from_openai_agents(Agent("a", model=Scripted(recite), input_guardrails=[polite])))
    chat = harness.session()
    first = await chat.send("Hello")
    second = await chat.ask("rude", queue="steer")

    assert (await first.wait()).text == "Hello"
    assert "InputGuardrailTripwireTriggered" in second.text


async def test_an_agent_as_a_tool_is_one_step_whose_usage_outlasts_a_restart(harness):
    inner = ScriptedModel([[assistant_message("42")]], default_usage=agents.Usage(input_tokens=100))

    class Provider(agents.ModelProvider):
        def get_model(self, name):
            return {"inner": inner, "outer": Scripted(calls(Call("think", {"input": "?"}), Call("pay")))}[
                name
            ]

    tools = [Agent("inner", model="inner").as_tool("think", "Think."), pay]
    config = agents.RunConfig(model_provider=Provider())
    harness.configure(agent=from_openai_agents(Agent("a", model="outer", tools=tools), run_config=config))
    chat = harness.session()
    turn = await chat.send("Go")
    await decide(harness, chat, "allow-once")

    outcome = await turn.wait()
    assert (outcome.text, outcome.usage, len(inner.calls)) == ("42 | paid", Usage(120, 10), 1)


async def test_an_agent_as_a_tool_cannot_ask_for_approval(harness):
    inner = Agent("inner", model=ScriptedModel([[function_call("pay", {}, call_id="1")]]), tools=[pay])
    model = Scripted(calls(Call("think", {"input": "?"})))
    harness.configure(agent=from_openai_agents(Agent("a", model=model, tools=[inner.as_tool("think", "")])))

    assert "only the outer tool can" in (await harness.session().ask("Go")).text


async def test_the_next_turn_gets_reasoning_and_images_back_unchanged(harness):
    @function_tool
    async def look() -> agents.ToolOutputImage:
        return agents.ToolOutputImage(image_url="data:image/png;base64,AAAA")

    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    first = [ResponseReasoningItem(**thought), function_call("look", {}, call_id="1")]
    model = ScriptedModel([first, [assistant_message("A dot.")], [assistant_message("Yes.")]])
    harness.configure(agent=from_openai_agents(Agent("a", model=model, tools=[look])))
    chat = harness.session()
    await chat.ask("Look")
    await chat.ask("Sure?")

    _, second, third = (call.input for call in model.calls)
    assert third[:4] == second
    assert (third[1], third[3]["output"][0]["type"]) == (thought, "input_image")


async def test_no_text_gets_past_an_output_guardrail():
    @agents.output_guardrail
    async def never(context, agent, output):
        return GuardrailFunctionOutput(None, tripwire_triggered=True)

    async def script(seen):
        yield "4242"

    agent = from_openai_agents(Agent("a", model=Scripted(script), output_guardrails=[never]))
    async with (
        turnkeep.open_runtime(store=":memory:", agent=agent) as runtime,
        runtime.session("k").watch() as events,
    ):
        await runtime.session("k").send("Go")
        async for event in events:
            assert not isinstance(event, turnkeep.Delta)
            if isinstance(event, turnkeep.Message) and event.settles:
                break

    assert "OutputGuardrailTripwireTriggered" in event.text


def test_runs_share_a_servers_connection_and_leave_the_users_own_alone():
    class Server:
        session, connections = None, 0

        async def connect(self):
            self.session, self.connections = asyncio.current_task(), self.connections + 1

        async def cleanup(self):
            assert self.session is asyncio.current_task()
            self.session = None

    async def use(server, passes):
        async with connected(server):
            for _ in range(passes):
                await asyncio.sleep(0)
                assert server.session

    async def main():
        server = Server()
        await asyncio.gather(use(server, 1), use(server, 9))
        assert (server.session, server.connections) == (None, 1)

        await server.connect()
        await use(server, 1)
        assert (server.session, server.connections) == (asyncio.current_task(), 2)

    asyncio.run(main())


@pytest.mark.parametrize("api", ["openai", "responses"])
async def test_the_sdks_own_models_accept_the_history(api):
    @function_tool
    async def weather(city: str) -> str:
        return "rain"

    with providers.FakeProvider(api) as fake:
        asked = [providers.Call("weather", {"city": city}) for city in ("Oslo", "Rome")]
        fake.script(providers.Say("Looking.", asked, thinking="Two.", cached_tokens=7), providers.Say("Wet."))
        http = httpx2.AsyncClient(trust_env=False, headers={"Connection": "close"})
        client = openai.AsyncOpenAI(base_url=fake.base_url, api_key="key", http_client=http)
        provider = agents.OpenAIProvider(openai_client=client, use_responses=api == "responses")
        settings = agents.ModelSettings(
            include_usage=True, store=False, response_include=["reasoning.encrypted_content"]
        )
        existing = Agent("a", model="fake", model_settings=settings, tools=[weather])
        agent = from_openai_agents(existing, run_config=agents.RunConfig(model_provider=provider))

        async with turnkeep.open_runtime(store=":memory:", agent=agent) as runtime:
            first, second = [await (await runtime.session("k").send(text)).wait() for text in ("Go", "And?")]

    assert not fake.refusals
    assert (first.full_text, first.usage.cache_read) == ("Looking.\n\nWet.", 7)
    assert (second.status, fake.requests[-1].results) == ("answered", ["rain", "rain"])
