"""From TOML's values to attrs classes, with the path of each mistake."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar, get_args, get_origin

import attrs

from turnkeep.actors.contracts.conversion import (
    ConversionError,
    MissingName,
    Mistake,
    Shape,
    UnknownName,
    WrongKind,
    dotted,
)
from turnkeep.actors.contracts.shapes import Dialect, instance_of, shape_of
from turnkeep.config.errors import ConfigError, suggestion
from turnkeep.config.values import KINDS, SHAPES

T = TypeVar("T")

MISTAKES_SHOWN = 20

# Keys that people expect to find, for values that come only from the environment.
FROM_THE_ENVIRONMENT = {
    "gateway.token": "TURNKEEP_TOKEN",
    "telegram.token": "TELEGRAM_BOT_TOKEN",
    "telegram.bot_token": "TELEGRAM_BOT_TOKEN",
}


def structure(document: Mapping[str, Any], root: type[T], source: str) -> T:
    try:
        tables: T = _shape_of(root).convert(document)
    except ConversionError as error:
        lines = (
            f"{source}: {dotted(mistake.place, _key)}: {_problem(mistake, root)}"
            for mistake in error.mistakes[:MISTAKES_SHOWN]
        )
        raise ConfigError("\n".join(lines)) from None
    return tables


def join(path: str, key: str) -> str:
    """A dotted path, as TOML writes it."""
    return f"{path}.{_key(key)}" if path else _key(key)


def _key(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key) else json.dumps(key, ensure_ascii=False)


def _choice(choices: Sequence[str], shape: Shape) -> Shape:
    def choose(value: str) -> str:
        if value not in choices:
            advice = suggestion(value, choices)
            listed = f" The choices are: {', '.join(choices)}." if advice.endswith("?") else ""
            raise ValueError(f"{value[:40]!r} is not a choice. {advice}{listed}")
        return value

    return Shape(shape.expected, instance_of(str), choose)


def _table(table: type, shape: Shape) -> Shape:
    def expand(value: object) -> object:
        return {key: value} if isinstance(value, str) else value

    key = getattr(table, "SHORTHAND", None)
    return attrs.evolve(shape, fits=instance_of(dict, str), prepare=expand) if key else shape


_shape_of: Callable[[type], Shape] = cache(lambda root: shape_of(root, Dialect(SHAPES, _choice, _table)))


def _problem(mistake: Mistake, root: type) -> str:
    match mistake.error:
        case WrongKind(expected=expected, found=found):
            return f"expected {expected}, not {KINDS.get(found, 'a date or time')}."
        case MissingName():
            return "this key is required."
        case UnknownName(name=key, known=known):
            return f"unknown key. {_advice(dotted(mistake.place, _key), key, known, root)}"
    return mistake.reason


def _advice(path: str, key: str, known: Sequence[str], root: type) -> str:
    if variable := FROM_THE_ENVIRONMENT.get(path):
        return f"Set {variable} in the environment instead."

    advice = suggestion(key, known)
    homes = [home for home, names in _tables(root) if key in names]
    if advice.endswith("?") or not homes:
        return advice

    # In TOML a key belongs to the last heading above it, which is easy to overlook.
    return (
        f"It belongs under [{'] or ['.join(homes)}]." if homes[0] else "It belongs above the first [table]."
    )


def _tables(root: type) -> Iterator[tuple[str, Mapping[str, object]]]:
    yield "", attrs.fields_dict(root)
    for field in attrs.fields(root):
        for shape in (field.type, *get_args(field.type)):
            if attrs.has(shape) and get_origin(field.type) is not dict:
                yield field.name, attrs.fields_dict(shape)
