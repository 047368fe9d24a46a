"""A framework's objects as JSON that keeps their classes. It stays text, so that secrets can be scrubbed."""

import dataclasses
import math
import sys
from functools import lru_cache, reduce
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_jsonable_python

_CLASS = "$class"


def encode(value: object) -> Any:
    """What JSON and Pydantic cannot hold becomes its `str`."""
    if value is None or type(value) in (str, int, bool):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else {_CLASS: "builtins:float", "data": str(value)}
    if type(value) is list:
        return [encode(each) for each in value]
    if type(value) is dict and all(type(key) is str and key != _CLASS for key in value):
        return {key: encode(each) for key, each in value.items()}

    kind = type(value)
    data: object
    if isinstance(value, dict):
        kind, data = dict, [[encode(key), encode(each)] for key, each in value.items()]
    elif kind in (tuple, set, frozenset):
        data = encode(list(value))  # type: ignore[call-overload]
    elif dataclasses.is_dataclass(value):
        data = {field.name: encode(getattr(value, field.name)) for field in dataclasses.fields(value)}
    else:
        data = to_jsonable_python(value, fallback=str, round_trip=True, bytes_mode="base64")
    return {_CLASS: f"{kind.__module__}:{kind.__qualname__}", "data": data}


def decode(value: Any) -> Any:
    """Only a class that is loaded already is used. If it is gone or no longer fits, its data is returned."""
    if isinstance(value, list):
        return [decode(each) for each in value]
    if not isinstance(value, dict):
        return value
    if _CLASS not in value:
        return {key: decode(each) for key, each in value.items()}

    module, _, name = value[_CLASS].partition(":")
    try:
        return _rebuilt(reduce(getattr, name.split("."), sys.modules[module]), value["data"])
    except (LookupError, AttributeError, TypeError, ValueError, RuntimeError):
        return decode(value["data"])


def _rebuilt(kind: Any, data: Any) -> Any:
    if kind in (dict, tuple, set, frozenset):
        return kind(decode(data))
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        instance = object.__new__(kind)
        for name, each in data.items():
            object.__setattr__(instance, name, decode(each))
        return instance
    if issubclass(kind, BaseModel):
        return kind.model_validate(data, strict=False, by_name=True)
    return _adapter(kind).validate_python(data)


@lru_cache(256)
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind, config={"val_json_bytes": "base64"})
