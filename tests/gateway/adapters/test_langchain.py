"""What is particular to LangChain."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    PIIMiddleware,
    ShellToolMiddleware,
    SummarizationMiddleware,
)
from langchain.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import interrupt

from tests.gateway.adapters.drivers.langchain import Scripted, as_tool, hand_off_to
from tests.gateway.adapters.script import USAGE, Call, calls, recite
from turnkeep.adapters import from_langchain

pytestmark = pytest.mark.harness(host="asyncio")


@as_tool
async def pay(euros: int = 1) -> str:
    await asyncio.sleep(5)
    return f"paid {euros}"


def adapt(script, *tools, **arguments):
    return from_langchain(create_agent(Scripted(script=script), tools, **arguments))


async def approve(harness, chat):
    await harness.sleep(60)
    await harness.restart()
    [approval] = (await chat.status()).approvals
    await chat.resolve(approval.id, "allow-once")
    return approval


def test_what_cannot_be_made_durable_is_refused():
    graph = StateGraph(MessagesState).add_node("model", lambda state: {}).set_entry_point("model").compile()
    with pytest.raises(TypeError, match="create_agent returns"):
        from_langchain(graph)
    with pytest.raises(ValueError, match="interrupt_before"):
        adapt(recite, pay, interrupt_before=["tools"])
    with pytest.raises(ValueError, match="ShellToolMiddleware"):
        adapt(recite, middleware=[ShellToolMiddleware()])


@pytest.mark.parametrize("mode", ["batched", "per_call"])
async def test_only_the_calls_that_middleware_picks_wait_for_approval(harness, mode):
    rule = {"allowed_decisions": ["approve"], "when": lambda request: request.tool_call["args"]["euros"] > 99}
    script = calls(Call("pay", {"euros": 5}, "small"), Call("pay", {"euros": 500}, "large"))
    middleware, saver = [HumanInTheLoopMiddleware({"pay": rule}, interrupt_mode=mode)], InMemorySaver()
    harness.configure(agent=adapt(script, pay, middleware=middleware, checkpointer=saver))
    chat = harness.session()
    turn = await chat.send("Go")

    assert (await approve(harness, chat)).arguments == '{"euros":500}'
    assert (await turn.wait()).text == "paid 5 | paid 500"
    assert not saver.storage


async def test_a_tools_own_interrupt_ends_the_turn_with_a_notice(harness):
    @as_tool
    async def confirm() -> str:
        return interrupt("Sure?")

    harness.configure(agent=adapt(calls(Call("confirm")), confirm))

    assert "confirm called interrupt()" in (await harness.session().ask("Go")).text


async def test_state_passes_to_the_next_turn_until_a_reset(harness):
    async def second(seen):
        yield "second"

    limit = ModelCallLimitMiddleware(thread_limit=3)
    harness.configure(agent=adapt(calls(Call("specialist")), middleware=[hand_off_to(second), limit]))
    chat = harness.session()
    await chat.ask("One")
    await harness.restart()

    assert (await chat.ask("Two")).usage == USAGE
    assert "limits exceeded" in (await chat.ask("Three")).text
    await chat.reset()
    assert (await chat.ask("Four")).usage == USAGE + USAGE


async def test_a_summary_by_middleware_is_made_once_and_counted(harness):
    summaries = []

    async def summarise(seen):
        summaries.append(seen)
        yield "Greetings."

    async def script(seen):
        yield Call("pay") if seen[-1].text == "Pay" else seen[0].text

    middleware = [
        SummarizationMiddleware(Scripted(script=summarise), trigger=("messages", 5), keep=("messages", 1)),
        HumanInTheLoopMiddleware({"pay": True}),
    ]
    harness.configure(agent=adapt(script, pay, middleware=middleware))
    chat = harness.session()
    await chat.ask("Hello")
    await chat.ask("Hello")
    turn = await chat.send("Pay")
    await approve(harness, chat)

    outcome = await turn.wait()
    assert ("Greetings." in outcome.text, len(summaries), outcome.usage.total) == (True, 1, 3 * USAGE.total)


async def test_middleware_sees_steering_and_edits_a_reply_before_it_is_stored(harness):
    async def script(seen):
        if seen[-1].text == "Pay":
            yield "Mailing a@example.com."
            yield Call("pay")
        else:
            yield seen[-1].text.replace("@", " at ")

    harness.configure(agent=adapt(script, pay, middleware=[PIIMiddleware("email", apply_to_output=True)]))
    chat = harness.session()
    await chat.send("Pay")
    await harness.sleep(1)

    outcome = await chat.ask("Use b@example.com", queue="steer")
    assert outcome.full_text == "Mailing [REDACTED_EMAIL].\n\nUse [REDACTED_EMAIL]"


async def test_a_subagent_is_one_step_and_a_direct_result_is_the_answer(harness):
    inner = create_agent(Scripted(script=recite))

    @tool(return_direct=True)
    async def think() -> str:
        """Ask another agent."""
        return (await inner.ainvoke({"messages": ["42"]}))["messages"][-1].text

    harness.configure(agent=adapt(calls(Call("think")), think))
    outcome = await harness.session().ask("Go")

    assert (outcome.text, outcome.usage) == ("42", USAGE + USAGE)
