"""Which of the user's extra fields go into a request."""

import json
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
