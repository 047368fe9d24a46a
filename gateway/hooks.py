"""The events that hooks are given. `docs/hooks.md` is the manual."""

from turnkeep.actors.contracts.hooks import ContextEvent, HookEvent, ResetEvent, SettledEvent, ToolEvent

__all__ = ["ContextEvent", "HookEvent", "ResetEvent", "SettledEvent", "ToolEvent"]
