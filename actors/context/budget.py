"""How much of the context window is left for messages, once instructions and tools have had theirs."""

from turnkeep.actors.context.excerpts import text_tokens
from turnkeep.actors.contracts.model import ToolSpec, size_of

COMPACT_AT = 0.7
"""The share of that room at which compaction starts."""

MOST_OVERHEAD = 0.8


def overhead_of(instructions: str, tools: list[ToolSpec], state: str) -> int:
    return text_tokens(instructions) + text_tokens(state) + size_of(tools) // 4


def room_for_messages(window: int, overhead: int, uncounted: int) -> int:
    """`uncounted` corrects the estimate by what the provider reported.

    No compaction can make up for tools that fill the window by themselves, so those are left to the provider.
    """
    most = int(window * MOST_OVERHEAD)
    return window if overhead > most else window - min(max(overhead, uncounted), most)
