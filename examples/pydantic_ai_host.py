"""A Pydantic AI agent, made durable. It runs offline: python examples/pydantic_ai_host.py

Run it again, or kill it first: the order is refunded at most once. To chat with it, in this folder:
turnkeep chat --agent pydantic_ai_host:agent
"""

import asyncio

from pydantic_ai import Agent, RunContext
from pydantic_ai.models.test import TestModel

import turnkeep.aio
from turnkeep.adapters import from_pydantic_ai

# The agent that you have. For a real model, write "anthropic:MODEL" or "openai:MODEL".
support = Agent(TestModel(custom_output_text="Your refund is on its way."), deps_type=str)


@support.tool
async def refund(ctx: RunContext[str], order: int) -> str:
    """Pay an order back."""
    print(f"Refunding {ctx.deps}.")
    return "Done."


agent = from_pydantic_ai(support, deps=lambda run: run.metadata.get("customer", "a guest"))


async def main() -> None:
    async with turnkeep.aio.open_runtime(store="state.db", agent=agent) as runtime:
        session = runtime.session("support:42")
        turn = await session.send("Refund my order.", id="m1", metadata={"customer": "customer 42"})
        print((await turn.wait()).text)


if __name__ == "__main__":
    asyncio.run(main())
