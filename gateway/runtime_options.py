"""The arguments of `open_runtime`, checked before a store is opened or a thread is started."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Any

from attrs import frozen

from turnkeep.actors.api.agent import Agent, Chooser, as_base, with_agent
from turnkeep.actors.api.channel import Channel
from turnkeep.actors.contracts.model import Model
from turnkeep.actors.contracts.secrets import Secrets, passwords_in
from turnkeep.actors.contracts.settings import Settings
from turnkeep.actors.contracts.tool import Tool
from turnkeep.actors.models.choice import choose_model, keys_of
from turnkeep.actors.tools.mcp.settings import McpServer, prepared
from turnkeep.plugins.loader import load_plugin
from turnkeep.storage.contract import Store
from turnkeep.storage.locations import MEMORY, Location, is_postgres, sqlite_path


class WrongType(TypeError, ValueError):
    """Also a `ValueError`, so that one `except` catches every wrong argument."""


@frozen(kw_only=True)
class Options:
    store: Location | Store
    own_agent: Agent
    """From the short way's arguments, with its models chosen and the plugins loaded."""
    given_agent: Agent | Chooser | None
    mcp: Mapping[str, McpServer]
    channels: list[Channel]
    workspace: str | os.PathLike[str] | None
    max_model_calls: int | None
    drain: float
    secrets: Secrets


def _is(*kinds: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kinds)


def _unset_or(kind: type) -> Callable[[Any], bool]:
    return lambda value: not value or isinstance(value, kind)


def _is_store(value: object) -> bool:
    return isinstance(value, str | os.PathLike) or (hasattr(value, "claim") and hasattr(value, "commit"))


def _is_channel(value: object) -> bool:
    has_method = hasattr(value, "deliver") or hasattr(value, "serve")
    return has_method and isinstance(getattr(value, "name", None), str)


# For each argument: whether a value fits, and what to give instead.
_Rules = Mapping[str, tuple[Callable[[Any], bool], str]]
_VALUES: _Rules = {
    "store": (_is_store, 'a path, ":memory:", a postgresql:// URL or an open Store'),
    "agent": (
        lambda value: value is None or isinstance(value, Agent) or callable(value),
        "a turnkeep.Agent or a function",
    ),
    "model": (lambda value: value is not None, "a name or a turnkeep.Model"),
    "base_url": (_unset_or(str), "text"),
    "api_key": (_unset_or(str), "text"),
    "instructions": (_unset_or(str), "text"),
    "mcp": (_unset_or(Mapping), "a dict from names to turnkeep.McpServer"),
    "policy": (_unset_or(Mapping), "a dict from tools' names to 'allow', 'ask' or 'deny'"),
    "workspace": (_is(str, os.PathLike, type(None)), "a folder's path"),
    "settings": (_unset_or(Settings), "a turnkeep.Settings"),
    "max_model_calls": (lambda value: isinstance(value, int | None) or value == math.inf, "a whole number"),
    "drain": (_is(Real), "a number of seconds"),
}
_ITEMS: _Rules = {
    "tools": (lambda value: isinstance(value, Tool) or callable(value), "a function or a turnkeep.Tool"),
    "builtin_tools": (_is(str), "a built-in tool's name"),
    "hooks": (callable, "a function"),
    "plugins": (_is(str, os.PathLike, ModuleType), "a module, a module's name or a file's path"),
    "channels": (_is_channel, "an object that has a `name`, and `serve` and `deliver` methods"),
}


def checked_options(arguments: Mapping[str, Any]) -> Options:
    """Takes every argument of `open_runtime` by name. This runs the plugins' top-level code."""
    given = _checked_types(arguments)
    store, base_url, api_key = given["store"], given["base_url"], given["api_key"]
    if given["max_model_calls"] is not None and given["max_model_calls"] < 1:
        raise ValueError(f"max_model_calls is {given['max_model_calls']}. Make it 1 or more.")
    if not given["drain"] >= 0:
        raise ValueError(f"drain is {given['drain']}. Make it 0 or more seconds.")
    if isinstance(store, str | os.PathLike) and store != MEMORY and not is_postgres(store):
        sqlite_path(store)

    plugins = [load_plugin(plugin) for plugin in given["plugins"]]
    own = Agent(
        model=_model(given["model"], base_url=base_url, api_key=api_key),
        fallbacks=[_model(each) for each in given["fallbacks"]],
        instructions=given["instructions"] or "",
        tools=[*given["tools"], *(item for plugin in plugins for item in plugin.tools)],
        builtin_tools=given["builtin_tools"],
        policy=given["policy"],
        hooks=[*given["hooks"], *(hook for plugin in plugins for hook in plugin.hooks)],
        settings=given["settings"] or None,
    )

    # This raises for a model's name that is wrong.
    base = as_base(own, Path())
    secrets = Secrets(keys_of([*base.models, *with_agent(base, given["agent"]).models]))
    secrets.add(api_key or "", "api_key")
    for name in ("store", "base_url"):
        for password in passwords_in(given[name]):
            secrets.add(password, name)

    mcp = given["mcp"] or {}
    for name, server in mcp.items():
        prepared(name, server, secrets)

    return Options(
        store=store,
        own_agent=own,
        given_agent=given["agent"],
        mcp=mcp,
        channels=given["channels"],
        workspace=given["workspace"],
        max_model_calls=given["max_model_calls"],
        drain=given["drain"],
        secrets=secrets,
    )


def _checked_types(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The same arguments, with each iterable read into a list."""
    given = dict(arguments)
    for name, (fits, wanted) in _VALUES.items():
        _require(given[name], name, fits, wanted)

    for name in ("fallbacks", *_ITEMS):
        value = given[name]
        if not isinstance(value, Iterable) or (isinstance(value, str | bytes) and value):
            example = repr(value) if isinstance(value, str) else "..."
            raise WrongType(f"{name} is a list. Write {name}=[{example}].")
        given[name] = list(value)

    for name, (fits, wanted) in _ITEMS.items():
        for index, item in enumerate(given[name]):
            _require(item, f"{name}[{index}]", fits, wanted)

    for key in given["mcp"] or ():
        _require(key, "A key of mcp", _is(str), "text")
    return given


def _require(value: object, what: str, fits: Callable[[Any], bool], wanted: str) -> None:
    # The value is not quoted, because it may be a secret.
    if not fits(value):
        raise WrongType(f"{what} must be {wanted}, not {type(value).__name__}.")


def _model(given: str | Model, *, base_url: str | None = None, api_key: str | None = None) -> Model:
    return choose_model(given, base_url=base_url, api_key=api_key) if isinstance(given, str) else given
