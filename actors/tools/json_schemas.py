"""Checks a tool's arguments against a JSON Schema. Importing this imports jsonschema, which is slow."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from jsonschema import Draft202012Validator, validators  # type: ignore[import-untyped]
from referencing import Registry
from referencing.exceptions import Unresolvable

from turnkeep.actors.contracts.conversion import (
    ConversionError,
    Misfit,
    MissingName,
    Mistake,
    UnknownName,
    WrongKind,
)

KINDS = {
    "null": "null",
    "boolean": "true or false",
    "integer": "an integer",
    "number": "a number",
    "string": "a string",
    "array": "an array",
    "object": "an object",
}

# A server's pattern is written for another engine, and could hold up the event loop. Without patterns, the
# keywords that count on a subschema's failure would refuse what is right.
_Lenient = validators.extend(
    Draft202012Validator,
    dict.fromkeys(("pattern", "not", "if", "contains", "unevaluatedProperties"), lambda *_: None)
    | {"oneOf": Draft202012Validator.VALIDATORS["anyOf"]},
)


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
            yield Mistake(place, WrongKind(" or ".join(KINDS[kind] for kind in kinds), value))
        case "anyOf" | "oneOf" if error.context:
            forms = dict.fromkeys(str(ConversionError(_mistakes(inner))) for inner in error.context)
            yield Mistake(place, Misfit("fits none of its forms: " + "; or ".join(forms)))
        case None:
            yield Mistake(place, Misfit("has a part that is not allowed"))
        case keyword:
            yield Mistake(place, Misfit(f"must satisfy {json.dumps({keyword: rule}, ensure_ascii=False)}"))
