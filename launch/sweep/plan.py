"""Builds and validates the config of every run of a sweep."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from launch import settings
from launch.config_loader import build_config, parse_overrides
from launch.errors import UsageError
from launch.plugins.context import open_cpu_process
from launch.plugins.registry import add_search_directory
from launch.progress import log_message
from launch.runs import provenance, run_files, sweep_directory
from launch.runs.config_history import find_earlier_values
from launch.runs.effective_settings import (
    describe_ineffective_variants,
    describe_unread_settings,
    list_file_settings,
    refuse_or_warn,
)
from launch.runs.state_reader import read_state_in_subprocess
from launch.runs.trackers.clients import require_installed_trackers
from launch.sweep.declaration import Sweep
from launch.sweep.plugin_checks import (
    ResolvedVariant,
    check_options,
    inspect_variants,
    prefix_variant_errors,
    remove_unread_options,
    trace_variants,
)
from launch.sweep.variants import parse_seeds, parse_variants
from launch.task import Run, StateReader, Task, get_task
from roadjax_common.settings import flatten_settings


@dataclass(frozen=True)
class SweepPlan:
    """A validated sweep, with the resolved config of every run."""

    task_name: str
    variants: dict[str, dict[str, Any]]  # the settings that each variant overrides
    seeds: list[int]
    baseline: str
    metric: str
    runs: dict[str, Run]  # by name; ordered by seed, so that a partial sweep covers every variant
    timed_configs: dict[str, ConfigDict]


def build_plan(
    source: str,
    overrides: Mapping[str, str],
    seed_count: int,
    workdir: Path,
    read_state: StateReader = read_state_in_subprocess,
    traces_built_ins: bool = False,
) -> SweepPlan:
    """Returns the validated runs of a sweep. Writes nothing.

    Args:
        source: Name of a built-in config, or path of a config file.
        overrides: The text of each `--config.KEY=VALUE` flag, by key.
        seed_count: If positive, seeds 0 to `seed_count - 1` replace the declared ones.
        workdir: The sweep's directory, which may hold runs already.
        read_state: Reads a checkpoint that a config names, without initializing a JAX backend.
        traces_built_ins: Whether to also trace the shapes of the variants that have no plug-in.

    Raises:
        UsageError: For the first invalid variant, setting or stored run.
    """
    file_config, sweep = _load_sweep(source, seed_count)
    base_values = flatten_settings(file_config)
    task_name = settings.select_task_name(base_values, source)
    task = get_task(task_name)
    stored_runs = (path.parent for path in workdir.glob(f"runs/*/*/{run_files.CONFIG_FILE}"))
    base_values |= find_earlier_values(source, overrides, stored_runs)
    base_values |= parse_overrides(task_name, overrides)
    variants, timed_variants = parse_variants(sweep.variants), parse_variants(sweep.timed)
    references = settings.list_nested_references([variants, timed_variants])
    add_search_directory(references, settings.find_config_file(source).parent)
    seeds = parse_seeds(range(seed_count) if seed_count else sweep.seeds, len(variants))
    for key in overrides:
        if key == "seed" or all(key in variant for variant in variants.values()):
            raise UsageError(f"--config.{key} has no effect, because every run sets it")
    if timed_variants and task.measure_structures is None:
        raise UsageError(f"a sweep of {task_name} cannot have `timed` structures; remove them")

    check_config = task.create_config_checker(read_state)

    def build_variant_config(name: str, variant: Mapping[str, Any]) -> ConfigDict:
        with prefix_variant_errors(name):
            check_config(config := build_config(task_name, {**base_values, **variant}))
            require_installed_trackers(config.trackers)
        return config

    configs = {
        name: build_variant_config(name, variant | {"seed": max(seeds)})
        for name, variant in variants.items()
    }
    timed_configs = {
        name: build_variant_config(name, variant) for name, variant in timed_variants.items()
    }
    baseline = _resolve_baseline(sweep.baseline, configs, task)
    if sweep.metric and sweep.metric not in task.metric_formats:
        raise UsageError(f"the sweep's metric must be one of {', '.join(task.metric_formats)}")

    trained = [ResolvedVariant(name, variants[name], config) for name, config in configs.items()]
    timed = [
        ResolvedVariant(name, timed_variants[name], config)
        for name, config in timed_configs.items()
    ]
    with open_cpu_process() as call_function:
        trained, timed = (inspect_variants(items, call_function) for items in (trained, timed))
        check_options(trained + timed)
        problems = _describe_ineffective_settings(trained, timed, overrides, read_state)
        remove_unread_options(trained + timed)
        runs = _create_runs(configs, seeds, workdir)
        refuse_or_warn(problems, is_stored=_has_stored_variants(workdir, variants))
        new_variants = [item for item in trained if not _has_progress(workdir, item.name, seeds)]
        # A timed structure is not trained, so it need not fit the initial weights.
        trace_variants(new_variants, traces_built_ins, call_function)
    overridden_keys = [*overrides, *chain(*variants.values())]
    file_keys = list_file_settings(source, task_name, base_values, overridden_keys)
    for problem in describe_unread_settings(configs.values(), file_keys):
        log_message(f"warning: {problem}")
    return SweepPlan(task_name, variants, seeds, baseline, sweep.metric, runs, timed_configs)


def _describe_ineffective_settings(
    trained: list[ResolvedVariant],
    timed: list[ResolvedVariant],
    override_keys: Iterable[str],
    read_state: StateReader,
) -> list[str]:
    problems = []
    for key in override_keys:
        inheriting_configs = [item.config for item in trained + timed if key not in item.overrides]
        problems += describe_unread_settings(inheriting_configs, [key])
    for variants in filter(None, (trained, timed)):
        configs = {item.name: item.config for item in variants}
        changes = {item.name: item.overrides for item in variants}
        usages = {item.name: item.option_usage for item in variants}
        problems += describe_ineffective_variants(configs, changes, read_state, usages)
    return problems


def _load_sweep(source: str, seed_count: int) -> tuple[ConfigDict, Sweep]:
    config, sweep = settings.load(source, also="get_sweep")
    if sweep is None:
        if not seed_count:
            raise UsageError(f"{source} has no get_sweep(); add one, or give --seeds=N")
        return config, Sweep()
    if not isinstance(sweep, Sweep):
        raise UsageError(f"get_sweep() in {source} must return a launch.Sweep")
    return config, sweep


def _create_runs(
    configs: Mapping[str, ConfigDict], seeds: Iterable[int], workdir: Path
) -> dict[str, Run]:
    runs = {}
    for seed in seeds:
        for variant_name, config in configs.items():
            run_name = sweep_directory.format_run_name(variant_name, seed)
            run = Run(copy.copy(config), sweep_directory.get_run_directory(workdir, run_name))
            run.config.seed = seed
            run_files.require_compatible_directory(run)
            runs[run_name] = run
    return runs


def _resolve_baseline(baseline: str, configs: Mapping[str, ConfigDict], task: Task) -> str:
    first_variant = next(iter(configs))
    controller_names = task.list_baseline_controllers(configs[first_variant])
    if baseline and baseline not in (*configs, *controller_names):
        raise UsageError(
            f"the sweep's baseline {baseline!r} is neither a variant nor a baseline controller; "
            f"name one, such as {first_variant}"
        )
    if conflicts := configs.keys() & set(controller_names):
        raise UsageError(
            f"the variant {min(conflicts)} has a baseline controller's name; rename it"
        )
    return baseline or first_variant


def _has_stored_variants(workdir: Path, variant_names: Iterable[str]) -> bool:
    """Returns whether the sweep in `workdir` already has all of `variant_names`."""
    record = sweep_directory.read_record(workdir)
    return record is not None and record.variants.keys() >= set(variant_names)


def _has_progress(workdir: Path, variant_name: str, seeds: Iterable[int]) -> bool:
    """Returns whether a run of the variant has a checkpoint or a result."""
    run_names = (sweep_directory.format_run_name(variant_name, seed) for seed in seeds)
    directories = (sweep_directory.get_run_directory(workdir, name) for name in run_names)
    return any(map(provenance.has_progress, directories))
