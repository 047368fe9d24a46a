"""Everything that the operator chose for a session."""

from collections.abc import Callable, Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from attrs import field, frozen

from turnkeep.actors.contracts.hooks import Hook, HookName
from turnkeep.actors.contracts.model import Model
from turnkeep.actors.contracts.settings import Settings
from turnkeep.actors.contracts.tool import Policy, Tool
from turnkeep.actors.contracts.workspaces import folder_name


@frozen(kw_only=True, eq=False)
class Agent:
    models: Sequence[Model]
    """The first choice, then its fallbacks."""
    workspace: Path
    """Holds one folder for each session, unless it is shared."""
    shared_workspace: bool = False
    instructions: str = ""
    tools: Sequence[Tool] = ()
    changing_tools: Callable[[], Sequence[Tool]] = tuple
    """Tools that come and go, as an MCP server's do."""
    policy: Mapping[str, Policy] = field(factory=dict)
    """By a tool's name, or by a pattern such as `github_*`."""
    hooks: Sequence[Hook] = ()
    settings: Settings = field(factory=Settings)

    def current_tools(self) -> dict[str, Tool]:
        return {tool.spec.name: tool for tool in (*self.changing_tools(), *self.tools)}

    def policy_for(self, tool: Tool) -> Policy:
        entry = entry_for(tool, self.policy) if self.policy else None
        return tool.policy if entry is None else self.policy[entry]

    def hooks_for(self, event: HookName) -> list[Hook]:
        return [hook for hook in self.hooks if hook.event == event]

    def workspace_path(self, key: str) -> Path:
        return self.workspace if self.shared_workspace else self.workspace / folder_name(key)

    def workspace_of(self, key: str) -> Path:
        """A session's folder, made on first use."""
        folder = self.workspace_path(key)
        folder.mkdir(parents=True, exist_ok=True)
        return folder


def entry_for(tool: Tool, policy: Mapping[str, Policy]) -> str | None:
    """The tool's own name wins, then the longest pattern that matches."""
    for name in tool.names:
        if name in policy:
            return name
    return max((entry for entry in policy if entry_matches(entry, tool.names)), key=len, default=None)


def entry_matches(entry: str, names: Collection[str]) -> bool:
    return any(name == entry or fnmatchcase(name, entry) for name in names)
