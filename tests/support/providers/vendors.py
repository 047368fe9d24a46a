"""Services that copy chat completions, each with rules of its own. Give one to a fake as its `vendor`."""

import copy
import re
from itertools import pairwise

from attrs import evolve

from tests.support.providers import openai_service
from tests.support.providers.rules import require
from tests.support.providers.script import blocks_of


def deepseek(request):
    openai_service.check(request)
    require(
        all("reasoning_content" in message for message in _this_turn(request) if "tool_calls" in message),
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
    )


def gemini(request):
    openai_service.check(_without(request, "extra_content"))
    for message in _this_turn(request):
        for first in message.get("tool_calls", [])[:1]:
            require(
                first.get("extra_content", {}).get("google", {}).get("thought_signature"),
                "Function call is missing a thought_signature in functionCall parts.",
            )


def mistral(request):
    openai_service.check(request)
    require("stream_options" not in request.body, "stream_options: Extra inputs are not permitted")

    roles = pairwise(message["role"] for message in request.messages)
    require(("tool", "user") not in roles, "Unexpected role 'user' after role 'tool'")
    for id in (call["id"] for message in request.messages for call in message.get("tool_calls", ())):
        require(
            re.fullmatch("[A-Za-z0-9]{9}", id),
            f"Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9.",
        )


def openrouter(request):
    openai_service.check(_without(request, "cache_control"))
    parts = [part for message in request.messages for part in blocks_of(message["content"])]
    marked = [part for part in parts if "cache_control" in part]

    require(len(marked) <= 4, "A maximum of 4 blocks with cache_control may be provided.")
    require(all(part["type"] == "text" for part in marked), "cache_control goes only on text.")


def reasoning_model(request):
    """One of OpenAI's, as a proxy passes its words on."""
    openai_service.check(request)
    require(
        "max_tokens" not in request.body,
        "Unsupported parameter: 'max_tokens' is not supported with this model. "
        "Use 'max_completion_tokens' instead.",
    )


def _this_turn(request):
    asked = max(index for index, message in enumerate(request.messages) if message["role"] == "user")
    return request.messages[asked:]


def _without(request, field):
    body = copy.deepcopy(request.body)
    for message in body["messages"]:
        for part in [*blocks_of(message["content"]), *message.get("tool_calls", ())]:
            part.pop(field, None)
    return evolve(request, body=body)
