"""Plugins: modules whose `@turnkeep.tool` functions are tools, and whose hooks are named for their event."""

from turnkeep.plugins.loader import Plugin, PluginError, load_plugin

__all__ = ["Plugin", "PluginError", "load_plugin"]
