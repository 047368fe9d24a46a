"""`open_runtime` for asyncio, and the wrappers that run the host's own code on the host's loop."""

import functools
import inspect
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from types import ModuleType
from typing import Any

from attrs import evolve, frozen

import turnkeep
from turnkeep.actors.api.agent import Agent, Chooser
from turnkeep.actors.api.agent_setup import DEFAULT_BUILTINS
from turnkeep.actors.api.startup import DRAIN_SECONDS, MODEL_CALLS_AT_ONCE
from turnkeep.actors.contracts.event_loops import is_trio_only
from turnkeep.actors.contracts.hooks import ResetEvent
from turnkeep.actors.contracts.model import Model, ModelError, ModelReply, ModelRequest
from turnkeep.actors.contracts.replies import Reply
from turnkeep.actors.contracts.settings import Settings
from turnkeep.actors.contracts.tool import Policy, Tool, ToolContext
from turnkeep.actors.tools.function import FunctionTool, tool
from turnkeep.actors.tools.mcp import McpServer
from turnkeep.actors.tools.user_functions import call
from turnkeep.aio.blocks import Block
from turnkeep.aio.bridge import Bridge, CancelledByHost, open_bridge
from turnkeep.aio.handles import Channel, Runtime
from turnkeep.aio.streams import iterate
from turnkeep.embedded_runtime import open_with
from turnkeep.runtime_options import checked_options
from turnkeep.storage.locations import Location


@asynccontextmanager
async def open_runtime(
    *,
    store: Location,
    agent: Agent | Chooser | None = None,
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
    # Before the thread starts, so that a plugin's top level runs on the thread that its functions will.
    options = checked_options(locals())

    async with open_bridge() as bridge:
        options = evolve(
            options,
            models=[_host_model(bridge, each) for each in options.models],
            tools=[_host_tool(bridge, each) for each in options.tools],
            hooks=[_host_function(bridge, each) for each in options.hooks],
            channels=[_host_channel(bridge, each) for each in options.channels],
        )
        async with Block(bridge, lambda: open_with(options)) as runtime:
            yield Runtime(bridge, runtime)


def _host_tool(bridge: Bridge, made: Tool) -> Tool:
    if isinstance(made, FunctionTool):
        on_host = tool(_host_function(bridge, made.function), name=made.spec.name, schema=made.schema)
        return evolve(made, invoke=on_host.invoke)
    if is_trio_only(made.invoke):
        return made

    async def invoke(arguments: Mapping[str, Any], context: ToolContext) -> object:
        return await bridge.on_host(lambda: made.invoke(arguments, _for_host(bridge, context)))

    return evolve(made, invoke=invoke)


def _host_function(bridge: Bridge, function: Callable[..., Any]) -> Callable[..., Any]:
    """The same name and signature. What is async runs on the host's loop, and the rest in a thread."""
    if isinstance(function, functools.partial):
        # It stays a partial, because a tool hides from the model what one has bound.
        partial = functools.partial(
            _host_function(bridge, function.func), *function.args, **function.keywords
        )
        vars(partial).update(vars(function))
        return partial
    if is_trio_only(function):
        return function

    @functools.wraps(function, updated=())
    async def stand_in(*args: Any, **kwargs: Any) -> Any:
        given = [_for_host(bridge, value) for value in args]
        named = {name: _for_host(bridge, value) for name, value in kwargs.items()}
        if inspect.iscoroutinefunction(function):
            return await bridge.on_host(lambda: function(*given, **named))

        # A plain function may return a coroutine. The list keeps `call` from awaiting that on trio.
        [result] = await call(lambda: [function(*given, **named)])
        return await bridge.on_host(lambda: result) if inspect.isawaitable(result) else result

    return stand_in


def _host_model(bridge: Bridge, model: Model) -> Model:
    return model if is_trio_only(model.complete) else _HostModel(bridge, model)


def _host_channel(bridge: Bridge, channel: Any) -> turnkeep.Channel:
    return channel if is_trio_only(getattr(channel, "deliver", None)) else _HostChannel(bridge, channel)


@frozen
class _HostModel:
    bridge: Bridge
    model: Model

    @property
    def name(self) -> str:
        return self.model.name

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelReply:
        write = _queued(self.bridge, on_text)
        try:
            return await self.bridge.on_host(lambda: self.model.complete(request, write))
        except CancelledByHost:
            # A host that shuts down cancels all its tasks. That must not fail the turn.
            raise ModelError("The program cancelled the model call.") from None


@frozen
class _HostChannel:
    bridge: Bridge
    channel: Channel

    @property
    def name(self) -> str:
        return self.channel.name

    async def serve(self, runtime: turnkeep.Runtime) -> None:
        await self.bridge.on_host(lambda: self.channel.serve(Runtime(self.bridge, runtime)))

    async def deliver(self, reply: Reply) -> None:
        async def record(progress: str) -> None:
            await self.bridge.in_runtime(lambda: reply.record(progress))

        await self.bridge.on_host(lambda: self.channel.deliver(evolve(reply, record=record)))


def _for_host(bridge: Bridge, value: Any) -> Any:
    """The same argument, with its callbacks into the runtime made safe to call from another thread."""
    match value:
        case ToolContext():
            return evolve(value, emit=_queued(bridge, value.emit))
        case ResetEvent():
            return evolve(value, messages=lambda: iterate(bridge, value.messages))
        case _:
            return value


def _queued(bridge: Bridge, show: Callable[[str], None]) -> Callable[[str], None]:
    def queue(text: str) -> None:
        # Checked before it is queued, so that the caller gets the error.
        if not isinstance(text, str):
            raise TypeError(f"Only text can be shown, not {type(text).__name__}.")
        bridge.soon(show, text)

    return queue
