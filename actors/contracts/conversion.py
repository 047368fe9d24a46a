"""Turns plain values into typed ones, strictly: tool arguments, frames and the configuration.

A `Shape` checks the kind of a value. cattrs converts what is inside, and gathers each mistake with its place.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, is_typeddict

from attrs import Factory, field, frozen

LONGEST_QUOTED_NAME = 80

Place = tuple[str | int, ...]
"""The names and indexes that lead to a value."""


class Misfit(ValueError):
    """The text completes a sentence that starts with the value's place."""


class WrongKind(Misfit):
    def __init__(self, expected: str, value: object) -> None:
        found = "another string" if isinstance(value, str) and '"' in expected else _kind_of(value)
        super().__init__(f"must be {expected}, but got {found}")
        self.expected = expected
        self.found = type(value)


class MissingName(Misfit):
    pass


class UnknownName(Misfit):
    def __init__(self, name: str, known: Sequence[str]) -> None:
        self.name = name
        self.known = known

    def __str__(self) -> str:
        from difflib import get_close_matches

        if nearest := get_close_matches(self.name[:LONGEST_QUOTED_NAME], self.known, n=1):
            return f"is unknown; did you mean `{nearest[0]}`?"
        advice = f"the known names are {', '.join(self.known)}" if self.known else "leave it out"
        return f"is unknown; {advice}"


class Mistake(NamedTuple):
    place: Place
    error: Exception
    """A `Misfit`, or what a validator or a shape's `build` raised."""

    @property
    def reason(self) -> str:
        # attrs validators put their sentence first among several arguments.
        several = len(self.error.args) > 1 and not isinstance(self.error, Misfit)
        return str(self.error.args[0] if several else self.error)

    def __str__(self) -> str:
        subject = subject_of(self.place)
        return f"{subject} {'' if isinstance(self.error, Misfit) else 'is not valid: '}{self.reason}"


class ConversionError(ValueError):
    """A value does not fit its type. The text names one mistake and its place, and never holds the value."""

    def __init__(self, mistakes: Iterable[Mistake]) -> None:
        self.mistakes = list(mistakes)

    def __str__(self) -> str:
        # A misspelt name is also a missing one, and only the first comes with the right spelling.
        ranks = {UnknownName: 0, MissingName: 1}
        return str(min(self.mistakes, key=lambda mistake: ranks.get(type(mistake.error), 2)))


@frozen(eq=False)
class Shape:
    """How a type is written. `Annotated[T, Shape(...)]` gives a type a shape of your own."""

    expected: str
    """Completes "must be ..."."""
    fits: Callable[[Any], bool]
    """Whether a value is of the right kind, whatever is inside it."""
    build: Callable[[Any], Any] | None = None
    """The last step. It may refuse the value with a `ValueError`."""
    schema: dict[str, Any] = Factory(dict)
    """As JSON Schema. Unknown names are refused if it refuses them."""
    contents: Any = field(default=None, kw_only=True)
    """For cattrs: a list, tuple, dict or TypedDict type, with shapes in the place of its items' types."""
    prepare: Callable[[Any], Any] | None = field(default=None, kw_only=True)
    """The step before the contents are converted."""

    def convert(self, value: object) -> Any:
        try:
            return self.hook(value, self)
        except (TypeError, ValueError, ExceptionGroup) as error:
            raise ConversionError(_mistakes(error, ())) from None

    @cached_property
    def hook(self) -> Callable[[object, object], Any]:
        """Compiled on first use, so that declaring a tool does not import cattrs."""
        expected, fits, prepare, build = self.expected, self.fits, self.prepare, self.build
        contents = self.contents
        closed = self.schema.get("additionalProperties") is False
        structure = contents and _compile(contents, closed)

        def check(value: object, _: object) -> Any:
            if not fits(value):
                raise WrongKind(expected, value)
            return value

        def convert(value: object, _: object) -> Any:
            if not fits(value):
                raise WrongKind(expected, value)
            if structure:
                value = structure(prepare(value) if prepare else value, contents)
            return build(value) if build else value

        return convert if structure or build else check


def _compile(contents: Any, closed: bool) -> Callable[[Any, Any], Any]:
    from cattrs import Converter
    from cattrs.gen.typeddicts import make_dict_structure_fn

    # A shared converter, like the line cache, would keep the types of every tool that was ever made.
    converter = Converter(forbid_extra_keys=closed)
    converter.register_structure_hook_factory(lambda hint: isinstance(hint, Shape), lambda shape: shape.hook)
    if is_typeddict(contents):
        return make_dict_structure_fn(contents, converter, _cattrs_use_linecache=False)
    return converter.get_structure_hook(contents)


def _mistakes(error: Exception, place: Place) -> Iterator[Mistake]:
    from cattrs.errors import ClassValidationError, ForbiddenExtraKeysError, IterableValidationError

    match error:
        case ClassValidationError():
            members, others = error.group_exceptions()
            for inner, member in members:
                if isinstance(inner, KeyError) and inner.args == (member.name,):
                    inner = MissingName(f"is missing; give {member.type.expected}")
                yield from _mistakes(inner, (*place, member.name))
            for inner in others:
                yield from _mistakes(inner, place)
        case IterableValidationError():
            for inner, item in error.group_exceptions()[0]:
                yield from _mistakes(inner, (*place, item.index))
        case ForbiddenExtraKeysError():
            for name in sorted(error.extra_fields):
                yield Mistake((*place, name), UnknownName(name, list(error.cl.__annotations__)))
        case ExceptionGroup():
            forms = (str(ConversionError(_mistakes(inner, place))) for inner in error.exceptions)
            yield Mistake(place, Misfit("fits none of its forms: " + "; or ".join(forms)))
        case ConversionError():
            yield from (Mistake((*place, *inner.place), inner.error) for inner in error.mistakes)
        case TypeError() | ValueError():
            yield Mistake(place, error)
        case _:
            raise error


def dotted(place: Place, spell: Callable[[str], str]) -> str:
    """A place as in `a.b[0].c`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{spell(step)}" for step in place)
    return "".join(steps).removeprefix(".")


def subject_of(place: Place) -> str:
    return f"`{dotted(place, _printable)}`" if place else "The value"


def is_number(value: object) -> bool:
    try:
        return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    except OverflowError:
        return False


def _kind_of(value: object) -> str:
    match value:
        case None | bool():
            return json.dumps(value)
        case int() | float():
            return "a number" if is_number(value) else "a number out of range"
        case str():
            return "a string"
        case list() | tuple():
            return "an array"
        case _:
            return "an object" if isinstance(value, Mapping) else f"a {type(value).__name__}"


def _printable(name: str) -> str:
    name = name[:LONGEST_QUOTED_NAME]
    return name if name and name.isprintable() else json.dumps(name)
