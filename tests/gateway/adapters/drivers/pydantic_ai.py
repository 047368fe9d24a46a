import json
from contextlib import asynccontextmanager

from pydantic_ai import Agent, ModelResponse, RunContext, Tool, ToolOutput
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from tests.gateway.adapters.script import USAGE, Call, Seen
from turnkeep.adapters import from_pydantic_ai


def seen_in(messages):
    for message in messages:
        if isinstance(message, ModelResponse):
            yield Seen("assistant", message.text or "")
            continue
        for part in message.parts:
            if part.part_kind == "user-prompt":
                yield Seen("user", str(part.content))
            elif part.part_kind == "tool-return":
                yield Seen("tool", part.model_response_str(wrap_if_error=False))


class Scripted(FunctionModel):
    def __init__(self, script):
        async def stream(messages, info):
            index = 0
            async for piece in script(list(seen_in(messages))):
                call = Call("final_result", piece) if isinstance(piece, dict) else piece
                if isinstance(call, Call):
                    index += 1
                    yield {index: DeltaToolCall(call.name, json.dumps(call.arguments), tool_call_id=call.id)}
                else:
                    yield piece

        super().__init__(stream_function=stream)

    @asynccontextmanager
    async def request_stream(self, *args, **options):
        async with super().request_stream(*args, **options) as response:
            yield response
            response.usage.input_tokens, response.usage.output_tokens = USAGE.input, USAGE.output

    async def request(self, *args):
        async with self.request_stream(*args) as response:
            async for _ in response:
                pass
        return response.get()


async def whoami(ctx: RunContext[str]) -> str:
    return ctx.deps


def build(script, *tools, approve=(), output=None, mcp=None, specialist=None, **options):
    tools = [Tool(tool, requires_approval=tool.__name__ in approve) for tool in tools]
    toolsets, output = [], output or str

    if mcp:
        from pydantic_ai.mcp import MCPToolset, StdioTransport

        toolsets.append(MCPToolset(StdioTransport(mcp[0], list(mcp[1:]), keep_alive=False), init_timeout=100))

    if specialist:
        second = Agent(Scripted(specialist[0]), tools=specialist[1:])

        async def hand_off(ctx: RunContext) -> str:
            return (await second.run(ctx.prompt, usage=ctx.usage)).output

        output = [output, ToolOutput(hand_off, name="specialist")]

    tools += [whoami] if "deps" in options else []
    agent = Agent(Scripted(script), tools=tools, toolsets=toolsets, output_type=output)
    return from_pydantic_ai(agent, **options)
