"""Argument parsing and dispatch for the `roadjax` command."""
