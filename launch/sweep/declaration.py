"""The public interface for declaring a sweep in a config file's `get_sweep`."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from launch.errors import UsageError

MAX_RUN_COUNT = 100_000
Overrides = Mapping[str, Any]  # values of settings, by dotted key


@dataclass(frozen=True)
class Sweep:
    """Trains every variant with every seed. A variant overrides settings of the file's config.

    Attributes:
        variants: The overrides of each variant. The keys of a mapping are the variants' names.
        seeds: Distinct non-negative training seeds.
        baseline: The variant, or one of `evaluation.baselines`, that the report pairs the others
            with. By default, the first variant.
        metric: The metric that selects the best variant. By default, `delay_s` or `map50_95`.
        timed: For detection, named variants whose size and latency are measured after the runs,
            with random weights.
    """

    variants: Sequence[Overrides] | Mapping[str, Overrides] = ({},)
    seeds: Iterable[int] = (0,)
    baseline: str = ""
    metric: str = ""
    timed: Mapping[str, Overrides] = field(default_factory=dict)


def grid(axes: Mapping[str, Iterable]) -> list[Overrides]:
    """Returns one variant for each element of the Cartesian product of `axes`.

    Args:
        axes: The values of each setting, by dotted key.
    """
    value_lists = [_list_axis_values(key, values) for key, values in axes.items()]
    check_run_count(math.prod(map(len, value_lists)))
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*value_lists)]


def sample(axes: Mapping[str, Any], count: int, seed: int = 0) -> list[Overrides]:
    """Returns `count` random variants.

    The result for a larger `count` starts with the same variants, so a search can be extended.

    Args:
        axes: For each dotted key, a list of values or a frozen `scipy.stats` distribution.
        count: Number of variants.
        seed: Seed of the random number generator.
    """
    import numpy as np

    check_run_count(count)
    rng = np.random.default_rng(seed)
    distributions = {
        key: axis if hasattr(axis, "rvs") else _list_axis_values(key, axis)
        for key, axis in axes.items()
    }

    def sample_value(distribution: Any) -> Any:
        if isinstance(distribution, list):
            return distribution[rng.integers(len(distribution))]
        value = distribution.rvs(random_state=rng)
        # Four significant digits keep the variant's name short and equal on every machine.
        return float(f"{value:.4g}") if isinstance(value, float) else value

    return [
        {key: sample_value(distribution) for key, distribution in distributions.items()}
        for _ in range(count)
    ]


def check_run_count(run_count: int) -> None:
    """Raises `UsageError` if `run_count` exceeds `MAX_RUN_COUNT`."""
    if run_count > MAX_RUN_COUNT:
        raise UsageError(f"the sweep has over {MAX_RUN_COUNT:,} runs; split it")


def _list_axis_values(key: str, values: Any) -> list:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"{key} needs a list of values, not {values!r}")
    if not (value_list := list(itertools.islice(values, MAX_RUN_COUNT + 1))):
        raise ValueError(f"{key} has no values")
    if len(value_list) > MAX_RUN_COUNT:
        raise ValueError(f"{key} has over {MAX_RUN_COUNT:,} values")
    return value_list
