"""The agent for each session key: the configuration's or the user's, changed by `[sessions]` tables."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NoReturn

import attrs
import trio
from attrs import evolve, frozen

from turnkeep.actors.api.agent import with_agent
from turnkeep.actors.api.agent_setup import known_names, knows_all_names, make_agent
from turnkeep.actors.contracts.agent import ResolvedAgent, entry_for
from turnkeep.actors.contracts.model import Model, ModelReply, ModelRequest
from turnkeep.actors.contracts.settings import Settings
from turnkeep.actors.contracts.tool import Policy, Tool
from turnkeep.actors.models.choice import IDLE_TIMEOUT, choose_model, keys_of, warn_of_too_many_tools
from turnkeep.actors.session.subagents import CHILD
from turnkeep.actors.tools.policies import stricter
from turnkeep.config.converter import join
from turnkeep.config.errors import ConfigError, suggestion
from turnkeep.config.loader import read_text
from turnkeep.config.schema import Config, ModelChoice, ModelTable, Override, Tables
from turnkeep.config.secrets import filled
from turnkeep.config.user_agent import load_agent
from turnkeep.plugins.loader import Plugin, PluginError, is_path, load_plugin

AGENTS_REMEMBERED = 4_096


@frozen(kw_only=True, eq=False)
class Overridden(ResolvedAgent):
    """Its policy takes precedence over that of `base`, so that `"*" = "deny"` beats a tool named there."""

    base: ResolvedAgent
    parent: ResolvedAgent | None
    """For a subagent, which may never do more than the session that started it."""

    def policy_for(self, tool: Tool) -> Policy:
        default, entry = evolve(tool, policy=self.default_policy(tool)), entry_for(tool, self.policy)
        own = self.base.policy_for(default) if entry is None else self.policy[entry]
        return stricter(own, self.parent.policy_for(default)) if self.parent else own


@frozen
class UnusedModel:
    """Takes a model's place in a runtime that calls none. It never answers."""

    name: str

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelReply:
        await _never(request)


async def _never(given: object) -> NoReturn:
    while True:
        await trio.sleep_forever()


def make_agents(
    config: Config,
    changing_tools: Callable[[], Sequence[Tool]] = tuple,
    plugins: Sequence[Plugin] | None = None,
) -> Callable[[str], ResolvedAgent]:
    """Load plugins and instructions, and check every model now, so that no mistake waits for a message."""
    plugins = load_plugins(config) if plugins is None else plugins
    default = _with_user_agent(config, evolve(_default_agent(config, plugins), changing_tools=changing_tools))
    _check_policy(config, default, config.tables.tools.policy, "tools.policy")
    overrides = {
        pattern: _changes(config, default, override, join("sessions", pattern))
        for pattern, override in config.tables.sessions.items()
    }

    warn_of_too_many_tools(default)
    for changes in overrides.values():
        if "models" in changes:
            policy = {**default.policy, **changes["policy"]}
            warn_of_too_many_tools(evolve(default, models=changes["models"], policy=policy))

    @lru_cache(AGENTS_REMEMBERED)
    def adopted(agent: ResolvedAgent) -> ResolvedAgent:
        for value in keys_of([*agent.models, *agent.choices]):
            config.secrets.add(value)
        if config.without_models:
            models = [UnusedModel(model.name) for model in agent.models]
            agent = evolve(agent, models=models, loop=agent.loop and _never)
        return evolve(agent, choose=agent.choose and choose)

    @lru_cache(AGENTS_REMEMBERED)
    def overridden(start: ResolvedAgent, key: str) -> ResolvedAgent:
        parent_key = key.rpartition(CHILD)[0]
        parent = overridden(start, parent_key) if parent_key else None

        agent = parent or start
        for pattern, changes in overrides.items():
            if fnmatchcase(key, pattern) and not (parent and fnmatchcase(parent_key, pattern)):
                agent = _changed(agent, changes, parent)
        return agent

    async def choose(key: str, name: str | None) -> ResolvedAgent:
        assert default.choose is not None
        return overridden(adopted(await default.choose(key, name)), key)

    first = adopted(default)
    return (lambda key: overridden(first, key)) if overrides else lambda key: first


def _changed(agent: ResolvedAgent, changes: Mapping[str, Any], parent: ResolvedAgent | None) -> Overridden:
    fields = {field.name: getattr(agent, field.name) for field in attrs.fields(ResolvedAgent)} | dict(changes)
    if window := fields.pop("context_window", None):
        fields["settings"] = evolve(agent.settings, context_window=window)
    return Overridden(**fields, base=agent, parent=parent)


def _with_user_agent(config: Config, base: ResolvedAgent) -> ResolvedAgent:
    reference = config.tables.agent
    if reference is None:
        return base

    given = load_agent(reference)
    try:
        return with_agent(base, given, UnusedModel if config.without_models else choose_model)
    except ValueError as error:
        raise ConfigError(f"The agent {reference}: {error}") from None


def _default_agent(config: Config, plugins: Sequence[Plugin]) -> ResolvedAgent:
    tables = config.tables
    models = _models(config, tables.model, "model")

    try:
        agent = make_agent(
            models,
            workspace=config.workspace,
            instructions=_instructions(config, tables),
            tools=[tool for plugin in plugins for tool in plugin.tools],
            builtin_tools=tables.builtin_tools,
            policy=tables.tools.policy,
            hooks=[hook for plugin in plugins for hook in plugin.hooks],
            settings=_settings(tables, tables.model),
        )
    except ValueError as error:
        raise ConfigError(f"{config.source}: {error}") from None
    return evolve(
        agent, shared_workspace=tables.shared_workspace, choices=_choices(config, tables.model, "model")
    )


def _changes(config: Config, default: ResolvedAgent, override: Override, path: str) -> dict[str, Any]:
    _check_policy(config, default, override.tools.policy, f"{path}.tools.policy")
    changes: dict[str, Any] = {"policy": override.tools.policy}

    if override.instructions is not None or override.instruction_files:
        changes["instructions"] = _instructions(config, override)
    if override.workspace is not None:
        changes["workspace"] = config.path(override.workspace)
    if override.shared_workspace is not None:
        changes["shared_workspace"] = override.shared_workspace
    if override.model != ModelTable():
        model = config.tables.model.changed(override.model)
        changes["models"] = _models(config, model, f"{path}.model")
        changes["choices"] = _choices(config, model, f"{path}.model")
        changes["context_window"] = _settings(config.tables, model).context_window

    return changes


def load_plugins(config: Config) -> list[Plugin]:
    return [_plugin(config, name) for name in dict.fromkeys(config.tables.plugins)]


def _plugin(config: Config, name: str) -> Plugin:
    try:
        return load_plugin(config.path(name) if is_path(name) else name)
    except PluginError as error:
        raise ConfigError(f"{config.source}: plugins: {error}") from None


def _instructions(config: Config, table: Tables | Override) -> str:
    files = [read_text(config.path(name), "the instruction file") for name in table.instruction_files]
    return "\n\n".join(text.strip() for text in (table.instructions or "", *files) if text.strip())


def _models(config: Config, table: ModelTable, path: str) -> tuple[Model, ...]:
    fallbacks = [
        _model(config, fallback, f"{config.source}: {path}.fallbacks[{index}]")
        for index, fallback in enumerate(table.fallbacks or ())
    ]
    return (_model(config, table, f"{config.source}: {path}"), *fallbacks)


def _choices(config: Config, table: ModelTable, path: str) -> tuple[Model, ...]:
    place = f"{config.source}: {path}.choices"
    models = tuple(
        _model(config, each, f"{place}[{index}]") for index, each in enumerate(table.choices or ())
    )
    for name, count in Counter(model.name for model in models).items():
        if count > 1:
            raise ConfigError(f"{place}: {count} are named {name}, so /model could not tell them apart.")
    return models


def _model(config: Config, table: ModelChoice, place: str) -> Model:
    if table.name is None and table.base_url:
        raise ConfigError(f'{place}: base_url is set, but no model is named. Name one, like "openai:MODEL".')

    name = "demo" if table.name is None else table.name
    if config.without_models:
        return UnusedModel(name)

    headers = {header: filled(value, f"{place}.headers") for header, value in (table.headers or {}).items()}
    try:
        return choose_model(
            name,
            base_url=table.base_url,
            api_key=table.api_key and filled(table.api_key, f"{place}.api_key"),
            max_output_tokens=table.max_output_tokens,
            idle_timeout=table.idle_timeout or IDLE_TIMEOUT,
            options=table.options,
            api=table.api,
            headers=headers,
        )
    except ValueError as error:
        raise ConfigError(f"{place}: {error}") from None
    except RecursionError:
        raise ConfigError(f"{place}.options: its tables are nested too deeply.") from None


def _settings(tables: Tables, model: ModelTable) -> Settings:
    given: dict[str, Any] = attrs.asdict(tables.run) | {
        "context_window": model.context_window,
        "reset_idle": tables.reset.idle,
        "reset_daily": tables.reset.daily,
        "timezone": tables.timezone,
        "retention": tables.retention,
    }
    return Settings(**{name: value for name, value in given.items() if value is not None})


def _check_policy(config: Config, agent: ResolvedAgent, policy: Mapping[str, Policy], path: str) -> None:
    """A misspelt name would leave the tool that was meant without its restriction.

    Patterns and the names of MCP tools are left to a `PolicyAudit`.
    """
    known = known_names(agent)
    for name in policy if knows_all_names(agent) else ():
        from_mcp = config.tables.mcp and "__" in name
        if name not in known and not from_mcp and not set(name) & set("*?["):
            advice = suggestion(name, known)
            raise ConfigError(f"{config.source}: {join(path, name)}: there is no such tool. {advice}")
