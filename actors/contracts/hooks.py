"""The moments at which a user's function can be called, and what it is given."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

from attrs import field, frozen

from turnkeep.actors.contracts.messages import Message, Status

HookName = Literal[
    "session_start",
    "before_model_call",
    "before_tool_call",
    "after_tool_call",
    "turn_settled",
    "before_compaction",
    "before_reset",
]
HOOK_NAMES: tuple[HookName, ...] = get_args(HookName)

ResetReason = Literal["new", "reset", "idle", "daily", "deleted"]


@frozen
class Hook:
    event: HookName
    name: str
    """Finds the function again after a restart."""
    function: Callable[[Any], object]


def name_hooks(functions: Iterable[tuple[HookName, Callable[[Any], object]]]) -> tuple[Hook, ...]:
    """Name each hook by its module, so that adding or removing a plugin leaves the others' names alone."""
    seen: Counter[str] = Counter()
    hooks = []
    for event, function in functions:
        name = f"{getattr(function, '__module__', '')}.{event}"
        seen[name] += 1
        hooks.append(Hook(event, name if seen[name] == 1 else f"{name}.{seen[name]}", function))

    return tuple(hooks)


@frozen(kw_only=True)
class HookEvent:
    id: str
    """The same each time that this event is tried."""
    session_key: str
    generation: int
    _locate_workspace: Callable[[], Path] = field(repr=False)

    @property
    def workspace(self) -> Path:
        """The session's own folder."""
        return self._locate_workspace()


@frozen(kw_only=True)
class ResetEvent(HookEvent):
    """For `before_reset`. `generation` is the one that ended."""

    reason: ResetReason
    messages: Callable[[], AsyncIterator[Message]] = field(repr=False)
    """Reads that generation's messages, oldest first."""


@frozen(kw_only=True)
class SettledEvent(HookEvent):
    """For `turn_settled`."""

    turn_id: str
    status: Status
    text: str


@frozen(kw_only=True)
class ContextEvent(HookEvent):
    """For `before_model_call`, which may return text to add, and `before_compaction`, a summary to use."""

    context: Sequence[Message] = field(repr=False)
    """What the model is about to read, or what is about to be summarised."""


@frozen(kw_only=True)
class ToolEvent(HookEvent):
    """For `before_tool_call` and `after_tool_call`.

    The first may return other arguments, or raise `ToolError` to block the call. The second has the
    `result`, and may return another.
    """

    tool: str
    arguments: Mapping[str, Any]
    sender: str
    result: str | None = None
    error: bool = False
