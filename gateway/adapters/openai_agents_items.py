"""The OpenAI Agents SDK's items as messages, and back."""

import json
from collections.abc import Iterable
from typing import Any

from turnkeep.actors.contracts.messages import Block, File, Image, Message, Text, ToolCall, Usage, usage_from
from turnkeep.adapters.history import conversation, native_field

Item = dict[str, Any]

_NATIVE = "openai_agents"


def items_of(messages: Iterable[Message]) -> list[Any]:
    return [
        item
        for message in conversation(messages)
        for item in native_field(message, _NATIVE) or _built(message)
    ]


def reply_message(items: list[Item], model: str, usage: Usage) -> Message:
    content: list[Block] = []
    for item in items:
        if item["type"] == "function_call":
            content.append(ToolCall(item["call_id"], item["name"], item["arguments"]))
        elif item["type"] == "message":
            content.append(
                Text("".join(each.get("text") or each.get("refusal", "") for each in item["content"]))
            )
    return Message("assistant", tuple(content), model=model, usage=usage, native=json.dumps({_NATIVE: items}))


def result_message(item: Item, tool: str, *, error: bool = False, usage: Usage | None = None) -> Message:
    output = item["output"]
    texts = (
        [output] if isinstance(output, str) else [each.get("text", f"[{each['type']}]") for each in output]
    )
    is_plain = isinstance(output, str) and item.keys() == {"type", "call_id", "output"}
    return Message(
        "tool",
        tuple(map(Text, texts)),
        call_id=item["call_id"],
        tool=tool,
        error=error,
        usage=usage,
        native="" if is_plain else json.dumps({_NATIVE: [item]}),
    )


def usage_of(usage: Any) -> Usage:
    """From a response's usage or a run's."""
    if usage is None:
        return Usage()
    read = getattr(usage.input_tokens_details, "cached_tokens", 0) or 0
    written = getattr(usage.input_tokens_details, "cache_write_tokens", 0) or 0
    return usage_from(usage.input_tokens, usage.output_tokens, read, written)


def _built(message: Message) -> list[Item]:
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.call_id, "output": message.text}]
    if message.role == "user":
        is_text = all(isinstance(block, Text) for block in message.content)
        return [{"role": "user", "content": message.text if is_text else list(map(_part, message.content))}]

    words: list[Item] = [{"role": "assistant", "content": message.text}] if message.text else []
    return words + [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.calls
    ]


def _part(block: Block) -> Item:
    if isinstance(block, Text):
        return {"type": "input_text", "text": block.text}

    assert isinstance(block, Image | File)
    url = f"data:{block.media_type};base64,{block.data}"
    if isinstance(block, Image):
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "input_file", "filename": block.name, "file_data": url}
