"""The stored form of entries, states and requests: ASCII JSON, so that any text survives any database."""

import json
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from turnkeep.actors.conversation import Block, Entry, Message, Text, ToolCall
from turnkeep.actors.session.entries import KINDS, Compacted, Trimmed
from turnkeep.actors.session.requests import Appendable, Asked, Request
from turnkeep.actors.session.state import State
from turnkeep.storage.contract import Row

if TYPE_CHECKING:
    from cattrs import Converter

Record = TypeVar("Record")

dumps: Callable[[object], str] = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

_ENTRY_CLASSES = {kind: entry_class for entry_class, kind in KINDS.items()}


def to_row(entry: Entry) -> Row:
    body = plain(entry)
    for column in ("seq", "generation", "at"):
        body.pop(column, None)
    return Row(entry.seq, entry.generation, entry.at, KINDS[type(entry)], dumps(body))


def from_row(row: Row) -> Entry:
    body = json.loads(row.body)
    body.update(seq=row.seq, generation=row.generation, at=row.at)
    return rebuild(body, _ENTRY_CLASSES[row.kind])


def encode(record: State | Asked) -> str:
    return dumps(plain(record))


def decode_state(text: str | None) -> State:
    return State() if text is None else rebuild(json.loads(text), State)


def decode_asked(text: str) -> Asked:
    return rebuild(json.loads(text), Asked)


def plain(record: object) -> dict[str, Any]:
    """A record as JSON values, without the fields that have their defaults."""
    fields: dict[str, Any] = _converter().unstructure(record)
    return fields


def rebuild(fields: dict[str, Any], record_class: type[Record]) -> Record:
    return _converter().structure(fields, record_class)


@cache
def prepare() -> None:
    """Compile what every turn needs now, so that the first message does not wait for it."""
    for record_class in (State, Message, Text, ToolCall):
        _converter().get_unstructure_hook(record_class)


@cache
def _converter() -> "Converter":
    from cattrs import Converter

    converter = Converter(omit_if_default=True, detailed_validation=False)
    converter.register_unstructure_hook_func(_is_json_already, lambda value: value)
    converter.register_structure_hook_func(_is_json_already, lambda value, _: value)
    for union in (Block, Appendable, Compacted | Trimmed, Request):
        _tag_union(converter, union)
    return converter


def _is_json_already(annotation: Any) -> bool:
    return annotation in (dict[str, Any], dict[str, Any] | None)


def _tag_union(converter: "Converter", union: Any) -> None:
    """Tell a union's members apart by `type`. Unlike cattrs' own strategy, this compiles none until used."""
    tags = {member: _snake_case(member.__name__) for member in get_args(union)}
    members = {tag: member for member, tag in tags.items()}

    converter.register_unstructure_hook(
        union, lambda record: {"type": tags[type(record)], **converter.unstructure(record)}
    )
    converter.register_structure_hook(
        union, lambda fields, _: converter.structure(fields, members[fields["type"]])
    )


def _snake_case(name: str) -> str:
    return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)[1:]
