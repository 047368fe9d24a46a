import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NotRequired

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_model_call
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models.chat_models import BaseChatModel, agenerate_from_stream
from langchain_core.messages import AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langgraph.types import Command

from tests.gateway.adapters.script import USAGE, Call, Seen
from turnkeep.adapters import from_langchain

ROLES = {"human": "user", "ai": "assistant", "tool": "tool"}


def seen_in(messages):
    """Like a provider, it refuses a call that is not followed at once by its result."""
    unanswered = []
    for message in messages:
        if message.type == "tool":
            unanswered.remove(message.tool_call_id)
        else:
            assert not unanswered
            unanswered = [call["id"] for call in getattr(message, "tool_calls", ())]

    assert not unanswered
    return [Seen(ROLES[each.type], str(each.text)) for each in messages if each.type != "system"]


class Scripted(BaseChatModel):
    script: Any
    last_tool: str = ""
    """That of a typed answer, which is bound last."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self.model_copy(update={"last_tool": tools[-1].name})

    async def _astream(self, messages, *args, **options):
        index = 0
        async for piece in self.script(seen_in(messages)):
            call = Call(self.last_tool, piece) if isinstance(piece, dict) else piece
            if isinstance(call, Call):
                index += 1
                part = {"name": call.name, "args": json.dumps(call.arguments), "id": call.id, "index": index}
                yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[part]))
            else:
                yield ChatGenerationChunk(message=AIMessageChunk(piece))

        usage = {"input_tokens": USAGE.input, "output_tokens": USAGE.output, "total_tokens": USAGE.total}
        yield ChatGenerationChunk(message=AIMessageChunk("", usage_metadata=usage))

    async def _agenerate(self, messages, *args, **options):
        return await agenerate_from_stream(self._astream(messages))

    def _generate(self, *args, **options):
        raise NotImplementedError


class Desk(AgentState):
    is_handed_off: NotRequired[bool]


async def whoami(runtime: ToolRuntime[str]) -> str:
    return runtime.context


async def specialist(runtime: ToolRuntime) -> Command:
    result = ToolMessage("Transferred.", tool_call_id=runtime.tool_call_id)
    return Command(update={"is_handed_off": True, "messages": [result]})


def hand_off_to(script):
    """LangChain's way to hand off: a tool changes the state, and middleware reads it."""

    @wrap_model_call(state_schema=Desk, tools=[as_tool(specialist)])
    async def choose(request, handler):
        is_handed_off = request.state.get("is_handed_off")
        return await handler(request.override(model=Scripted(script=script)) if is_handed_off else request)

    return choose


def as_tool(function):
    return tool(function, description=function.__name__)


def mcp_tools(command):
    from fastmcp.client.transports import StdioTransport
    from langchain.mcp import MCPAdapter

    adapter = MCPAdapter(StdioTransport(command[0], list(command[1:]), keep_alive=False))
    with ThreadPoolExecutor() as thread:
        return thread.submit(asyncio.run, adapter.list_tools()).result()


def build(script, *tools, approve=(), output=None, mcp=None, specialist=None, **options):
    tools += (whoami,) if "deps" in options else ()
    middleware = [HumanInTheLoopMiddleware(dict.fromkeys(approve, True))] if approve else []
    if specialist:
        middleware.append(hand_off_to(specialist[0]))
        tools += tuple(specialist[1:])

    tools = [*map(as_tool, tools), *(mcp_tools(mcp) if mcp else ())]
    agent = create_agent(Scripted(script=script), tools, middleware=middleware, response_format=output)
    return from_langchain(agent, **options)
