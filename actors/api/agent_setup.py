"""Makes a `ResolvedAgent` from what a user writes: plain functions, and the names of built-in tools."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from turnkeep.actors.contracts.agent import ResolvedAgent
from turnkeep.actors.contracts.hooks import HOOK_NAMES, HookName, name_hooks
from turnkeep.actors.contracts.model import Model
from turnkeep.actors.contracts.settings import Settings
from turnkeep.actors.contracts.tool import Policy, Tool, check_policy, names_of
from turnkeep.actors.tools.function import tool

ALL_BUILTINS = (
    *("exec", "read_output", "jobs", "spawn", "schedule", "set_state", "recall"),
    *("read", "write", "edit", "send_file"),
)
OPTIONAL_BUILTINS = ("ask_user",)
"""Off unless they are named, also in a gateway."""

DEFAULT_BUILTINS = ("recall", "set_state")
"""For an embedded runtime: those that reach nothing outside the session."""


def make_agent(
    models: Sequence[Model],
    *,
    workspace: Path,
    instructions: str = "",
    tools: Sequence[Tool | Callable[..., Any]] = (),
    builtin_tools: Sequence[str] = DEFAULT_BUILTINS,
    policy: Mapping[str, Policy],
    hooks: Sequence[Callable[..., Any]] = (),
    settings: Settings,
) -> ResolvedAgent:
    """A user's tool takes the place of a built-in one of the same name."""
    for model in models:
        if not isinstance(getattr(model, "name", None), str) or not hasattr(model, "complete"):
            raise TypeError(
                f"A model has a `name` and a `complete` method. This {type(model).__name__} has not."
            )

    own = [item if isinstance(item, Tool) else tool(item) for item in tools]
    for name, count in Counter(item.spec.name for item in own).items():
        if count > 1:
            raise ValueError(f"{count} tools are named {name!r}. Rename one with @tool(name=...).")
    for name, choice in policy.items():
        if not isinstance(name, str):
            raise TypeError(f"A key of policy must be text, not {type(name).__name__}.")
        check_policy(choice, name)

    return ResolvedAgent(
        models=tuple(models),
        workspace=workspace,
        instructions=instructions,
        tools=(*builtins_named(builtin_tools), *own),
        policy=dict(policy),
        hooks=name_hooks((event_of(function), function) for function in hooks),
        settings=settings,
    )


def known_names(agent: ResolvedAgent) -> list[str]:
    """Those that a policy can hold without an MCP server. It may name a built-in tool that is off."""
    own = [name for item in agent.tools for name in names_of(item)]
    return list(dict.fromkeys((*ALL_BUILTINS, *OPTIONAL_BUILTINS, *own)))


def knows_all_names(agent: ResolvedAgent) -> bool:
    """A chooser's tools and a loop's steps have names too, which are not known before they run."""
    return agent.choose is None and agent.loop is None


def builtins_named(names: Sequence[str]) -> list[Tool]:
    from turnkeep.actors.effects.session_tools import SESSION_TOOLS
    from turnkeep.actors.tools.files import FILE_TOOLS

    known = {item.spec.name: item for item in (*SESSION_TOOLS, *FILE_TOOLS)}
    for name in names:
        if name not in known:
            raise ValueError(f"There is no built-in tool {name!r}. They are: {', '.join(known)}.")
    return [known[name] for name in names]


def event_of(function: Callable[..., Any]) -> HookName:
    name = getattr(function, "__name__", repr(function))
    for event in HOOK_NAMES:
        if name == event:
            return event
    raise ValueError(f"{name} is not named for a hook. Call it one of: {', '.join(HOOK_NAMES)}.")
