"""Lays a request out so that the next one finds most of it in the provider's prompt cache."""

import json
from collections.abc import Sequence
from typing import Any

from turnkeep.actors.contracts.messages import Message
from turnkeep.actors.contracts.model import ModelRequest
from turnkeep.actors.models.history import Audience
from turnkeep.actors.models.json_pieces import encode

PASSING_LABELS = ("state", "context")
MARKS = {"cache_control": {"type": "ephemeral"}, "prompt_cache_breakpoint": {"mode": "explicit"}}


def split_notes(messages: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """History, and the notes that only this request has. They go last, since a cache ends at a change."""
    history: list[Message] = []
    notes: list[Message] = []
    for message in messages:
        if message.seq or message.role != "system" or message.label not in PASSING_LABELS:
            history.append(message)
        elif not message.hidden:
            notes.append(message)
    return history, notes


def wants_marks(request: ModelRequest, audience: Audience, notes: Sequence[Message]) -> bool:
    """Writing to a cache costs extra, and nothing reads a summary's request again.

    OpenAI sets a mark of its own on the last message, which serves unless that is a passing note.
    """
    return request.purpose == "reply" and bool(audience.mark == "cache_control" or (audience.mark and notes))


def with_marks(messages: list[bytes], notes: int, mark: str, text_type: str = "text") -> list[bytes]:
    """For OpenAI's protocols: mark the end of the history, and the end of the previous request's."""
    marked = messages.copy()
    wanted, after_reply = 2, True

    for index in reversed(range(len(messages) - notes)):
        # In Responses, one reply is several items.
        message = json.loads(b"[%b]" % messages[index])[0]
        is_input = message.get("role") in ("user", "tool") or "output" in message
        if is_input and after_reply:
            marked[index] = encode(marked_message(message, mark, text_type))
            if not (wanted := wanted - 1):
                break
        after_reply = not is_input
    return marked


def marked_message(message: dict[str, Any], mark: str, text_type: str = "text") -> dict[str, Any]:
    field = "output" if "output" in message else "content"
    content = message[field]
    parts: list[dict[str, Any]] = (
        [{"type": text_type, "text": content}] if isinstance(content, str) else content
    )

    # OpenRouter takes a mark only on text.
    if texts := [part for part in parts if part["type"] == text_type]:
        texts[-1][mark] = MARKS[mark]
    return {**message, field: parts}
