import json
import math
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from http import HTTPStatus

import pytest
from pydantic import BaseModel, Field

from turnkeep.adapters.typed_json import decode, encode


class Order(BaseModel):
    due: date = Field(alias="dueOn")


@dataclass(frozen=True)
class Parcel:
    contents: object


def stored(value):
    return decode(json.loads(json.dumps(encode(value), allow_nan=False)))


@pytest.mark.parametrize(
    "value",
    [
        {"a": [1, 2.5, None, True]},
        {1: (2, {3}), "$class": "builtins:int"},
        Parcel([Order(dueOn=date(2027, 1, 1))]),
        [Decimal("1.10"), HTTPStatus.OK, b"\xff", math.inf],
    ],
    ids=repr,
)
def test_a_value_comes_back_with_its_class(value):
    assert repr(stored(value)) == repr(value)


def test_what_cannot_be_rebuilt_comes_back_as_its_data():
    @dataclass
    class Local:
        days: list

    assert stored(Local([date(2027, 1, 1)])) == {"days": [date(2027, 1, 1)]}
    assert stored(Exception("no")) == "no"
