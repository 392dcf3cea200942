"""Converts an exception in a user's plug-in or config file to one line with its location."""

import os
import re
import traceback

from launch.errors import UsageError, translate_disk_full_error
from launch.plugins.importer import list_imported_paths
from roadjax_common.errors import UserError

TRACEBACK_VARIABLE = "ROADJAX_TRACEBACK"  # if it is set, the full traceback is printed too
_FRAME_PATTERN = re.compile(r'^[ |]+File "(.+)", line (\d+)', re.MULTILINE)
_PACKAGE_PATTERN = re.compile(r"roadjax_plugin_[0-9a-f]{16}\.?")
_MAX_REASON_LENGTH = 600


class PluginError(UsageError):
    """A plug-in or config file is faulty. The message starts with its file and line."""


def translate_error(error: Exception) -> Exception:
    """Returns a `UsageError` for a full disk or an exception in a user's file, or else `error`."""
    if (translated := translate_disk_full_error(error)) is not error:
        return translated
    if isinstance(error, PluginError) or not (location := _find_location(error)):
        return error
    return create_plugin_error(location, error)


def create_plugin_error(prefix: str, cause: Exception) -> PluginError:
    """Returns an error whose message is `prefix`, and then `cause` as one line."""
    if os.environ.get(TRACEBACK_VARIABLE):
        traceback.print_exception(cause)
    return PluginError(f"{prefix}: {describe_exception(cause)}")


def describe_exception(error: Exception) -> str:
    """Returns the type and message of `error` as one line."""
    message = error.msg if isinstance(error, SyntaxError) else str(error)
    reason = _PACKAGE_PATTERN.sub("", " ".join(str(message).split()))
    if isinstance(error, UserError):
        return reason
    if len(reason) > _MAX_REASON_LENGTH:
        reason = f"{reason[:_MAX_REASON_LENGTH]}..."
    return f"{type(error).__name__}: {reason}".removesuffix(": ")


def _find_location(error: BaseException | None) -> str | None:
    """Returns `PATH:LINE` of the innermost frame that is in a user's file."""
    paths = list_imported_paths()
    while error:
        frames = [
            (frame.f_code.co_filename, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        if isinstance(error, SyntaxError):
            frames.append((error.filename or "", error.lineno or 1))
        elif type(error).__name__.endswith("RemoteTraceback"):  # a worker's traceback, as text
            frames += _FRAME_PATTERN.findall(str(error))
        if locations := [f"{path}:{line}" for path, line in frames if path in paths]:
            return locations[-1]
        error = error.__cause__
    return None
