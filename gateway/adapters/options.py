"""What every adapter takes, and the `Agent` that it returns."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal, TypedDict

from turnkeep.actors.api.agent import Agent, Loop
from turnkeep.actors.contracts.event_loops import asyncio_only
from turnkeep.actors.contracts.model import Model
from turnkeep.actors.contracts.settings import Settings
from turnkeep.actors.contracts.tool import Policy
from turnkeep.actors.effects.run import Run


class Options(TypedDict, total=False):
    """The keyword arguments that every adapter takes. Those without a description are as for `Agent`."""

    repeatable: Sequence[str]
    """The tools that may run again after a crash, by name or pattern."""
    deps: Callable[[Run], Any]
    """Makes the framework's dependencies or context, as from `run.metadata`. A replay calls it again."""

    # These go to `Agent`.
    name: str
    policy: Mapping[str, Policy] | Policy
    approver: Literal["host", "chat"]
    hooks: Sequence[Callable[..., Any]]
    settings: Settings
    model: str | Model
    """It only writes summaries."""


def adapted(loop: Loop, options: Options, *, name: str = "", output: Any = None) -> Agent:
    """`name` and `output` are those of the framework's agent."""
    if unknown := options.keys() - Options.__optional_keys__:
        known = ", ".join(Options.__annotations__)
        raise TypeError(f"An adapter has no option {min(unknown)!r}. It takes: {known}.")

    given: dict[str, Any] = {"name": name, **options}
    repeatable = given.pop("repeatable", ())
    if isinstance(repeatable, str) or not all(isinstance(each, str) for each in repeatable):
        raise TypeError(f"repeatable is {repeatable!r}. Give a list of tools' names.")
    if "deps" in given and not callable(given.pop("deps")):
        raise TypeError("deps is a function of the run, such as: lambda run: Deps(run.metadata['user'])")

    return Agent(loop=asyncio_only(loop), output=output, **given)


def is_repeatable(options: Options, tool: str) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in options.get("repeatable", ()))


async def deps_for(run: Run, options: Options) -> Any:
    deps = options["deps"](run) if "deps" in options else None
    return await deps if inspect.isawaitable(deps) else deps
