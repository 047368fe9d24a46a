"""A request's JSON, put together from pieces that were each encoded once."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from turnkeep.actors.contracts.model import ToolSpec
from turnkeep.actors.models.names import wire_name
from turnkeep.actors.models.text import mend

# Providers refuse these at the top of a tool's schema.
COMBINATORS = ("allOf", "anyOf", "oneOf", "not", "enum")

_encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def encode(value: object) -> bytes:
    return mend(_encoder.encode(value)).encode()


def encode_body(fields: Mapping[str, Any], **arrays: Iterable[bytes]) -> bytes:
    """An object of `fields`, and of those `arrays` that hold something."""
    pieces = [encode(fields)[:-1]]
    for name, elements in arrays.items():
        if array := list(elements):
            array[0] = b'"%b":[%b' % (name.encode(), array[0])
            array[-1] += b"]"
            pieces += array

    # One join, because copying a long history is most of what its request costs.
    pieces[-1] += b"}"
    return b",".join(pieces)


def describe_tool(tool: ToolSpec, schema_field: str) -> dict[str, Any]:
    schema = {"properties": {}, **tool.parameters, "type": "object"}
    description = tool.description

    if rules := {name: schema.pop(name) for name in COMBINATORS if name in schema}:
        description += f"\n\nThe arguments must also match this JSON Schema: {json.dumps(rules)}"
    return {"name": wire_name(tool.name), "description": description, schema_field: schema}


def stored_json(signature: str, kind: type) -> Any:
    """The JSON that a stream's reader kept in a signature, or None. An imported signature may be anything."""
    try:
        value = json.loads(signature)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, kind) else None
