"""Errors that the CLI reports as one line, without a traceback."""

import re
import traceback
from pathlib import Path

from roadjax_common.errors import ExecutionError, UserError


class UsageError(UserError):
    """A flag, config or directory is invalid. The message names the cause and the fix."""


class SweepError(ExecutionError):
    """Some runs of a sweep failed."""


USER_ERRORS = (UserError, OSError)  # exit status 2
REPORTED_ERRORS = (*USER_ERRORS, ExecutionError)  # the others have exit status 1
_DISK_FULL_PATTERN = re.compile(
    r"No space left on device|Disk quota exceeded|Not enough disk space"
)
_PATH_PATTERN = re.compile(r"""(?<=[\s'"])/[^\s'":;]+""")


def translate_disk_full_error(error: Exception) -> Exception:
    """Returns a `UsageError` if a full disk is in the cause chain of `error`, or else `error`.

    Each library raises a different exception type for a full disk, so this matches the message.
    """
    cause: BaseException | None = error
    while cause and not isinstance(error, UsageError):
        if _DISK_FULL_PATTERN.search(text := "".join(traceback.format_exception_only(cause))):
            paths = _PATH_PATTERN.findall(text)
            location = f" at {Path(paths[-1]).parent}" if paths else ""
            return UsageError(
                f"the disk is full{location}; free some space, and run the command again"
            )
        cause = cause.__cause__ or cause.__context__
    return error


def require_new_file(path: Path, suffixes: tuple[str, ...]) -> None:
    """Raises `UsageError` if `path` exists or has none of the lowercase `suffixes`."""
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"{path} must end in {' or '.join(suffixes)}")
    if path.exists():
        raise UsageError(f"{path} exists; remove it, or choose another name")


def require_empty_directory(path: Path) -> None:
    """Raises `UsageError` unless `path` is absent or an empty directory."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"{path} is not empty; choose a new or empty --out")
