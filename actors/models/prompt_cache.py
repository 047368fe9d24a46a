"""Lays a request out so that the next one finds most of it in the provider's prompt cache."""

import json
from collections.abc import Sequence
from typing import Any

from turnkeep.actors.contracts.messages import Message
from turnkeep.actors.contracts.model import ModelRequest
from turnkeep.actors.models.history import Audience
from turnkeep.actors.models.json_pieces import encode

TRANSIENT_LABELS = ("state", "context")
BREAKPOINTS = {"cache_control": {"type": "ephemeral"}, "prompt_cache_breakpoint": {"mode": "explicit"}}


def split_transient(messages: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """History, and the messages that only this request has. They go last, since a cache ends at a change."""
    history: list[Message] = []
    transient: list[Message] = []
    for message in messages:
        if message.seq or message.role != "system" or message.label not in TRANSIENT_LABELS:
            history.append(message)
        elif not message.hidden:
            transient.append(message)
    return history, transient


def wants_breakpoints(request: ModelRequest, audience: Audience, transient: Sequence[Message]) -> bool:
    """Writing to a cache costs extra, and nothing reads a summary's request again.

    OpenAI sets a breakpoint of its own on the last message, which serves unless that is transient.
    """
    return request.purpose == "reply" and bool(
        audience.cache_field == "cache_control" or (audience.cache_field and transient)
    )


def with_breakpoints(
    messages: list[bytes], transient: int, cache_field: str, text_type: str = "text"
) -> list[bytes]:
    """For OpenAI's protocols: one at the end of the history, and one at the end of the last request's."""
    changed = messages.copy()
    wanted, after_reply = 2, True

    for index in reversed(range(len(messages) - transient)):
        # In Responses, one reply is several items.
        message = json.loads(b"[%b]" % messages[index])[0]
        is_input = message.get("role") in ("user", "tool") or "output" in message
        if is_input and after_reply:
            changed[index] = encode(with_breakpoint(message, cache_field, text_type))
            if not (wanted := wanted - 1):
                break
        after_reply = not is_input
    return changed


def with_breakpoint(message: dict[str, Any], cache_field: str, text_type: str = "text") -> dict[str, Any]:
    field = "output" if "output" in message else "content"
    content = message[field]
    parts: list[dict[str, Any]] = (
        [{"type": text_type, "text": content}] if isinstance(content, str) else content
    )

    # OpenRouter takes a breakpoint only on text.
    if texts := [part for part in parts if part["type"] == text_type]:
        texts[-1][cache_field] = BREAKPOINTS[cache_field]
    return {**message, field: parts}
