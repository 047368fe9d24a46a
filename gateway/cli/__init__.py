"""The `turnkeep` command."""

from turnkeep.cli.program import main

__all__ = ["main"]
