"""An agent of the OpenAI Agents SDK, whose refunds wait for approval and are never paid twice.

    python examples/openai_agents_host.py [MODEL]

It needs the extra `openai-agents`, and no key: the default model is scripted. It writes state.db.
"""

import asyncio
import sys

from agents import Agent, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

import turnkeep.aio
from turnkeep.adapters import from_openai_agents


@function_tool(needs_approval=True)
def refund(order: int) -> str:
    """Pay an order back."""
    print(f"Refunding order {order}.")
    return "Refunded."


async def main(model: str | None = None) -> None:
    set_tracing_disabled(True)
    script = [[function_call("refund", {"order": 7}, call_id="1")], [assistant_message("It is paid back.")]]
    existing = Agent("support", model=model or ScriptedModel(script), tools=[refund])

    async with turnkeep.aio.open_runtime(store="state.db", agent=from_openai_agents(existing)) as runtime:
        session = runtime.session("customer:42")
        turn = await session.send("Order 7 arrived broken. Refund it.", id="complaint")
        answer = asyncio.ensure_future(turn.wait())

        while not answer.done():
            for approval in (await session.status()).approvals:
                await session.resolve(approval.id, "allow-once")
            await asyncio.wait([answer], timeout=0.1)

    print(answer.result().text)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
