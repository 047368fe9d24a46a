"""Enforces the constraints of annotated-types, which Pydantic's `Field` uses too.

It is imported only when a user's type has one.
"""

import operator
from collections.abc import Callable, Sequence, Sized
from datetime import date, datetime, time, tzinfo
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import annotated_types as at
from attrs import evolve

from turnkeep.actors.contracts.conversion import Misfit, Shape, is_number

BOUNDS = {
    at.Gt: ("gt", "greater than", "exclusiveMinimum"),
    at.Ge: ("ge", "at least", "minimum"),
    at.Lt: ("lt", "less than", "exclusiveMaximum"),
    at.Le: ("le", "at most", "maximum"),
}


class Rule(NamedTuple):
    demand: str
    """Completes "must ..."."""
    holds: Callable[[Any], object]
    schema: dict[str, Any]


def constrained(shape: Shape, kinds: Sequence[type], note: object) -> Shape:
    """`kinds` are the classes that the value can have, apart from None, which always passes."""
    rules = [_rule(note, kind) for kind in kinds]
    if not rules or None in rules:
        names = " or ".join(kind.__name__ for kind in kinds) or "None"
        raise TypeError(
            f"{note!r} cannot be enforced on {names}. Remove it, or put it on a type that it suits"
        )
    by_kind = {kind: rule for kind, rule in zip(kinds, rules, strict=True) if rule}

    def build(given: object) -> object:
        value = shape.hook(given, shape)
        rule = next((by_kind[kind] for kind in by_kind if isinstance(value, kind)), by_kind[kinds[0]])
        if value is not None and not rule.holds(value):
            raise Misfit(f"must {rule.demand}")
        return value

    keywords = {keyword: limit for rule in by_kind.values() for keyword, limit in rule.schema.items()}
    return evolve(shape, build=build, contents=None, schema=shape.schema | keywords)


def _rule(note: object, kind: type) -> Rule | None:
    match note:
        case at.Gt() | at.Ge() | at.Lt() | at.Le():
            return _bound(note, kind)
        case at.MultipleOf(step) if _is_numeric(kind) and _is_numeric(type(step)) and step:
            # As written, or 0.3 would be no multiple of 0.1.
            exact = abs(Fraction(str(step)))
            return Rule(
                f"be a multiple of {step}",
                lambda value: Fraction(str(value)) % exact == 0,
                _keyword("multipleOf", abs(step)),  # type: ignore[arg-type]
            )
        case at.MinLen(least) if issubclass(kind, Sized):
            demand, schema = f"have a length of at least {least}", {f"min{_counted(kind)}": least}
            return Rule(demand, lambda value: len(value) >= least, schema)
        case at.MaxLen(most) if issubclass(kind, Sized):
            demand, schema = f"have a length of at most {most}", {f"max{_counted(kind)}": most}
            return Rule(demand, lambda value: len(value) <= most, schema)
        case at.Timezone(zone) if kind in (datetime, time):
            return _zone(zone)
        case at.Predicate(function):
            return Rule(f"satisfy {getattr(function, '__name__', 'its condition')}", function, {})
        case at.Not(function):
            return Rule(f"not satisfy {getattr(function, '__name__', 'its condition')}", note, {})
    return None


def _bound(note: object, kind: type) -> Rule | None:
    name, words, keyword = next(each for bound, each in BOUNDS.items() if isinstance(note, bound))
    compare, limit = getattr(operator, name), getattr(note, name)
    if _is_numeric(kind) and _is_numeric(type(limit)):
        # As written, because the float 0.01 is a little more than Decimal("0.01").
        exact = Decimal(str(limit))
        return Rule(
            f"be {words} {limit}", lambda value: compare(Decimal(str(value)), exact), _keyword(keyword, limit)
        )
    if kind in (date, datetime, time) and type(limit) is kind:
        return Rule(f"be {words} {limit.isoformat()}", lambda value: compare(value, limit), {})
    return None


def _zone(zone: object) -> Rule | None:
    if zone is None:
        return Rule("have no UTC offset", lambda value: value.tzinfo is None, {})
    if zone is ...:
        return Rule("have a UTC offset", lambda value: value.tzinfo is not None, {})
    # JSON carries an offset, from which a named zone cannot be told.
    if isinstance(zone, tzinfo) and (offset := zone.utcoffset(None)) is not None:
        return Rule(f"have the offset of {zone}", lambda value: value.utcoffset() == offset, {})
    return None


def _is_numeric(kind: type) -> bool:
    return kind in (int, float, Decimal)


def _keyword(keyword: str, limit: Any) -> dict[str, Any]:
    number = float(limit) if isinstance(limit, Decimal) else limit
    return {keyword: number} if is_number(number) else {}


def _counted(kind: type) -> str:
    return "Length" if issubclass(kind, str) else "Properties" if hasattr(kind, "keys") else "Items"
