"""Imports the `Agent`, or the chooser, that `agent` or `--agent` names."""

import importlib
import inspect
import os
import re
import sys

from turnkeep.actors.api.agent import Agent, Chooser
from turnkeep.config.errors import ConfigError, suggestion
from turnkeep.plugins.loader import failure_of

_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_REFERENCE = re.compile(f"({_DOTTED}):({_DOTTED})")


def check_reference(reference: str, place: str) -> None:
    if not _REFERENCE.fullmatch(reference) or ".py:" in reference:
        raise ConfigError(f'{place}: write MODULE:NAME, such as "my_app:support" for `support` in my_app.py.')


def load_agent(reference: str) -> Agent | Chooser:
    """This runs the module's code."""
    place = f"The agent {reference}"
    module_name, _, path = reference.partition(":")

    # Last, as for a plugin, so that a stray file in the folder shadows nothing that is installed.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())

    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise ConfigError(
                f"{place} cannot be found: there is no module {error.name} in {os.getcwd()}, and none is "
                "installed. Run turnkeep in the folder that holds it."
            ) from None
        raise ConfigError(f"{place} {failure_of(error)}") from None

    found: object = module
    for name in path.split("."):
        if not hasattr(found, name):
            file = getattr(module, "__file__", None) or module_name
            agents = [each for each, value in vars(module).items() if isinstance(value, Agent)]
            advice = suggestion(name, agents) if agents else "It holds no turnkeep.Agent."
            raise ConfigError(f"{place} cannot be found: {file} has no {path}. {advice}")
        found = getattr(found, name)

    return _checked(found, place)


def _checked(found: object, place: str) -> Agent | Chooser:
    if isinstance(found, Agent):
        return found
    if not callable(found) or isinstance(found, type):
        kind = f"{type(found).__module__}.{type(found).__name__}".removeprefix("builtins.")
        raise ConfigError(
            f"{place} is of the type {kind}. Name a turnkeep.Agent, or a function that chooses one. "
            "turnkeep.adapters makes an Agent from another framework's."
        )

    try:
        inspect.signature(found).bind("key", "name")
    except (TypeError, ValueError):
        raise ConfigError(
            f"{place} is a function, but no chooser: that takes a session's key and an agent's name. "
            "For a loop, name a turnkeep.Agent(loop=...)."
        ) from None
    return found
