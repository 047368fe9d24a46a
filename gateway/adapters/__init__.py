"""Turns an agent of another framework into a `turnkeep.Agent`. Each adapter needs its extra."""

# An adapter is a user's own loop. `options` is what all of them take, `steps` makes their calls durable, and
# `history` gives them a conversation that any provider accepts.

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from turnkeep.adapters.options import Options
from turnkeep.storage.extras import missing_extra

if TYPE_CHECKING:
    from turnkeep.adapters.langchain import from_langchain
    from turnkeep.adapters.openai_agents import from_openai_agents
    from turnkeep.adapters.pydantic_ai import from_pydantic_ai

__all__ = ["Options", "from_langchain", "from_openai_agents", "from_pydantic_ai"]

_PACKAGES = {"from_langchain": "langchain", "from_openai_agents": "agents", "from_pydantic_ai": "pydantic_ai"}


def __getattr__(name: str) -> object:
    if name not in _PACKAGES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    module = name.removeprefix("from_")
    if find_spec(_PACKAGES[name]) is None:
        return _missing(missing_extra(name, module.replace("_", "-")))
    return getattr(import_module(f"{__name__}.{module}"), name)


def _missing(advice: str) -> object:
    """It fails when it is called, so that a program with one extra can import all three names."""

    def adapter(*args: object, **options: object) -> None:
        raise ImportError(advice)

    return adapter
