"""`open_runtime` for asyncio."""

import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from types import ModuleType
from typing import Any

import turnkeep
from turnkeep.actors.api.agent import DEFAULT_BUILTINS
from turnkeep.actors.api.startup import DRAIN_SECONDS, MODEL_CALLS_AT_ONCE
from turnkeep.actors.contracts.model import Model
from turnkeep.actors.contracts.settings import Settings
from turnkeep.actors.contracts.tool import Policy, Tool
from turnkeep.actors.tools.mcp import McpServer
from turnkeep.aio.blocks import Block
from turnkeep.aio.bridge import open_bridge
from turnkeep.aio.handles import Runtime
from turnkeep.aio.hosting import Channel, host_channel, host_function, host_model, host_tool
from turnkeep.plugins.loader import load_plugin
from turnkeep.storage.locations import Location


@asynccontextmanager
async def open_runtime(
    *,
    store: Location,
    model: str | Model = "demo",
    base_url: str | None = None,
    api_key: str | None = None,
    fallbacks: Sequence[str | Model] = (),
    instructions: str = "",
    tools: Sequence[Tool | Callable[..., Any]] = (),
    builtin_tools: Sequence[str] = DEFAULT_BUILTINS,
    mcp: Mapping[str, McpServer] | None = None,
    policy: Mapping[str, Policy] | None = None,
    hooks: Sequence[Callable[..., Any]] = (),
    plugins: Sequence[str | os.PathLike[str] | ModuleType] = (),
    channels: Sequence[Channel | turnkeep.Channel] = (),
    workspace: str | os.PathLike[str] | None = None,
    settings: Settings | None = None,
    max_model_calls: int = MODEL_CALLS_AT_ONCE,
    drain: float = DRAIN_SECONDS,
) -> AsyncIterator[Runtime]:
    """As `turnkeep.open_runtime`. Your async tools, hooks, models and channels run on the calling loop.

    Leaving the block gives runs `drain` seconds to finish, and leaves the rest for the next start.
    Cancelling it stops at once, which the next start counts as a crash. Either way the thread has ended.
    """
    # Here, so that a plugin's top level runs on the thread that its functions will.
    loaded = [load_plugin(plugin) for plugin in plugins]
    tools = [*tools, *(tool for plugin in loaded for tool in plugin.tools)]
    hooks = [*hooks, *(hook for plugin in loaded for hook in plugin.hooks)]

    async with open_bridge() as bridge:

        def open_in_thread() -> AbstractAsyncContextManager[turnkeep.Runtime]:
            return turnkeep.open_runtime(
                store=store,
                model=host_model(bridge, model),
                base_url=base_url,
                api_key=api_key,
                fallbacks=[host_model(bridge, other) for other in fallbacks],
                instructions=instructions,
                tools=[host_tool(bridge, tool) for tool in tools],
                builtin_tools=builtin_tools,
                mcp=mcp,
                policy=policy,
                hooks=[host_function(bridge, hook) for hook in hooks],
                channels=[host_channel(bridge, channel) for channel in channels],
                workspace=workspace,
                settings=settings,
                max_model_calls=max_model_calls,
                drain=drain,
            )

        async with Block(bridge, open_in_thread) as runtime:
            yield Runtime(bridge, runtime)
