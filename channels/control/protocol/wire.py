"""Turns the protocol's records into JSON values and back.

Names are camelCase on the wire. A field that has its default is left out, and unknown fields are ignored.
"""

from collections.abc import Callable, Sequence
from functools import cache
from types import NoneType
from typing import Any, Literal, TypeVar, get_args, get_origin

import attrs
from attrs import evolve
from cattrs import Converter, override
from cattrs.gen import make_dict_unstructure_fn

from turnkeep.actors.contracts.conversion import ConversionError, Mistake, Shape, WrongKind, dotted
from turnkeep.actors.contracts.refusal import Refused
from turnkeep.actors.contracts.shapes import JSON_SHAPES, UNSPOKEN_NONE, Dialect, instance_of, shape_of

Record = TypeVar("Record")
Json = dict[str, Any]

ALIASES = {"sessionKey": "key", "turnId": "runId"}
"""Either name is read, and both are written."""

LARGEST_INTEGER = 2**53


def wire_name(name: str) -> str:
    first, *rest = name.split("_")
    return "sessionKey" if name == "key" else first + "".join(word.title() for word in rest)


def always_written(field: "attrs.Attribute[Any]") -> bool:
    is_tag = get_origin(field.type) is Literal and len(get_args(field.type)) == 1
    return is_tag or field.default is attrs.NOTHING


def to_json(record: object) -> Json:
    fields: Json = _writers.unstructure(record)
    return fields


def from_json(fields: object, record_class: type[Record]) -> Record:
    """Raises `Refused` with the place and the problem, and never with the value."""
    try:
        record: Record = wire_shape(record_class).convert(fields)  # type: ignore[arg-type]
    except ConversionError as error:
        raise Refused(" ".join(map(_sentence, error.mistakes[:3]))) from None
    return record


@cache
def wire_shape(hint: Any) -> Shape:
    """In its schema, a record is a reference to `$defs`."""
    return shape_of(hint, _DIALECT)


def _sentence(mistake: Mistake) -> str:
    problem = f"must be {mistake.error.expected}" if isinstance(mistake.error, WrongKind) else "is missing"
    return f"`{dotted(('params', *mistake.place), wire_name)}` {problem}."


def _choice(options: Sequence[str], _: Shape) -> Shape:
    return Shape(f"one of: {', '.join(options)}", options.__contains__, schema={"enum": list(options)})


def _record(record_class: type, shape: Shape) -> Shape:
    fields = attrs.fields(record_class)
    names = {wire_name(field.name): field.name for field in fields}
    optional = {wire_name(field.name) for field in fields if not always_written(field)}
    aliases = [(names[name], alias) for name, alias in ALIASES.items() if name in names]

    def rename(sent: Json) -> Json:
        given = {}
        for name, value in sent.items():
            if name in names and (value is not None or name not in optional):
                given[names[name]] = value
        for name, alias in aliases:
            if name not in given and sent.get(alias) is not None:
                given[name] = sent[alias]
        return given

    # A union finds its member by the tag, which is quicker than trying each.
    if fields and fields[0].name in ("type", "kind") and (tags := get_args(fields[0].type)):
        tag = fields[0].name
        shape = evolve(
            shape,
            expected=f"an object whose `{tag}` is {' or '.join(tags)}",
            fits=lambda value: isinstance(value, dict) and value.get(tag, tags[0]) in tags,
        )
    return evolve(shape, prepare=rename, schema={"$ref": f"#/$defs/{record_class.__name__}"})


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= LARGEST_INTEGER


def _is_integer(value: Any) -> bool:
    return _is_number(value) and value % 1 == 0


_DIALECT = Dialect(
    JSON_SHAPES
    | {
        NoneType: UNSPOKEN_NONE,
        dict: Shape("an object", instance_of(dict)),
        float: Shape("a number, of at most 2**53", _is_number, float, {"type": "number"}),
        int: Shape("an integer, of at most 2**53", _is_integer, int, {"type": "integer"}),
    },
    _choice,
    _record,
)

_writers = Converter()


@_writers.register_unstructure_hook_factory(attrs.has)
def _writer(record_class: type) -> Callable[[object], Json]:
    overrides: dict[str, Any] = {
        field.name: override(rename=wire_name(field.name), omit_if_default=not always_written(field))
        for field in attrs.fields(record_class)
    }
    write: Callable[[Any], Json] = make_dict_unstructure_fn(record_class, _writers, **overrides)
    aliases = [(name, ALIASES[name]) for name in map(wire_name, overrides) if name in ALIASES]

    def write_with_aliases(record: object) -> Json:
        fields = write(record)
        for name, alias in aliases:
            if name in fields:
                fields[alias] = fields[name]
        return fields

    return write_with_aliases if aliases else write
