"""Checks of a training config that start neither SUMO nor a JAX backend."""

from pathlib import Path
from typing import TYPE_CHECKING

from ml_collections import ConfigDict

from launch.errors import UsageError
from launch.tasks.tsc.controllers.names import (
    BUILT_IN_FACTORIES,
    check_controller_names,
    is_factory_name,
    is_run_name,
    list_controller_names,
)
from launch.tasks.tsc.controllers.stored_runs import require_trusted_code
from launch.tasks.tsc.formats import LEARNED_KEY, POLICY_KEY
from launch.tasks.tsc.inputs import is_scenario_file
from roadjax_common.lfs import reject_lfs_pointer
from tsc.config import (
    SYNTHETIC_SCENARIOS,
    compute_replay_seeds,
    get_seeds,
    resolve_protocol,
    resolve_timing,
)
from tsc.evaluation.comparison import require_held_out_seeds
from tsc.model_kinds import get_model_kind
from tsc.signals.timing import PROTOCOLS
from tsc.sumo.simulator import resolve_sumocfg_path

if TYPE_CHECKING:
    from tsc.data.dataset import Dataset


def check_config(config: ConfigDict) -> Dataset | None:
    """Checks the inputs, controllers and seeds, and returns any dataset at `replay.path`."""
    is_trained = not config.policy.controller
    dataset = _open_compatible_dataset(config) if is_trained and config.replay.path else None
    _check_controllers(config)
    if dataset is None and is_scenario_file(config.scenario):
        resolve_sumocfg_path(config.scenario)
    evaluation_seeds = get_seeds(config.evaluation)
    if not (is_trained or evaluation_seeds):
        raise UsageError(
            "evaluation.episodes is 0, but must be more than 0, because a run with "
            "policy.controller only evaluates"
        )
    validation_seeds = get_seeds(config.validation) if is_trained else ()
    if "tuned" in (config.policy.controller, *config.evaluation.baselines):
        seeds = [*validation_seeds, *evaluation_seeds]
        require_held_out_seeds(seeds, get_seeds(config.tuning), "tuning the fixed-time plan")
    if not is_trained:
        return None
    if config.model.weights:
        from tsc.models.weights import load_weights

        reject_lfs_pointer(Path(config.model.weights).expanduser())
        load_weights(config.model.weights)
    replay_seeds = dataset.provenance.seeds if dataset else compute_replay_seeds(config)
    for seeds in (validation_seeds, evaluation_seeds):
        require_held_out_seeds(seeds, replay_seeds, "the replay dataset")
    require_held_out_seeds(evaluation_seeds, validation_seeds, "validation")
    return dataset


def _check_controllers(config: ConfigDict) -> None:
    names, baselines = list_controller_names(config), config.evaluation.baselines
    check_controller_names(names[: len(names) - len(baselines)])  # it may also be a baseline
    check_controller_names(baselines)
    for name in filter(is_run_name, names):
        require_trusted_code(Path(name).expanduser())
    if (key := POLICY_KEY if config.policy.controller else LEARNED_KEY) in baselines:
        raise UsageError(f"{key!r} names this run's controller; write the baseline as ./{key}")
    if config.scenario == SYNTHETIC_SCENARIOS:  # each has a new network
        for name in names:
            if not is_factory_name(name):
                raise UsageError(
                    f"{name} cannot run on {SYNTHETIC_SCENARIOS}; give one of "
                    f"{', '.join(BUILT_IN_FACTORIES)}, or a plug-in"
                )


def _open_compatible_dataset(config: ConfigDict) -> Dataset:
    """Raises `UsageError` if the dataset lacks the model's features or has other timing."""
    from tsc.data.dataset import open_dataset

    dataset = open_dataset(config.replay.path)
    provenance = dataset.provenance
    reads_zones = get_model_kind(config.model.kind).reads_zones or config.cost.kind == "delay"
    if reads_zones and provenance.protocol == "paper":
        raise UsageError(f"{dataset.path} has no detection zones; collect with --protocol=safe")
    timings = (
        provenance.timing,
        resolve_timing(config, provenance.step_ms),
        PROTOCOLS[provenance.protocol],
    )
    stored, requested, defaults = (
        {name: getattr(timing, name) for name in config.timing} for timing in timings
    )
    if (provenance.protocol, stored) != (resolve_protocol(config), requested):
        flags = "".join(
            f" --config.timing.{name}={value:g}"
            for name, value in stored.items()
            if value != defaults[name]
        )
        raise UsageError(
            f"{dataset.path} was collected with other timing; pass "
            f"--config.protocol={provenance.protocol}{flags}"
        )
    return dataset
