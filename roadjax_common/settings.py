"""Conversion of nested settings to dotted keys."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict


def flatten_settings(settings: Mapping | ConfigDict, prefix: str = "") -> dict[str, Any]:
    """Returns the leaves of `settings` by dotted key, each key preceded by `prefix`."""
    values: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping | ConfigDict):
            values |= flatten_settings(value, f"{prefix}{key}.")
        else:
            values[prefix + key] = value
    return values
