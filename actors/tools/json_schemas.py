"""Checks a tool's arguments against a JSON Schema. Importing this imports jsonschema, which is slow."""

import json
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import partial
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, SchemaError, validators  # type: ignore[import-untyped]
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from turnkeep.actors.contracts.conversion import (
    ConversionError,
    Misfit,
    MissingName,
    Mistake,
    Shape,
    UnknownName,
    WrongKind,
)
from turnkeep.actors.contracts.schema_nodes import Schema
from turnkeep.actors.contracts.shapes import SCHEMA_TYPES
from turnkeep.actors.contracts.written_values import WRITTEN_SHAPES
from turnkeep.actors.tools.provider_schemas import mend

FORMATS = FormatChecker(["email", "ipv4", "ipv6"])
"""A fixed list, because the library's own depends on what else is installed."""


def _has_format(shape: Shape, value: object) -> bool:
    return not isinstance(value, str) or shape.convert(value) is not None


for _shape in WRITTEN_SHAPES.values():
    if "format" in _shape.schema:
        FORMATS.checks(_shape.schema["format"], ConversionError)(partial(_has_format, _shape))

# A server's pattern is written for another engine, and could hold up the event loop. Without patterns, the
# keywords that count on a subschema's failure would refuse what is right.
_Lenient = validators.extend(
    Draft202012Validator,
    dict.fromkeys(("pattern", "not", "if", "contains", "unevaluatedProperties"), lambda *_: None)
    | {"oneOf": Draft202012Validator.VALIDATORS["anyOf"]},
)


def read_schema(given: Mapping[str, Any]) -> tuple[Schema, Callable[[Mapping[str, Any]], None]]:
    """A form of the schema that providers take, and a check against all of it. Raises `TypeError`."""
    if not isinstance(given, Mapping):
        raise TypeError(f"its schema must be a dict, not {type(given).__name__}")

    schema = deepcopy(dict(given))
    draft = validators.validator_for(schema, Draft202012Validator)
    try:
        json.dumps(schema, allow_nan=False)
        mended = mend(schema)
        draft.check_schema(schema)
    except SchemaError as error:
        raise TypeError(f"its schema is not valid at {error.json_path}: {error.message}") from None
    except ValueError as error:
        raise TypeError(str(error)) from None

    if names := list(mended.original_keys.values()):
        raise TypeError(
            f"providers refuse the argument name {names[0]!r}. Use letters, digits, `_`, `.` or `-`"
        )
    root = Resource.from_contents(schema, DRAFT202012)
    _check_references(root, Registry().resolver_with_root(root))
    return mended.schema, partial(_check, draft(schema, registry=Registry(), format_checker=FORMATS))


def _check_references(resource: Resource[Any], resolver: Any) -> None:
    reference = resource.contents.get("$ref", "#") if isinstance(resource.contents, dict) else "#"
    try:
        resolver.lookup(reference)
    except Unresolvable:
        raise TypeError(
            f"its schema refers to {reference!r}, which is not in it. Nothing is fetched"
        ) from None
    for child in resource.subresources():
        _check_references(child, resolver.in_subresource(child))


def check_outline(schema: Mapping[str, Any], arguments: Mapping[str, Any]) -> None:
    """Raises `ConversionError` only for what is surely wrong. The schema's owner has the last word."""
    try:
        # An empty registry, so that no reference is fetched.
        _check(_Lenient(schema, registry=Registry()), arguments)
    except (Unresolvable, RecursionError):
        return


def _check(validator: Any, arguments: Mapping[str, Any]) -> None:
    if mistakes := [mistake for error in validator.iter_errors(arguments) for mistake in _mistakes(error)]:
        raise ConversionError(mistakes)


def _mistakes(error: Any) -> Iterator[Mistake]:
    """The library's own messages quote the value."""
    place, rule, value = tuple(error.absolute_path), error.validator_value, error.instance
    match error.validator:
        case "required":
            yield from (
                Mistake((*place, name), MissingName("is missing")) for name in rule if name not in value
            )
        case "additionalProperties" if "patternProperties" not in error.schema:
            known = list(error.schema.get("properties", ()))
            yield from (
                Mistake((*place, name), UnknownName(name, known)) for name in value if name not in known
            )
        case "type":
            kinds = [rule] if isinstance(rule, str) else rule
            yield Mistake(place, WrongKind(" or ".join(SCHEMA_TYPES[kind].expected for kind in kinds), value))
        case "anyOf" | "oneOf" if error.context:
            forms = dict.fromkeys(str(ConversionError(_mistakes(inner))) for inner in error.context)
            yield Mistake(place, Misfit("fits none of its forms: " + "; or ".join(forms)))
        case None:
            yield Mistake(place, Misfit("has a part that is not allowed"))
        case keyword:
            yield Mistake(place, Misfit(f"must satisfy {json.dumps({keyword: rule}, ensure_ascii=False)}"))
