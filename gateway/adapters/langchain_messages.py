"""LangChain's messages as turnkeep's, and back."""

import json
from collections.abc import Iterable
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.messages.ai import UsageMetadata

from turnkeep.actors.contracts.messages import Block, File, Image, Message, Text, ToolCall, Usage, usage_from
from turnkeep.adapters.history import conversation, native_field, parsed_arguments
from turnkeep.adapters.typed_json import decode, encode

_MESSAGE, _STATE = "langchain", "langchain_state"


def messages_of(messages: Iterable[Message], prefix: str) -> list[BaseMessage]:
    """Middleware refers to messages by id, so a replay must give each the same."""
    converted = [decode(native_field(each, _MESSAGE)) or _built(each) for each in conversation(messages)]
    for number, message in enumerate(converted):
        message.id = message.id or f"{prefix}-{number}"
    return converted


def state_of(history: list[Message]) -> dict[str, Any]:
    """The agent's own fields, as the latest answer left them."""
    states = (decode(native_field(message, _STATE)) for message in reversed(history))
    return next((state for state in states if state is not None), {})


def stored(message: AIMessage | ToolMessage, usage: Usage, state: dict[str, Any] | None = None) -> Message:
    native = json.dumps({_MESSAGE: encode(message), _STATE: encode(state)})
    words = (Text(str(message.text)),) if message.text else ()
    if isinstance(message, ToolMessage):
        return Message(
            "tool",
            words,
            call_id=message.tool_call_id,
            tool=message.name or "",
            error=message.status == "error",
            usage=usage,
            native=native,
        )

    calls = [
        ToolCall(each["id"] or "", each["name"], json.dumps(each["args"])) for each in message.tool_calls
    ]
    calls += [
        ToolCall(each["id"] or "", each["name"] or "", each["args"] or "")
        for each in message.invalid_tool_calls
    ]
    model = message.response_metadata.get("model_name", "")
    return Message("assistant", (*words, *calls), model=model, usage=usage, native=native)


def usage_of(usage: UsageMetadata) -> Usage:
    details = usage.get("input_token_details", {})
    read, written = details.get("cache_read") or 0, details.get("cache_creation") or 0
    return usage_from(usage["input_tokens"], usage["output_tokens"], read, written)


def _built(message: Message) -> BaseMessage:
    if message.role == "tool":
        status = "error" if message.error else "success"
        return ToolMessage(message.text, tool_call_id=message.call_id, name=message.tool, status=status)
    if message.role == "user":
        is_text = all(isinstance(block, Text) for block in message.content)
        return HumanMessage(message.text if is_text else [_part(block) for block in message.content])

    calls = [
        {"id": call.id, "name": call.name, "args": parsed_arguments(call.arguments)} for call in message.calls
    ]
    return AIMessage(message.text, tool_calls=calls)


def _part(block: Block) -> dict[str, Any]:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}

    assert isinstance(block, Image | File)
    part = {"base64": block.data, "mime_type": block.media_type}
    if isinstance(block, Image):
        return {"type": "image", **part}
    return {"type": "file", **part, "extras": {"filename": block.name}}
