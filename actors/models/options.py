"""Which of the user's extra fields go into a request, and under which names."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from turnkeep.actors.contracts.model import ModelRequest

RESERVED = ("messages", "model", "stream", "system", "tools")

FOR_TOOLS = ("tool_choice", "parallel_tool_calls")

# These shape the agent's answer, and would make a summary something other than free text.
FOR_ANSWERS = (
    *FOR_TOOLS,
    *("response_format", "output_format", "stop", "stop_sequences", "logit_bias", "prediction"),
    *("modalities", "audio", "web_search_options", "grammar", "json_schema", "structured_outputs"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
)
WITH_A_FORMAT = ("output_config", "text")

logger = logging.getLogger(__name__)

WITHOUT_A_COUNTERPART = (
    "audio",
    "frequency_penalty",
    "function_call",
    "functions",
    "logit_bias",
    "logprobs",
    "modalities",
    "n",
    "prediction",
    "presence_penalty",
    "seed",
    "stop",
    "web_search_options",
)
WRITTEN_BY_TURNKEEP = ("input", "instructions")


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    for field in RESERVED:
        if field in options:
            raise ValueError(f"The model's options cannot set {field!r}, which turnkeep writes. Remove it.")

    try:
        copy: dict[str, Any] = json.loads(json.dumps(dict(options), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ValueError(f"The model's options must be values that JSON can hold: {error}.") from None
    return copy


def options_for(request: ModelRequest, options: Mapping[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in options.items() if request.tools or name not in FOR_TOOLS}
    if request.purpose != "summary":
        return kept

    for name in WITH_A_FORMAT:
        if isinstance(table := kept.get(name), dict):
            kept[name] = {key: value for key, value in table.items() if key != "format"}
    return {name: value for name, value in kept.items() if name not in FOR_ANSWERS and value != {}}


def for_responses(options: Mapping[str, Any], model: str) -> dict[str, Any]:
    """The options as the Responses API takes them, even if they were written for chat completions.

    Where both protocols' names for one setting are given, that of Responses wins.
    """
    fields = dict(options)

    if dropped := [name for name in (*WITHOUT_A_COUNTERPART, *WRITTEN_BY_TURNKEEP) if name in fields]:
        logger.warning(
            'The Responses API cannot take these options, so %s is asked without them: %s. Set api = "chat" '
            "to send them.",
            model,
            ", ".join(dropped),
        )
    for name in dropped:
        del fields[name]

    for name in ("max_completion_tokens", "max_tokens"):
        if limit := fields.pop(name, None):
            fields.setdefault("max_output_tokens", limit)

    _nest(fields, "reasoning", "effort", fields.pop("reasoning_effort", None))
    _nest(fields, "text", "verbosity", fields.pop("verbosity", None))
    _nest(fields, "text", "format", _flat(fields.pop("response_format", None)))

    # Usage always comes, and asking for it is an error.
    match fields.pop("stream_options", None):
        case {"include_obfuscation": wanted}:
            fields["stream_options"] = {"include_obfuscation": wanted}

    if "tool_choice" in fields:
        fields["tool_choice"] = _flat(fields["tool_choice"])
        match fields["tool_choice"]:
            case {"tools": list(allowed)} as choice:
                fields["tool_choice"] = {**choice, "tools": list(map(_flat, allowed))}
    return fields


def _nest(fields: dict[str, Any], group: str, name: str, value: object) -> None:
    given = fields.get(group) or {}
    if value is not None and isinstance(given, dict):
        fields[group] = {name: value, **given}


def _flat(value: object) -> object:
    """Chat completions puts an object's fields under the name of its type, and Responses beside the type."""
    match value:
        case {"type": str(kind), **rest} if isinstance(fields := rest.get(kind), dict):
            return {"type": kind, **fields}
    return value
