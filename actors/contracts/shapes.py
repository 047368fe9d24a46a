"""Gives each Python type its `Shape`: its JSON Schema, and the way to convert a value to it.

Both come from one walk over the type, so what a schema promises is what conversion accepts.
"""

import dataclasses
import enum
import inspect
import json
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from functools import partial, reduce
from pathlib import Path
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, Required, Union, get_args, get_origin

import attrs
from attrs import evolve

from turnkeep.actors.contracts.conversion import Misfit, Shape, is_number
from turnkeep.actors.contracts.json_values import to_json
from turnkeep.actors.contracts.notes import is_constraint, is_field, libraries_of, needs_pydantic, unpacked
from turnkeep.actors.contracts.schema_nodes import with_definitions_on_top
from turnkeep.actors.contracts.written_values import WRITTEN_SHAPES


def instance_of(*kinds: type) -> Callable[[object], bool]:
    return kinds[0].__instancecheck__ if len(kinds) == 1 else lambda value: isinstance(value, kinds)


JSON_SHAPES: dict[Any, Shape] = {
    **dict.fromkeys((Any, object), Shape("any value", lambda value: True)),
    **dict.fromkeys((None, NoneType), Shape("null", instance_of(NoneType), None, {"type": "null"})),
    bool: Shape("true or false", instance_of(bool), None, {"type": "boolean"}),
    int: Shape("an integer", lambda value: is_number(value) and value % 1 == 0, int, {"type": "integer"}),
    float: Shape("a number", is_number, float, {"type": "number"}),
    str: Shape("a string", instance_of(str), None, {"type": "string"}),
    Path: Shape("a string", instance_of(str), Path, {"type": "string"}),
    list: Shape("an array", instance_of(list, tuple)),
    dict: Shape("an object", instance_of(Mapping)),
    **WRITTEN_SHAPES,
}

SCHEMA_TYPES = {
    "null": JSON_SHAPES[None],
    "boolean": JSON_SHAPES[bool],
    "integer": JSON_SHAPES[int],
    "number": JSON_SHAPES[float],
    "string": JSON_SHAPES[str],
    "array": JSON_SHAPES[list],
    "object": JSON_SHAPES[dict],
}

UNSPOKEN_NONE = evolve(JSON_SHAPES[None], expected="")
"""For a dialect whose errors do not offer None as a choice."""


class Dialect(NamedTuple):
    """How a source of values differs from the JSON that a model writes."""

    shapes: Mapping[Any, Shape] = JSON_SHAPES
    """Of the types that have no parts. Those of `list` and `dict` say what an array and an object are."""
    choice: Callable[[Sequence[Any], Shape], Shape] = lambda options, shape: shape
    record: Callable[[type, Shape], Shape] = lambda record, shape: shape


JSON = Dialect()


class Member(NamedTuple):
    """A field of a record, or a parameter of a function."""

    name: str
    shape: Shape
    required: bool
    default: object = inspect.Parameter.empty
    make_default: Callable[[dict[str, Any]], object] | None = None
    """From the other members, for a default that Python itself would not fill in."""


def shape_of(annotation: Any, dialect: Dialect = JSON, within: tuple[type, ...] = ()) -> Shape:
    """Raises `TypeError` for a type that cannot be written, or a constraint that cannot be enforced."""
    shape = _shape_of(annotation, dialect, within)
    schema = with_definitions_on_top(shape.schema)
    return shape if schema is shape.schema else evolve(shape, schema=schema)


def _shape_of(annotation: Any, dialect: Dialect, within: tuple[type, ...]) -> Shape:
    origin = get_origin(annotation) or annotation
    arguments = get_args(annotation)

    def inner(hint: object) -> Shape:
        return _shape_of(hint, dialect, within)

    if origin is Annotated:
        return _annotated(arguments[0], list(unpacked(arguments[1:])), inner)
    if origin in (Required, NotRequired):
        return inner(arguments[0])
    if origin is Literal or isinstance(annotation, enum.EnumMeta):
        options = arguments or list(annotation)
        return dialect.choice(options, _choice(options))
    if origin in (Union, UnionType):
        return _union([inner(argument) for argument in arguments])
    if origin is tuple and arguments and arguments[-1] is not ...:
        return _fixed_array([inner(argument) for argument in arguments], dialect)
    if origin in (list, tuple, Sequence, set, frozenset, Set):
        item = inner(arguments[0] if arguments else Any)
        schema: dict[str, Any] = {"type": "array", "items": item.schema}
        build = {list: None, set: set, frozenset: frozenset, Set: frozenset}.get(origin, tuple)
        return evolve(dialect.shapes[list], schema=schema, contents=GenericAlias(list, item), build=build)
    if origin in (dict, Mapping) and (not arguments or arguments[0] in (str, Any)):
        item = inner(arguments[1] if arguments else Any)
        schema = {"type": "object", "additionalProperties": item.schema or True}
        return evolve(dialect.shapes[dict], schema=schema, contents=GenericAlias(dict, (inner(str), item)))
    if known := next((shape for kind, shape in dialect.shapes.items() if kind is annotation), None):
        return known
    if isinstance(annotation, typing.NewType):
        return inner(annotation.__supertype__)
    if type(annotation).__name__ == "TypeAliasType" and annotation not in within:
        return shape_of(annotation.__value__, dialect, (*within, annotation))
    if hasattr(annotation, "__pydantic_validator__"):
        return _by_pydantic(annotation)
    if _is_record(annotation):
        members = _members(annotation, dialect, within)
        return dialect.record(annotation, object_shape(members, dialect, annotation))
    if needs_pydantic(annotation) or needs_pydantic(origin):
        return _by_pydantic(annotation)

    raise TypeError(
        f"{inspect.formatannotation(annotation)} has no JSON form. Use str, int, float, bool, None, Literal, "
        "Enum, date, time, datetime, Decimal, UUID, list, tuple, set, dict with str keys, TypedDict, "
        "an attrs class, a dataclass, a Pydantic model or a union of them"
    )


def member_of(
    name: str,
    hint: Any,
    required: bool,
    default: object,
    dialect: Dialect = JSON,
    within: tuple[type, ...] = (),
) -> Member:
    """Pydantic's `Field` can hold the default, from inside `Annotated` or from the default's own place."""
    if is_field(default):
        hint = Annotated[hint, default]
    shape = _shape_of(hint, dialect, within)

    notes = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
    if required or is_field(default):
        for field in reversed([note for note in notes if is_field(note)]):
            if not field.is_required():
                shown = inspect.Parameter.empty if field.default_factory else field.default
                return Member(name, shape, False, shown, partial(_default_from, field))
        return Member(name, shape, True)
    return Member(name, shape, False, default)


def _default_from(field: Any, others: dict[str, Any]) -> object:
    return field.get_default(call_default_factory=True, validated_data=others)


def object_shape(
    members: Sequence[Member], dialect: Dialect = JSON, record: Callable[..., object] | None = None
) -> Shape:
    """An object with these members and no others. It becomes a `record`, or else a dict."""
    makers = {member.name: member.make_default for member in members if member.make_default}

    def build(fields: dict[str, Any]) -> object:
        for name, make in makers.items():
            if name not in fields:
                fields[name] = make(fields)
        return record(**fields) if record else fields

    schema = {
        "type": "object",
        "properties": {member.name: member.shape.schema | _default_of(member) for member in members},
        "required": [member.name for member in members if member.required],
        "additionalProperties": False,
    }
    shapes = {name: shape if required else NotRequired[shape] for name, shape, required, *_ in members}
    contents = typing.TypedDict("Members", shapes)  # type: ignore[misc]
    return evolve(
        dialect.shapes[dict],
        schema=with_definitions_on_top(schema),
        prepare=dict,
        contents=contents,
        build=build,
    )


def _annotated(hint: Any, notes: Sequence[object], inner: Callable[[object], Shape]) -> Shape:
    if any(map(needs_pydantic, notes)):
        shape = _by_pydantic(Annotated[hint, *notes])
    else:
        shape = next((note for note in notes if isinstance(note, Shape)), None) or inner(hint)
        for note in filter(is_constraint, notes):
            if "annotated_types" not in libraries_of(note):
                raise TypeError(f"{note!r} cannot be enforced. Use annotated-types or Pydantic's Field")

            from turnkeep.actors.contracts.constraints import constrained

            shape = constrained(shape, list(_classes_of(hint)), note)

    texts = [note for note in notes if isinstance(note, str)]
    return evolve(shape, schema=shape.schema | {"description": texts[-1]}) if texts else shape


def _classes_of(hint: Any) -> Iterator[type]:
    """Those that a converted value can have, apart from None."""
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin in (Union, UnionType, Annotated, Required, NotRequired):
        for argument in arguments[: 1 if origin is Annotated else None]:
            yield from _classes_of(argument)
    elif origin is Literal:
        yield from (type(option) for option in arguments if option is not None)
    elif isinstance(hint, typing.NewType):
        yield from _classes_of(hint.__supertype__)
    elif type(hint).__name__ == "TypeAliasType":
        yield from _classes_of(hint.__value__)
    elif origin not in (None, NoneType):
        is_class = isinstance(origin, type) and origin is not Any
        yield dict if hasattr(origin, "__total__") else origin if is_class else object


def _by_pydantic(annotation: Any) -> Shape:
    from turnkeep.actors.contracts.pydantic_types import pydantic_shape

    return pydantic_shape(annotation, SCHEMA_TYPES)


def _choice(options: Sequence[object]) -> Shape:
    written = [option.value if isinstance(option, enum.Enum) else option for option in options]
    if not written or not all(isinstance(value, str | int | float | None) for value in written):
        raise TypeError(f"the choices {list(options)} must be strings, numbers, booleans or None")

    def find(value: object) -> list[object]:
        # True equals 1 in Python, but not in JSON.
        return [
            option
            for option, form in zip(options, written, strict=True)
            if form == value and isinstance(form, bool) == isinstance(value, bool)
        ]

    kinds = {type(value) for value in written}
    common = JSON_SHAPES.get(kinds.pop()) if len(kinds) == 1 else None
    schema = (common.schema if common else {}) | {"enum": written}
    expected = "one of " + ", ".join(json.dumps(value, ensure_ascii=False) for value in written)
    return Shape(expected, lambda value: bool(find(value)), lambda value: find(value)[0], schema)


def _union(options: Sequence[Shape]) -> Shape:
    """The first option that takes the value."""

    def build(value: object) -> object:
        errors = []
        for option in options:
            if option.fits(value):
                try:
                    return option.hook(value, option)
                except (TypeError, ValueError, ExceptionGroup) as error:
                    errors.append(error)
        raise errors[0] if len(errors) == 1 else ExceptionGroup("No option takes the value", errors)

    return Shape(
        " or ".join(dict.fromkeys(option.expected for option in options if option.expected)),
        reduce(_either, [option.fits for option in options]),
        build if any(option.build or option.contents for option in options) else None,
        {"anyOf": [option.schema for option in options]},
    )


def _either(first: Callable[[object], bool], second: Callable[[object], bool]) -> Callable[[object], bool]:
    return lambda value: first(value) or second(value)


def _fixed_array(items: Sequence[Shape], dialect: Dialect) -> Shape:
    def counted(values: Sequence[object]) -> object:
        if len(values) != len(items):
            raise Misfit(f"must have {len(items)} items, but has {len(values)}")
        return values

    schemas = [item.schema for item in items]
    schema = {"type": "array", "items": schemas[0], "minItems": len(items), "maxItems": len(items)}
    if any(other != schemas[0] for other in schemas):
        # Providers refuse an array without `items`, even beside `prefixItems`.
        schema |= {"prefixItems": schemas, "items": {"anyOf": schemas}}

    expected, contents = f"an array of {len(items)} items", GenericAlias(tuple, tuple(items))
    return evolve(dialect.shapes[list], expected=expected, schema=schema, prepare=counted, contents=contents)


def _is_record(annotation: Any) -> bool:
    return isinstance(annotation, type) and (
        attrs.has(annotation) or dataclasses.is_dataclass(annotation) or hasattr(annotation, "__total__")
    )


def _members(record: Any, dialect: Dialect, within: tuple[type, ...]) -> list[Member]:
    if record in within:
        raise TypeError(f"{record.__name__} contains itself. Use `dict[str, Any]` for the inner one")
    try:
        hints = typing.get_type_hints(record, localns={record.__name__: record}, include_extras=True)
    except NameError as error:
        raise TypeError(f"a type in {record.__name__} cannot be found ({error})") from None

    def member(name: str, hint: object, required: bool, default: object = inspect.Parameter.empty) -> Member:
        return member_of(name, hint, required, default, dialect, (*within, record))

    if attrs.has(record):
        return [
            member(field.alias, hints.get(field.name, Any), field.default is attrs.NOTHING, field.default)
            for field in attrs.fields(record)
            if field.init
        ]
    if dataclasses.is_dataclass(record):
        return [
            member(field.name, hints[field.name], field.default is field.default_factory, field.default)
            for field in dataclasses.fields(record)
            if field.init
        ]
    return [member(name, hint, _is_required(record, name, hint)) for name, hint in hints.items()]


def _is_required(typed_dict: Any, name: str, hint: object) -> bool:
    # `__required_keys__` cannot see these markers inside string annotations.
    marker = get_origin(get_args(hint)[0] if get_origin(hint) is Annotated else hint)
    return marker is Required or (marker is not NotRequired and name in typed_dict.__required_keys__)


def _default_of(member: Member) -> dict[str, object]:
    default = member.default
    if isinstance(default, enum.Enum) and default is not attrs.NOTHING:
        default = default.value
    if type(default) in WRITTEN_SHAPES:
        default = json.loads(to_json(default))
    try:
        return {"default": json.loads(json.dumps(default, allow_nan=False))}
    except (TypeError, ValueError):
        return {}
