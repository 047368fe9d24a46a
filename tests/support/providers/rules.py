"""What both services ask of a request."""

import base64
import json
import re
from functools import cache

from jsonschema import Draft202012Validator, SchemaError
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

STARTS = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8\xff",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
    "application/pdf": b"%PDF",
}


class Refusal(Exception):
    """The real service answers this request with 400."""


def require(condition, reason):
    if not condition:
        raise Refusal(reason)


def check_fields(value, *, required, optional=""):
    for name in required.split():
        require(name in value, f"{name}: Field required")
    for name in value:
        require(name in f"{required} {optional}".split(), f"{name}: Extra inputs are not permitted")


def check_media(media_type, data, *, family):
    require(media_type in STARTS and media_type.startswith(family), f"Unsupported media type {media_type}")
    content = base64.b64decode(data, validate=True)
    require(content.startswith(STARTS[media_type]), f"The {family} data does not match {media_type}")


def check_name(name):
    require(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name), "name: does not match '^[a-zA-Z0-9_-]{1,64}$'")


def check_tools(tools, *, schema_field):
    require(len({tool["name"] for tool in tools}) == len(tools), "tools: Tool names must be unique.")

    for tool in tools:
        check_name(tool["name"])
        require(len(tool.get("description") or "") <= 1024, "tools: description: string too long")
        check_schema(json.dumps(tool[schema_field]))


@cache
def check_schema(text):
    """The rules of all providers together, since a session can move from any of them to another."""
    schema = json.loads(text, parse_constant=lambda name: require(False, f"tools: {name} is not JSON"))
    require(schema.get("type") == "object", "tools: the schema must have type 'object'")
    require(
        not {"oneOf", "anyOf", "allOf", "enum", "const", "not"} & set(schema),
        "tools: the schema does not support oneOf, allOf, anyOf, enum, const or not at the top level",
    )
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise Refusal(f"tools: the schema must match JSON Schema draft 2020-12: {error.message}") from None

    for key in schema.get("properties", ()):
        require(re.fullmatch("[a-zA-Z0-9_.-]{1,64}", key), "tools: Property keys should match the pattern")
    for key in schema.get("required", ()):
        require(key in schema.get("properties", ()), f"tools: required property {key} is not defined")

    root = DRAFT202012.create_resource(schema)
    check_subschema(root, Registry().resolver_with_root(root))


def check_subschema(resource, resolver):
    node = resource.contents if isinstance(resource.contents, dict) else {}
    if "array" in node.get("type", ()):
        require(isinstance(node.get("items"), dict), "tools: array schema missing items")
    try:
        resolver.lookup(node.get("$ref", "#"))
    except Unresolvable:
        raise Refusal(f"tools: reference to {node['$ref']}, which was not found in the schema") from None

    for child in resource.subresources():
        check_subschema(child, resolver)
