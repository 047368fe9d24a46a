"""Connects to an MCP server, and calls its tools."""

from contextlib import asynccontextmanager

import pytest

from tests.support.tool_calls import context_in
from turnkeep.actors.contracts.secrets import Secrets
from turnkeep.actors.processes.shell import open_commands
from turnkeep.actors.tools import mcp
from turnkeep.actors.tools.mcp import connection, open_mcp


@pytest.fixture(autouse=True)
def patience_for_a_loaded_machine(monkeypatch):
    monkeypatch.setattr(mcp, "OPENING_WAIT", 120)
    monkeypatch.setattr(connection, "RECONNECT_WAIT", 120)
    monkeypatch.setattr(connection, "CHECK_INTERVAL", 600)
    monkeypatch.setattr("mcp.client.session.DISCOVER_TIMEOUT_SECONDS", 120)


@asynccontextmanager
async def connected(folder, server):
    secrets = Secrets()
    async with (
        open_commands(output_folder=folder / "output", secrets=secrets, grace=0.1) as commands,
        open_mcp({"s": server}, commands=commands, secrets=secrets) as tools,
    ):
        yield tools


def named(tools, name):
    return next(tool for tool in tools() if tool.spec.name.startswith(f"s__{name}"))


async def call(tools, tool, /, emit=lambda text: None, **arguments):
    return await named(tools, tool).invoke(arguments, context_in(emit=emit))
