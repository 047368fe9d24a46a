"""How a function says which event loop it needs."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def trio_only(function: F) -> F:
    """Keep a model's `complete`, a channel's `deliver`, a tool or a hook on trio, also in an asyncio program.

    The mark is on the function, so a subclass that overrides a method runs on its own program's loop.
    """
    vars(function)["turnkeep_trio_only"] = True
    return function


def is_trio_only(function: object) -> bool:
    return getattr(function, "turnkeep_trio_only", None) is True
