"""An MCP tool, in the runtime's terms."""

import json
from typing import Any

from attrs import frozen
from mcp import types
from pydantic import ValidationError

from turnkeep.actors.contracts.model import ToolSpec
from turnkeep.actors.contracts.secrets import Secrets
from turnkeep.actors.contracts.text import cut
from turnkeep.actors.tools.function import VALID_NAME
from turnkeep.actors.tools.mcp.schemas import add_description, fitted, mend

LONGEST_TEXT = 16_000
"""Of a server's instructions, and of a tool's description."""

# Azure's limit, and that of some of OpenAI's models. A schema's own description has none.
LONGEST_DESCRIPTION = 1024
CONTINUED = " [Continued in the description of the parameters.]"


@frozen
class Offer:
    """A server's tool, as a model can be given it."""

    spec: ToolSpec
    repeatable: bool
    original_keys: dict[str, str]
    changes: list[str]


def offer_of(server: str, listed: dict[str, Any], secrets: Secrets) -> Offer:
    """Raises `ValueError`, with the reason, for a tool that cannot be offered."""
    tool = _parsed(listed)
    if tool.execution and tool.execution.task_support == "required":
        raise ValueError("it runs only as an MCP task, and those are not supported")

    try:
        mended = mend(listed.get("inputSchema"))
        json.dumps(mended.schema, allow_nan=False)
    except (RecursionError, OverflowError):
        raise ValueError("its input schema is too intricate") from None
    changes = list(mended.changes)

    name = fitted(f"{server}__{tool.name}", VALID_NAME)
    if name != f"{server}__{tool.name}":
        changes.append(f"its name is now {name}")

    hints = tool.annotations or types.ToolAnnotations()
    description = secrets.scrub(tool.description or tool.title or hints.title or "")
    if hints.destructive_hint and not hints.read_only_hint:
        description = f"{description}\nIt may delete or overwrite data.".lstrip()
    if len(description) > LONGEST_TEXT:
        description = cut(description, LONGEST_TEXT)
        changes.append(f"its description was cut to {LONGEST_TEXT:,} characters")
    if len(description) > LONGEST_DESCRIPTION:
        head = description[: LONGEST_DESCRIPTION - len(CONTINUED)]
        head = head.rpartition(" ")[0] or head
        add_description(mended.schema, description.removeprefix(head))
        description = head + CONTINUED
        changes.append("the end of its long description went into its schema")

    repeatable = bool(hints.read_only_hint or hints.idempotent_hint)
    return Offer(ToolSpec(name, description, mended.schema), repeatable, mended.original_keys, changes)


def _parsed(listed: dict[str, Any]) -> types.Tool:
    """Only the fields that are used, so that a fault in another costs nothing."""
    used = {key: listed.get(key) for key in ("name", "title", "description", "annotations", "execution")}
    try:
        return types.Tool.model_validate(used | {"inputSchema": {}})
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"its `{'.'.join(map(str, first['loc']))}` is wrong: {first['msg']}") from None
