"""A real MCP server, made with the SDK. With a socket's descriptor as its argument it serves HTTP there."""

import os
import socket
import subprocess
import sys
from typing import Annotated

import anyio
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

server = MCPServer("example", instructions="Add with care.")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def header(name: str, context: Context) -> str:
    return context.headers[name]


@server.tool()
def ship(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    """Over HTTP, a client has to repeat this argument in a header."""
    return region


@server.tool()
def picture() -> Image:
    return Image(data=b"\x89PNG\r\n\x1a\n", format="png")


@server.tool()
def refuse() -> str:
    raise ToolError("no such order")


@server.tool()
def crash() -> str:
    with open("crashes", "a") as crashes:
        crashes.write("x")
    os._exit(3)


@server.tool()
async def hang(context: Context) -> str:
    await context.report_progress(0, message="waiting")
    await anyio.sleep_forever()


@server.tool()
async def learn(context: Context) -> str:
    server.add_tool(lambda: "new", name="learned.trick")
    await context.notify_tools_changed()
    return "done"


@server.tool()
def detach() -> str:
    command = ["sh", "-c", "trap '' TERM; exec sleep 600"]
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    with open("pids", "w") as pids:
        print(os.getpid(), child.pid, file=pids)
    return "done"


def serve_http(descriptor):
    import uvicorn
    from starlette.responses import Response

    application = server.streamable_http_app()

    async def guarded(scope, receive, send):
        refused = (b"authorization", b"Bearer wrong-token") in scope.get("headers", ())
        status = 401 if refused else 405 if scope.get("path") == "/sse" else None
        await (Response(status_code=status) if status else application)(scope, receive, send)

    uvicorn.Server(uvicorn.Config(guarded, log_level="error")).run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    if sys.argv[1:]:
        serve_http(int(sys.argv[1]))
    else:
        print("A banner, where only the protocol belongs", flush=True)
        server.run()
