"""Atomic writes: a reader sees the previous contents or the new ones, even after a kill."""

import contextlib
import shutil
from collections.abc import Generator
from pathlib import Path

TEMPORARY_PREFIX = ".roadjax-"


@contextlib.contextmanager
def publish_atomically(path: Path) -> Generator[Path]:
    """Yields a temporary path beside `path`, and renames it to `path` if the block succeeds.

    The block creates a file or a directory at the temporary path, which has the suffix of `path`.
    That path is deterministic, so the next call removes what a killed process left there.
    Concurrent writers of one `path` need a lock.
    """
    temporary_path = path.with_name(TEMPORARY_PREFIX + path.name)
    _remove_path(temporary_path)
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        _remove_path(temporary_path)


def write_atomically(path: Path, contents: str | bytes) -> None:
    """Replaces the file at `path` with `contents`. Text is encoded as UTF-8."""
    with publish_atomically(path) as temporary_path:
        temporary_path.write_bytes(contents.encode() if isinstance(contents, str) else contents)


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
