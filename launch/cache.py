"""The cache directory, which holds datasets, baseline results and compiled programs."""

import os
from pathlib import Path

import platformdirs

from launch.errors import UsageError


def get_cache_directory() -> Path:
    """Returns `$ROADJAX_CACHE` or the user's cache directory, which may not exist yet."""
    directory = Path(os.environ.get("ROADJAX_CACHE") or platformdirs.user_cache_path("roadjax"))
    directory = directory.expanduser().absolute()
    existing_ancestor = next(path for path in (directory, *directory.parents) if path.exists())
    if not os.access(existing_ancestor, os.W_OK):
        raise UsageError(
            f"cannot write to the cache {directory}; set ROADJAX_CACHE to another directory"
        )
    return directory
