"""A step's value or exception as JSON, and back. The first run and every replay get it from the same text."""

import inspect
import json
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, cast, get_type_hints

from turnkeep.actors.contracts import limits
from turnkeep.actors.contracts.control_flow import Denied, Interrupted, StepFailed
from turnkeep.actors.contracts.json_values import to_json
from turnkeep.actors.contracts.secrets import Secrets
from turnkeep.actors.contracts.shapes import shape_of
from turnkeep.actors.kernel.logs import LONGEST_CAUSE
from turnkeep.actors.session.draft import dumps
from turnkeep.actors.session.tool_calls import Ending, StepResult


def stored_value(value: object, secrets: Secrets, room: int) -> tuple[Ending, str]:
    try:
        data = secrets.scrub(to_json(value, strict=True))
    except (TypeError, ValueError, RecursionError) as error:
        return "raised", dumps(f"The step ran, but its result cannot be stored as JSON: {error}.")

    if len(data) > (limit := min(room, limits.STEP_RESULT_CHARACTERS)):
        return "raised", dumps(
            f"The step ran, but its result has {len(data):,} characters. There is room for {limit:,}."
        )
    return "returned", data


def stored_error(error: BaseException, secrets: Secrets) -> str:
    """Its class, and those of its arguments and attributes that JSON can hold."""

    def masked(value: object) -> object:
        return secrets.mask(value) if isinstance(value, str) else value

    kind = type(error)
    attributes = {name: masked(value) for name, value in vars(error).items() if _is_plain(value)}
    arguments = error.args if _is_plain(error.args) else [str(error)[:LONGEST_CAUSE]]
    return secrets.scrub(
        dumps([kind.__module__, kind.__qualname__, list(map(masked, arguments)), attributes])
    )


def _is_plain(value: object) -> bool:
    try:
        return len(json.dumps(value)) <= 64 * 1024
    except (TypeError, ValueError, RecursionError):
        return False


def value_of(result: StepResult, function: object = None) -> Any:
    """Return what the step returned, as its function's return type if it has one, or raise what it raised."""
    data = json.loads(result.data)
    match result.ending:
        case "returned":
            return _typed(data, function)
        case "raised":
            raise StepFailed(data) if isinstance(data, str) else _rebuilt(*data)
        case "denied":
            raise Denied(data)
        case "expired":
            raise TimeoutError(data)
        case "interrupted":
            raise Interrupted(f"The step {result.name!r} was cut short, so its outcome is unknown.")


def _typed(value: object, function: object) -> object:
    """A partial has no hints, and `get_type_hints` would say so with the `repr` of all its arguments."""
    if isinstance(function, partial) and not hasattr(function, "__wrapped__"):
        return value
    try:
        return _shape(get_type_hints(inspect.unwrap(cast(Any, function)))["return"]).convert(value)
    except (KeyError, NameError, TypeError, ValueError):
        return value


_shape = lru_cache(256)(shape_of)


def _rebuilt(module: str, name: str, arguments: list[object], attributes: dict[str, object]) -> BaseException:
    """Only a class that is loaded already is used, and its constructor is not called."""
    kinds: list[type[Exception]] = [Exception]
    for kind in kinds:
        kinds += kind.__subclasses__()

    for kind in reversed(kinds):
        if (kind.__module__, kind.__qualname__) == (module, name):
            with suppress(Exception):
                error = kind(*arguments) if module == "builtins" else kind.__new__(kind)
                error.args = tuple(arguments)
                vars(error).update(attributes)
                str(error)
                return error
    return StepFailed(f"{name}: {', '.join(map(str, arguments))}")
