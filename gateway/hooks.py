"""The events that hooks are given. `docs/hooks.md` is the manual."""

from turnkeep.actors.contracts.hooks import (
    ApprovalEvent,
    ContextEvent,
    HookEvent,
    ResetEvent,
    SettledEvent,
    ToolEvent,
    UsageEvent,
)

__all__ = [
    "ApprovalEvent",
    "ContextEvent",
    "HookEvent",
    "ResetEvent",
    "SettledEvent",
    "ToolEvent",
    "UsageEvent",
]
