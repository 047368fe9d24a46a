"""The types that JSON writes as strings. Python's own parsers take more forms, and quote what they refuse."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from attrs import evolve

from turnkeep.actors.contracts.conversion import Misfit, Shape, is_number

DATE = r"\d{4}-\d\d-\d\d"
TIME = r"\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d(:\d\d)?)?"
# Bounded, because arithmetic on 1e999999999 does not end.
DECIMAL = r"[+-]?([0-9]{1,100}(\.[0-9]{0,100})?|\.[0-9]{1,100})([eE][+-]?[0-9]{1,3})?"


def _written(expected: str, pattern: str, parse: Callable[[str], object], **schema: str) -> Shape:
    def build(value: object) -> object:
        if re.fullmatch(pattern, text := str(value).upper(), re.ASCII):
            with suppress(ValueError):
                return parse(text)
        raise Misfit(f"must be {expected}")

    return Shape(expected, lambda value: isinstance(value, str), build, {"type": "string", **schema})


WRITTEN_SHAPES: dict[Any, Shape] = {
    date: _written("a date such as 2030-01-31", DATE, date.fromisoformat, format="date"),
    time: _written("a time such as 09:30:00", TIME, time.fromisoformat, format="time"),
    datetime: _written(
        "a date and time such as 2030-01-31T09:30:00Z",
        f"{DATE}[T ]{TIME}",
        datetime.fromisoformat,
        format="date-time",
    ),
    UUID: _written("a UUID", r"[\dA-F]{8}(-[\dA-F]{4}){3}-[\dA-F]{12}", UUID, format="uuid"),
    Decimal: evolve(
        _written("a decimal number such as 12.50", DECIMAL, Decimal),
        fits=lambda value: isinstance(value, str) or is_number(value),
        schema={"anyOf": [{"type": "string", "pattern": f"^{DECIMAL}$"}, {"type": "number"}]},
    ),
}
