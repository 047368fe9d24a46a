"""Calls a tool as the runtime would."""

from pathlib import Path

from turnkeep.actors.contracts.tool import ToolContext


def context_in(workspace=Path("unused"), emit=lambda text: None):
    return ToolContext("call-1", "support:42", "ada", lambda: workspace, emit)
