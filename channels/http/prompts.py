"""What a chat request asks for, whichever protocol it came in, and how its fields are read."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from attrs import frozen

from turnkeep.actors.contracts import checks, limits
from turnkeep.actors.contracts.messages import File, Image, Message, Text
from turnkeep.channels.control.protocol.records import Attachment
from turnkeep.channels.control.protocol.wire import Json
from turnkeep.channels.control.server.handlers.chat import to_block
from turnkeep.channels.http.calls import Call
from turnkeep.channels.http.problems import Problem, invalid

T = TypeVar("T")

DEFAULT_MODEL = "turnkeep"
KINDS = {str: "text", bool: "true or false", list: "a list", dict: "an object"}


@frozen(kw_only=True)
class Prompt:
    message: Message
    earlier: Sequence[Message] = ()
    """Messages that go before it."""
    earlier_is_copy: bool = False
    """They are the client's copy of the conversation, which only an empty session needs."""
    instructions: str = ""
    agent: str | None = None


def optional(fields: Mapping[Any, Any], name: str, kind: type[T]) -> T | None:
    value = fields.get(name)
    if value is not None and not isinstance(value, kind):
        raise invalid(name, f"must be {KINDS[kind]}.")
    return value


def required(fields: Json, name: str, kind: type[T]) -> T:
    if not (value := optional(fields, name, kind)):
        raise invalid(name, "is missing or empty.")
    return value


def refuse_unsupported(body: Json, harmless: Mapping[str, Sequence[Any]]) -> None:
    """`harmless` has each field that is not supported, with the values of it that ask for nothing."""
    for name, values in harmless.items():
        if body.get(name) not in (None, [], {}, *values):
            raise invalid(name, "is not supported: the gateway's agent decides this. Leave it out.")


def model_name(call: Call) -> str:
    return checks.text(optional(call.body, "model", str) or DEFAULT_MODEL, "`model`", limits.ID_CHARACTERS)


def pick_agent(call: Call) -> str | None:
    """Where no agents are offered there is nothing to pick, so any name will do."""
    name = optional(call.body, "model", str)
    if not name or not call.agents:
        return None
    if name not in call.agents:
        problem = f"There is no model {name[:100]!r}. Use one of: {', '.join(call.agents)}."
        raise Problem("NOT_FOUND", problem, param="model")
    return name


async def read_prompt(call: Call, name: str, items: list[Any], *, is_copy: bool) -> Prompt:
    """`items` are the messages in the field `name`. The three protocols differ little in their shape."""
    messages, instructions = await read_messages(name, items)
    if not messages or messages[-1].role != "user":
        raise invalid(name, "must end with a message of the user's.")
    return Prompt(
        message=messages[-1],
        earlier=messages[:-1],
        earlier_is_copy=is_copy,
        instructions="\n\n".join(filter(None, (optional(call.body, "instructions", str), instructions))),
        agent=pick_agent(call),
    )


async def read_messages(name: str, items: list[Any]) -> tuple[list[Message], str]:
    """The user's and the assistant's messages, and the text of the system messages."""
    messages, instructions = [], []
    for index, item in enumerate(items):
        place = f"{name}[{index}]"
        match item:
            case {"tool_calls": [_, *_]}:
                raise invalid(
                    f"{place}.tool_calls", "is not supported: the gateway's agent runs its own tools."
                )
            # A client that keeps the history itself sends a response's output back whole.
            case {"type": "mcp_call"}:
                pass
            case {"role": "system" | "developer"}:
                instructions.append(Message("user", await _content(place, item)).text)
            case {"role": "user" | "assistant" as role}:
                messages.append(Message(role, await _content(place, item)))
            case _:
                raise invalid(place, "is not supported. Give a user, assistant, system or developer message.")
    return messages, "\n\n".join(instructions)


async def _content(place: str, item: Json) -> tuple[Text | Image | File, ...]:
    name = "parts" if "parts" in item else "content"
    parts = item.get(name) or []
    if isinstance(parts, str):
        return (Text(parts),)
    if not isinstance(parts, list):
        raise invalid(f"{place}.{name}", "must be text or a list.")

    blocks: list[Text | Image | File] = []
    for index, part in enumerate(parts):
        match part:
            case {"type": "text" | "input_text" | "output_text", "text": str(text)}:
                blocks.append(Text(text))
            # The rest of an assistant's message is what the client has noted of its tools and steps.
            case _ if item["role"] != "assistant":
                blocks.append(await to_block(_attachment(f"{place}.{name}[{index}]", part)))
    return tuple(blocks)


def _attachment(place: str, part: object) -> Attachment:
    match part:
        case {"type": "input_image", "image_url": str(url)} | {
            "type": "image_url",
            "image_url": {"url": str(url)},
        }:
            return Attachment(content=_inline(place, url))
        case {"type": "file", "url": str(url), **file}:
            return Attachment(content=_inline(place, url), file_name=optional(file, "filename", str) or "")
        case {"type": "input_file", "file_data": str(data), **file} | {
            "type": "file",
            "file": {"file_data": str(data), **file},
        }:
            return Attachment(content=data, file_name=optional(file, "filename", str) or "")
    raise invalid(place, "is not supported. Give text, or an image or a file with its data in base64.")


def _inline(place: str, url: str) -> str:
    if not url.startswith("data:") or not url.partition(",")[0].endswith(";base64"):
        raise invalid(place, "must be a `data:` URL in base64. The gateway fetches nothing for a caller.")
    return url
