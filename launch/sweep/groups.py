"""Partitions a sweep's runs into groups, each of which trains as one vmapped program."""

import math
from collections.abc import Mapping, Sequence

from ml_collections import ConfigDict
from more_itertools import divide, map_reduce

from launch.runs.run_files import CHECKPOINT_DIRECTORY
from launch.task import Run, get_task
from roadjax_common.settings import flatten_settings

_MAX_DEFAULT_GROUP_SIZE = 16


def compute_program_key(config: ConfigDict) -> str:
    """Returns a value that is equal for configs that differ only in `Task.vmapped_keys`."""
    vmapped_keys, settings = get_task(config.task).vmapped_keys, flatten_settings(config)
    return repr([(key, value) for key, value in settings.items() if key not in vmapped_keys])


def group_runs(
    runs: Mapping[str, Run],
    stored_groups: Sequence[Sequence[str]],
    slot_count: int,
    max_group_size: int | None,
) -> list[list[str]]:
    """Returns the run names of each group.

    Rounding errors depend on a run's group, so a stored group is preserved, including runs that
    the sweep omits and may add again. It is partitioned again only if its runs need different
    programs, or if it exceeds `max_group_size` and has no checkpoint.

    Args:
        runs: The sweep's runs, by name.
        stored_groups: The groups in the sweep's record.
        slot_count: Number of jobs that can run concurrently.
        max_group_size: If None, new groups are small enough to occupy every slot, up to 16 runs.
    """

    def compute_group_key(name: str) -> str:
        config = runs[name].config
        return compute_program_key(config) if get_task(config.task).vmapped_keys else name

    def is_reusable(group: Sequence[str]) -> bool:
        names = [name for name in group if name in runs]
        has_checkpoint = any((runs[name].workdir / CHECKPOINT_DIRECTORY).exists() for name in names)
        is_too_large = max_group_size is not None and len(group) > max_group_size
        program_count = len(set(map(compute_group_key, names)))
        return program_count <= 1 and (has_checkpoint or not is_too_large)

    groups = [list(group) for group in stored_groups if is_reusable(group)]
    grouped_names = {name for group in groups for name in group}
    new_names = [name for name in runs if name not in grouped_names]
    size = max_group_size or min(_MAX_DEFAULT_GROUP_SIZE, math.ceil(len(new_names) / slot_count))
    for names in map_reduce(new_names, compute_group_key).values():
        groups += map(list, divide(math.ceil(len(names) / size), names))
    return groups
