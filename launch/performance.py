"""Process-wide performance settings, which importing the libraries does not change."""

import contextlib
import ctypes
import os
import sys
from pathlib import Path

from launch.cache import get_cache_directory
from launch.errors import UsageError

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
_MAX_CACHE_BYTES = 2 * 10**9


def speed_up() -> None:
    """Applies the CLI's compilation cache and allocator settings. Call it before JAX computes."""
    enable_compilation_cache()
    reuse_freed_memory()


def enable_compilation_cache() -> None:
    """Enables JAX's persistent cache in this process and its children.

    It does nothing if `JAX_COMPILATION_CACHE_DIR` is set or the cache directory is not writable.
    """
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    import loky

    with contextlib.suppress(UsageError, OSError):
        # Entries are executable, so each user has a private directory. XLA partitions a program
        # by CPU count, which is not part of JAX's cache key.
        directory = get_cache_directory() / f"compiled-{os.getuid()}-{loky.cpu_count()}"
        directory.mkdir(0o700, parents=True, exist_ok=True)
        _remove_incomplete_entries(directory)
        options = {
            "jax_compilation_cache_dir": str(directory),
            "jax_compilation_cache_max_size": _MAX_CACHE_BYTES,
            "jax_persistent_cache_min_compile_time_secs": 0.1,
        }
        for name, value in options.items():
            os.environ[name.upper()] = str(value)
            if jax := sys.modules.get("jax"):  # JAX reads the environment only on import
                jax.config.update(name, value)


def _remove_incomplete_entries(directory: Path) -> None:
    """JAX writes `KEY-atime` after `KEY-cache`, and never overwrites a truncated `KEY-cache`."""
    names = {path.name for path in directory.iterdir()}
    for name in names:
        if name.endswith("-cache") and f"{name.removesuffix('-cache')}-atime" not in names:
            (directory / name).unlink(missing_ok=True)


def reuse_freed_memory() -> None:
    """Stops glibc from returning freed memory to the kernel. Call it before JAX starts threads.

    On a CPU, XLA allocates a step's temporary buffers at every call. The resulting page faults
    slow every training step of a detector.
    """
    libc = ctypes.CDLL(None)
    for option, value in ((_M_TRIM_THRESHOLD, -1), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1)):
        libc.mallopt(option, value)
