"""Lets Pydantic validate and write its own types. It is imported only when a user's type needs it."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from graphlib import CycleError, TopologicalSorter
from typing import Any, get_args, get_type_hints

import annotated_types
import pydantic
from pydantic_core import ErrorDetails, SchemaError

from turnkeep.actors.contracts.conversion import (
    ConversionError,
    Misfit,
    MissingName,
    Mistake,
    Place,
    Shape,
    UnknownName,
    subject_of,
)
from turnkeep.actors.contracts.notes import is_constraint, needs_pydantic, unpacked
from turnkeep.actors.contracts.schema_nodes import Schema, nodes

REFERENCE = "#/$defs/"

APPLIED = tuple(
    getattr(annotated_types, name)
    for name in "Gt Ge Lt Le MultipleOf MinLen MaxLen Predicate Not".split()  # noqa: SIM905
)
"""Pydantic passes over other libraries' constraints in silence."""

if tuple(map(int, pydantic.VERSION.split(".")[:2])) < (2, 11):
    raise TypeError(f"Pydantic {pydantic.VERSION} is too old. Install 2.11 or later")


def pydantic_shape(annotation: Any, kinds: Mapping[str, Shape]) -> Shape:
    """`kinds` has the plain shape of each of JSON Schema's types."""
    try:
        adapter = pydantic.TypeAdapter(annotation)
        schema = _portable(adapter.json_schema())
    except (pydantic.PydanticUserError, SchemaError, NameError, RuntimeError, ValueError) as error:
        raise TypeError(f"Pydantic cannot read it from JSON ({' '.join(str(error).split())[:200]})") from None
    _refuse_ignored(annotation, [])

    def build(value: object) -> object:
        try:
            return adapter.validate_json(json.dumps(value, allow_nan=False), by_name=True)
        except pydantic.ValidationError as error:
            raise ConversionError(_mistake(each, value) for each in error.errors()) from None
        except TypeError as error:
            # Pydantic finds only now that a constraint does not suit its type, and quotes the value.
            raise Misfit(
                "cannot be checked, because a constraint or validator does not suit its type"
            ) from error

    kind = kinds.get(str(schema.get("type"))) or Shape("a value that fits its schema", lambda value: True)
    return Shape(kind.expected, kind.fits, build, schema)


def dumped(model: Any, place: Place, strict: bool, unknown: Callable[[object], object]) -> object:
    """A model, or a dataclass of Pydantic's, as plain values."""
    serializer = model.__pydantic_serializer__

    def dump(by_alias: bool) -> object:
        return serializer.to_python(
            model, mode="json", by_alias=by_alias, round_trip=strict, fallback=unknown
        )

    if not strict:
        return dump(True)

    _refuse_losses(serializer.to_python(model, round_trip=True), place)
    # An alias may be for writing only, and then the field is read by its name.
    aliased, named = dump(True), dump(False)
    if aliased != named:
        with suppress(pydantic.ValidationError):
            if model.__pydantic_validator__.validate_json(json.dumps(aliased), by_name=True) == model:
                return aliased
    return named


def _refuse_losses(value: object, place: Place) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise TypeError(f"{subject_of(place)} is a float that is not finite, which JSON cannot hold")
    if hasattr(value, "get_secret_value"):
        raise TypeError(
            f"{subject_of(place)} is of type {type(value).__name__}, which is written as asterisks"
        )
    if isinstance(value, dict | list | tuple | set | frozenset):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            _refuse_losses(item, (*place, step))


def _refuse_ignored(hint: Any, seen: list[object]) -> None:
    if any(hint is other for other in seen):
        return
    seen.append(hint)

    notes, parts = list(getattr(hint, "__metadata__", ())), list(get_args(hint))
    if isinstance(hint, type) and (fields := getattr(hint, "__pydantic_fields__", None)) is not None:
        notes += fields.values()
        parts += [field.annotation for field in fields.values()]
    elif isinstance(hint, type):
        # Pydantic also finds names in its caller's frame, which this cannot.
        with suppress(NameError):
            parts += get_type_hints(hint, include_extras=True).values()
    elif type(hint).__name__ == "TypeAliasType":
        parts.append(hint.__value__)

    for note in unpacked(notes):
        if is_constraint(note) and not needs_pydantic(note) and not isinstance(note, APPLIED):
            raise TypeError(f"Pydantic would ignore {note!r}. Use a type or a validator of its own instead")
    for part in parts:
        _refuse_ignored(part, seen)


def _portable(schema: Schema) -> Schema:
    """In the form that most providers take: with references only if a model contains itself."""
    for node in nodes(schema):
        _tidy(node)

    definitions = schema.pop("$defs", {})
    try:
        TopologicalSorter({name: set(_references(each)) for name, each in definitions.items()}).prepare()
    except CycleError:
        _expand(schema, definitions)
        return _with_unique_names(schema, definitions)

    for node in nodes(schema):
        _expand(node, definitions)
    return schema


def _tidy(node: Schema) -> None:
    node.pop("title", None)
    # OpenAPI's keyword, whose references would lead nowhere.
    node.pop("discriminator", None)
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    if node.get("type") == "array" and not isinstance(node.get("items"), dict):
        node["items"] = {"anyOf": deepcopy(node["prefixItems"])} if node.get("prefixItems") else {}

    try:
        re.compile(node.get("pattern", ""))
    except re.error:
        # Rust's syntax, which providers refuse. Pydantic still enforces it.
        del node["pattern"]
    try:
        json.dumps(node.get("default"), allow_nan=False)
    except ValueError:
        del node["default"]


def _references(schema: Schema) -> Iterator[str]:
    return (node["$ref"].removeprefix(REFERENCE) for node in nodes(schema) if "$ref" in node)


def _expand(node: Schema, definitions: Schema) -> None:
    while "$ref" in node:
        node |= deepcopy(definitions[node.pop("$ref").removeprefix(REFERENCE)]) | node


def _with_unique_names(schema: Schema, definitions: Schema) -> Schema:
    """Another argument of the same tool may have a different model of the same name."""
    suffix = "_" + hashlib.sha256(json.dumps(definitions).encode()).hexdigest()[:6]
    schema["$defs"] = {name + suffix: each for name, each in definitions.items()}
    for node in nodes(schema):
        if "$ref" in node:
            node["$ref"] += suffix
    return schema


def _mistake(error: ErrorDetails, value: Any) -> Mistake:
    # Pydantic's places also name the options of unions, which are not in the value.
    place: Place = ()
    for step in error["loc"][: -1 if error["type"] == "missing" else None]:
        if step in (
            value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
        ):
            place, value = (*place, step), value[step]

    context = error.get("ctx", {})
    match error["type"]:
        case "missing":
            return Mistake((*place, *error["loc"][-1:]), MissingName("is missing"))
        case "extra_forbidden" | "unexpected_keyword_argument":
            return Mistake(place, UnknownName(str(error["loc"][-1]), ()))
        case "union_tag_invalid":
            tags = f"must have one of {context['expected_tags']} for {context['discriminator']}"
            return Mistake(place, Misfit(tags))
        case "value_error" | "assertion_error" if "error" in context:
            return Mistake(place, ValueError(str(context["error"])))

    # What a parser adds to the message can quote the value.
    message = error["msg"]
    for key in context.keys() & {"error", "value", "reason", "unit"}:
        message = message.removesuffix(str(context[key])).rstrip(",: ")
    _, should, demand = message.partition(" should ")
    return Mistake(place, Misfit(f"must {demand}") if should else ValueError(message))
