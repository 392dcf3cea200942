"""Validates and names the variants and seeds that a `Sweep` declares."""

import hashlib
import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from launch.errors import UsageError
from launch.sweep.declaration import MAX_RUN_COUNT, check_run_count
from roadjax_common.settings import flatten_settings

_NAME_PATTERN = re.compile(r"\w[\w.,=+-]{0,99}", re.ASCII)


def parse_variants(declaration: Any) -> dict[str, dict[str, Any]]:
    """Returns each variant's overrides by dotted key, under the variant's name.

    Equal unnamed variants, which `launch.sample` can produce, get the same name and so count once.

    Args:
        declaration: `Sweep.variants` or `Sweep.timed`.
    """
    if not np.iterable(declaration):
        declaration = [declaration]
    if isinstance(declaration, Mapping):
        entries = declaration.items()
    else:
        entries = ((None, variant) for variant in declaration)
    variants = {}
    for name, variant in islice(entries, MAX_RUN_COUNT + 1):
        if not isinstance(variant, Mapping):
            raise UsageError(
                f"a variant is {variant!r}, but must be a dict of settings; "
                "for lists of values, use launch.grid"
            )
        overrides = {key: _convert_value(value) for key, value in flatten_settings(variant).items()}
        if reserved_keys := overrides.keys() & {"seed", "task"}:
            raise UsageError(f"a variant cannot set {min(reserved_keys)}; the sweep sets it")
        if name is not None and not _NAME_PATTERN.fullmatch(str(name)):
            raise UsageError(
                f"the variant name {name!r} must be a directory name; "
                "use up to 100 letters, digits and _.,=+-"
            )
        variants[_derive_name(overrides) if name is None else str(name)] = overrides
    return variants


def parse_seeds(declaration: Any, variant_count: int) -> list[int]:
    """Returns `Sweep.seeds` as a list, after checking the total number of runs."""
    if not variant_count:
        raise UsageError("the sweep has no variants; give at least one")
    values = islice(declaration, MAX_RUN_COUNT + 1) if np.iterable(declaration) else ()
    seeds = list(map(_convert_value, values))
    are_valid = all(type(seed) is int and seed >= 0 for seed in seeds)
    if not (seeds and are_valid and len(set(seeds)) == len(seeds)):
        raise UsageError(
            "the sweep's seeds must be distinct non-negative integers, such as range(5)"
        )
    check_run_count(len(seeds) * variant_count)
    return seeds


def _convert_value(value: Any) -> Any:
    """Converts NumPy values, lists and paths to the types that a config holds."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(map(_convert_value, value))
    return str(value) if isinstance(value, Path) else value


def _derive_name(overrides: Mapping[str, Any]) -> str:
    """Depends only on `overrides`, so that adding variants renames no run directory."""
    texts = {
        key: "+".join(map(str, value)) if isinstance(value, tuple) else str(value)
        for key, value in sorted(overrides.items())
    }
    name = ",".join(f"{key}={text}" for key, text in texts.items()) or "base"
    if _NAME_PATTERN.fullmatch(name):
        return name
    short_name = ",".join(f"{key}={text.rpartition('/')[2]}" for key, text in texts.items())
    prefix = re.sub(r"[^\w.,=+-]+", "_", short_name, flags=re.ASCII)[:80]
    return f"{prefix}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"
