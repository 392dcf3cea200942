"""Loads the plug-ins that settings name as `FILE.py:NAME` or `module:NAME`."""

from launch.plugins.loading import list_references, load_plugin, load_plugins
from launch.plugins.storage import allow_stored_code, load_stored_plugins

__all__ = [
    "allow_stored_code",
    "list_references",
    "load_plugin",
    "load_plugins",
    "load_stored_plugins",
]
