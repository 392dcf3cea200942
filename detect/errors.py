"""The error that detection raises for invalid user input."""

from collections.abc import Callable

from roadjax_common.errors import UserError


class InputError(UserError):
    """A setting, image, label or weights file is invalid. The message names the cause."""


def format_location(plugin: Callable) -> str:
    """Returns "PATH:LINE: " if `plugin` has a `location`, for an error that is not in its frame."""
    location = getattr(plugin, "location", None)
    return f"{location}: " if location else ""
