"""File names as SUMO interprets them."""

import contextlib
import os
import re
from collections.abc import Generator
from pathlib import Path

NULL_OUTPUT = "NUL"
# Output names that denote a stream, the null device or a socket (host:port), and not a file.
_NON_FILE_OUTPUT = re.compile(r"(/dev/)?(stdout|stderr)|-|nul|NUL|/dev/null|[^/\\]{2,}:\s*\d+")
# SUMO defines LOCALTIME, UTC and PID itself, when it starts.
_VARIABLE = re.compile(r"\$\{(?!(?:LOCALTIME|UTC|PID)\})(.+?)\}")
# SUMO expands TIME, ${...} and % escapes, splits lists at commas and reads a colon as a socket.
_SPECIAL_SYNTAX = re.compile(r"TIME|[^\w./-]", re.ASCII)


def expand_variables(value: str) -> str:
    """Substitutes environment variables and `~`. An undefined variable is empty, as in SUMO."""
    value = re.sub(r"(?:^|(?<=,))~(?=/)", "${HOME}", value)
    return _VARIABLE.sub(lambda match: os.environ.get(match[1], ""), value)


def resolve_output(name: str, directory: Path) -> str:
    """Returns the absolute path of an output file, or NULL_OUTPUT for a stream or a socket."""
    name = expand_variables(name).strip()
    if not name or _NON_FILE_OUTPUT.fullmatch(name):
        return NULL_OUTPUT
    return os.path.normpath(directory / name.replace("\\", "/"))


@contextlib.contextmanager
def open_literal_path(directory: Path) -> Generator[Path]:
    """Yields a path of `directory` that SUMO reads literally, valid in child processes too.

    SUMO has no escape for its special syntax, so a parent directory whose path contains any is
    addressed through a file descriptor of this process.
    """
    if not _SPECIAL_SYNTAX.search(str(directory.parent)):
        yield directory
        return
    descriptor = os.open(directory.parent, os.O_PATH)
    try:
        yield Path("/proc/self").resolve() / "fd" / str(descriptor) / directory.name
    finally:
        os.close(descriptor)
