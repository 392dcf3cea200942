"""Evaluates several controllers on the same seeds, for paired comparisons."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from roadjax_common import statistics
from roadjax_common.cache import load_or_compute_json
from tsc.cache_keys import (
    compute_code_digest,
    compute_controller_digest,
    compute_digest,
    is_rule_based,
)
from tsc.controllers.interface import Controller
from tsc.data import episode_metrics
from tsc.errors import InputError
from tsc.evaluation import metrics
from tsc.sumo.simulator import Simulator

_VEHICLE_COUNT_METRICS = ("throughput", "unfinished", "never_inserted")  # sum to the demand


def compare(
    simulator: Simulator,
    controllers: Sequence[Controller],
    seeds: Sequence[int],
    output_directory: str | Path | None = None,
    cache: Path | None = None,
) -> dict[str, dict]:
    """Returns each controller's metrics by its name, with `delay_over_first_s` paired by seed.

    Args:
        simulator: Runs the episodes.
        controllers: Controllers with distinct names. The first is the reference.
        seeds: One seed per episode. None may have been used to train or tune a controller.
        output_directory: If given, SUMO's output files are saved in
            `output_directory/<last path component of the controller's name>/<seed>`.
        cache: A directory that caches the metrics of rule-based controllers. It is not used if
            `output_directory` is given.
    """
    output_directory = Path(output_directory).expanduser() if output_directory else None
    names = [controller.name for controller in controllers]
    if len(set(names)) < len(names):
        raise InputError(f"controller names must be unique, but are {', '.join(names)}")
    directories = [
        output_directory and output_directory / Path(name).resolve().name for name in names
    ]
    for controller, directory in zip(controllers, directories, strict=True):
        purpose = f"training or tuning {controller.name}"
        require_held_out_seeds(seeds, controller.training_seeds, purpose)
        simulator.require_compatible_network(controller)
        if directory and directories.count(directory) > 1:
            raise InputError(f"two controllers have the output directory {directory}; rename one")
    summaries = {}
    for controller, directory in zip(controllers, directories, strict=True):
        evaluate = partial(_evaluate_controller, simulator, controller, seeds, directory)
        if cache and not directory and is_rule_based(controller):
            path = cache / "baselines" / f"{_compute_cache_key(simulator, controller, seeds)}.json"
            summary = load_or_compute_json(path, evaluate, dict)
        else:
            summary = evaluate()
        programs = msgspec.to_builtins(controller.programs)
        summaries[controller.name] = summary | {"programs": programs}
    if not any(summaries[names[0]][metric]["mean"] for metric in _VEHICLE_COUNT_METRICS):
        raise InputError(
            f"no vehicle was due to depart in {simulator.scenario_name}; "
            "check its routes, begin and end"
        )
    return add_paired_differences(summaries)


def add_paired_differences(summaries: dict[str, dict]) -> dict[str, dict]:
    """Returns `summaries` with `delay_over_first_s`: each episode's delay minus the first entry's.

    Args:
        summaries: By controller name, the result of `summarize_episodes` for the same seeds.
    """
    delays_s = np.array([summary["delay_s"]["values"] for summary in summaries.values()])
    differences_s = delays_s - delays_s[0]
    return {
        name: summary | {"delay_over_first_s": metrics.summarize_values(row_s)}
        for (name, summary), row_s in zip(summaries.items(), differences_s, strict=True)
    }


def require_held_out_seeds(seeds: Iterable[int], used_seeds: Iterable[int], purpose: str) -> None:
    """Raises InputError if any of `seeds` is in `used_seeds`, whose use `purpose` describes."""
    if overlap := set(seeds).intersection(used_seeds):
        raise InputError(
            f"seed {min(overlap)} was used for {purpose}, so it is not held out; choose other seeds"
        )


def _evaluate_controller(
    simulator: Simulator,
    controller: Controller,
    seeds: Sequence[int],
    output_directory: Path | None,
) -> dict:
    episodes = simulator.measure_episodes(controller, seeds, output_directory)
    signal_names = [signal.name for signal in simulator.network.signals]
    return metrics.summarize_episodes(episodes, signal_names)


def _compute_cache_key(simulator: Simulator, controller: Controller, seeds: Sequence[int]) -> str:
    controller_key = compute_controller_digest(controller), controller.timing
    code_digest = compute_code_digest(metrics, statistics, episode_metrics)
    scenario_key = simulator.scenario.identity, simulator.jax_simulation
    return compute_digest((scenario_key, controller_key, code_digest, tuple(seeds)))
