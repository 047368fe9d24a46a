"""Stand-ins that the runtime calls, for the host's tools, hooks, models and channels."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Protocol, cast

from attrs import evolve, frozen

import turnkeep
from turnkeep.actors.contracts.hooks import ResetEvent
from turnkeep.actors.contracts.model import Model, ModelError, ModelReply, ModelRequest
from turnkeep.actors.contracts.replies import Reply
from turnkeep.actors.contracts.tool import Tool, ToolContext
from turnkeep.actors.tools.function import FunctionTool, tool
from turnkeep.actors.tools.user_functions import call
from turnkeep.aio.bridge import Bridge, CancelledByHost
from turnkeep.aio.handles import Runtime
from turnkeep.aio.streams import iterate


class Channel(Protocol):
    """As `turnkeep.Channel`, with the asyncio runtime."""

    @property
    def name(self) -> str:
        """What `Route.channel` holds."""

    async def serve(self, runtime: Runtime) -> None:
        """Bring messages in until cancelled. Confirm each to the platform only after `send` returns."""

    async def deliver(self, reply: Reply) -> None:
        """Send one reply, or raise `DeliveryDelayed` or `DeliveryRefused`."""


def host_tool(bridge: Bridge, given: Tool | Callable[..., Any]) -> Tool:
    made = given if isinstance(given, Tool) else tool(given)
    if isinstance(made, FunctionTool):
        return evolve(made, invoke=tool(host_function(bridge, made.function), name=made.spec.name).invoke)
    if _is_ours(made.invoke):
        return made

    async def invoke(arguments: Mapping[str, Any], context: ToolContext) -> object:
        return await bridge.on_host(lambda: made.invoke(arguments, _for_host(bridge, context)))

    return evolve(made, invoke=invoke)


def host_function(bridge: Bridge, function: Callable[..., Any]) -> Callable[..., Any]:
    """The same name and signature. What is async runs on the host's loop, and the rest in a thread."""
    if isinstance(function, functools.partial):
        # It stays a partial, because a tool hides from the model what one has bound.
        partial = functools.partial(host_function(bridge, function.func), *function.args, **function.keywords)
        vars(partial).update(vars(function))
        return partial
    if _is_ours(function):
        return function

    @functools.wraps(function, updated=())
    async def stand_in(*args: Any, **kwargs: Any) -> Any:
        given = [_for_host(bridge, value) for value in args]
        named = {name: _for_host(bridge, value) for name, value in kwargs.items()}
        if inspect.iscoroutinefunction(function):
            return await bridge.on_host(lambda: function(*given, **named))

        # In a list, so that `call` does not await what a lambda or a decorator hid.
        [result] = await call(lambda: [function(*given, **named)])
        return await bridge.on_host(lambda: result) if inspect.isawaitable(result) else result

    return stand_in


def host_model(bridge: Bridge, model: str | Model) -> str | Model:
    return model if isinstance(model, str) or _is_ours(model.complete) else _HostModel(bridge, model)


def host_channel(bridge: Bridge, channel: Channel | turnkeep.Channel) -> turnkeep.Channel:
    if _is_ours(channel.deliver):
        return cast(turnkeep.Channel, channel)
    return _HostChannel(bridge, cast(Channel, channel))


@frozen
class _HostModel:
    bridge: Bridge
    model: Model

    @property
    def name(self) -> str:
        return self.model.name

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelReply:
        write = _without_waiting(self.bridge, on_text)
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


def _is_ours(function: object) -> bool:
    """turnkeep's own models, tools and channels are trio code, whoever passes them in."""
    return (getattr(function, "__module__", None) or "").startswith("turnkeep.")


def _for_host(bridge: Bridge, value: Any) -> Any:
    """The same argument, with the parts that lead back into the runtime made safe to use outside it."""
    match value:
        case ToolContext():
            return evolve(value, emit=_without_waiting(bridge, value.emit))
        case ResetEvent():
            return evolve(value, messages=lambda: iterate(bridge, value.messages))
        case _:
            return value


def _without_waiting(bridge: Bridge, show: Callable[[str], None]) -> Callable[[str], None]:
    def queue(text: str) -> None:
        # Checked here, where the caller can be told.
        if not isinstance(text, str):
            raise TypeError(f"Only text can be shown, not {type(text).__name__}.")
        bridge.soon(show, text)

    return queue
