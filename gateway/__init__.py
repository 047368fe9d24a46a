"""A durable session runtime for AI agents: every accepted message gets a reply or a notice, exactly once.

The names here are the public interface, with those of `turnkeep.aio`, `turnkeep.client`, `turnkeep.telegram`,
`turnkeep.testing`, `turnkeep.transcripts` and `turnkeep.storage.contract`. Every other module may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from turnkeep.actors.contracts.messages import File, Image, Message, Text, Thinking, ToolCall, Usage
from turnkeep.actors.contracts.model import Model, ModelError, ModelReply, ModelRequest
from turnkeep.actors.contracts.refusal import Refused
from turnkeep.actors.contracts.replies import DeliveryDelayed, DeliveryRefused, Reply, Route
from turnkeep.actors.contracts.settings import Settings
from turnkeep.actors.contracts.streams import Delta, ToolOutput
from turnkeep.actors.contracts.tool import ToolContext, ToolError
from turnkeep.actors.tools.function import tool
from turnkeep.storage.contract import StoreError

# These bring in the whole runtime, which a client, a plugin or a module of tools does not need.
_ON_FIRST_USE = {
    "McpServer": "turnkeep.actors.tools.mcp",
    "Channel": "turnkeep.actors.api.channel",
    "Outcome": "turnkeep.actors.api.turn",
    "Runtime": "turnkeep.actors.api.runtime",
    "Session": "turnkeep.actors.api.session",
    "Turn": "turnkeep.actors.api.turn",
    "choose_model": "turnkeep.actors.models.choice",
    "open_runtime": "turnkeep.embedded_runtime",
}

if TYPE_CHECKING:
    from turnkeep.actors.api.channel import Channel
    from turnkeep.actors.api.runtime import Runtime
    from turnkeep.actors.api.session import Session
    from turnkeep.actors.api.turn import Outcome, Turn
    from turnkeep.actors.models.choice import choose_model
    from turnkeep.actors.tools.mcp import McpServer
    from turnkeep.embedded_runtime import open_runtime
else:

    def __getattr__(name: str) -> object:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'turnkeep' has no attribute {name!r}")
        return getattr(import_module(_ON_FIRST_USE[name]), name)

    def __dir__() -> list[str]:
        return [*globals(), *_ON_FIRST_USE]


__all__ = [
    "Channel",
    "DeliveryDelayed",
    "DeliveryRefused",
    "Delta",
    "File",
    "Image",
    "McpServer",
    "Message",
    "Model",
    "ModelError",
    "ModelReply",
    "ModelRequest",
    "Outcome",
    "Refused",
    "Reply",
    "Route",
    "Runtime",
    "Session",
    "Settings",
    "StoreError",
    "Text",
    "Thinking",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolOutput",
    "Turn",
    "Usage",
    "choose_model",
    "open_runtime",
    "tool",
]
