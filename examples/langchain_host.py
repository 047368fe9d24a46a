"""A LangChain agent in a trio program. Each customer has a conversation, and no refund is paid twice.

    python examples/langchain_host.py [MODEL]

It needs the extra `langchain`, and no key: the default model is scripted. The conversation is in state.db.
"""

import sys

import trio
from langchain.agents import create_agent
from langchain.messages import AIMessage
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import FakeMessagesListChatModel

import turnkeep
from turnkeep.adapters import from_langchain


@tool
def refund(order: int, runtime: ToolRuntime[str]) -> str:
    """Pay an order back."""
    print(f"Refunding order {order} to {runtime.context}.")
    return "Refunded."


class Scripted(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self


async def main(model: str | None = None) -> None:
    call = {"name": "refund", "args": {"order": 7}, "id": "1"}
    script = [AIMessage("", tool_calls=[call]), AIMessage("It is paid back.")]
    existing = create_agent(model or Scripted(responses=script), [refund])

    agent = from_langchain(existing, deps=lambda run: run.metadata["customer"])
    async with turnkeep.open_runtime(store="state.db", agent=agent) as runtime:
        session = runtime.session("customer:42")
        turn = await session.send("Order 7 arrived broken.", id="complaint", metadata={"customer": "no. 42"})
        print((await turn.wait()).text)


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
