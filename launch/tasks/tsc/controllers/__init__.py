"""Resolves a controller's name: a built-in, a plug-in or a run directory."""
