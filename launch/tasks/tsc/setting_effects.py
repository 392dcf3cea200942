"""The conditions under which each signal-control setting affects a run."""

import contextlib
import math
from collections.abc import Collection, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from launch.runs import run_files
from launch.tasks.tsc.controllers.names import BUILT_IN_NAMES, is_run_name, list_controller_names
from launch.tasks.tsc.controllers.stored_runs import read_rule_names
from tsc.config import (
    SYNTHETIC_SCENARIOS,
    compute_replay_seeds,
    default_config,
    is_online,
    resolve_protocol,
    resolve_timing,
)
from tsc.controllers.rule_binding import BUILT_IN_RULES, bind_mask_rules, build_rule_specs
from tsc.data.rule_spec import RuleSpec
from tsc.errors import SumoMissingError
from tsc.model_kinds import MODEL_KINDS, get_model_kind

_ROUND_COLLECTION_KEYS = ("replay.round_episodes", "replay.round_exploration")
_ROUND_KEYS = (*_ROUND_COLLECTION_KEYS, "replay.most_episodes")
_COLLECTION_KEYS = ("replay.controller", "replay.episodes", "replay.exploration", "replay.seed")
_SIMULATION_KEYS = ("demand_scale", "duration_s", "paper.", "faults.")
# Keys whose effect depends on the scenario's signal count or simulation step.
_SCENARIO_DEPENDENT_KEYS = {"nfqi.full_rate_signals", "nfqi.batch_size", "timing.decision_s"}
# Without episodes between rounds, these affect at most the learning curve and checkpoints.
_ONLINE_KEYS = (*_ROUND_KEYS, "nfqi.round_updates")
_CONGESTION_KEYS = ("cost.congestion_threshold", "cost.congestion_slope", "cost.max_congestion")
_PROGRAM_CONTROLLERS = ("fixed", "actuated", "tuned")  # SUMO selects their phases

type _Unread = Iterator[tuple[tuple[str, ...], str]]  # prefixes of keys, each with the reason


class SignalSettingEffects:
    """A `launch.task.SettingEffects` that loads a scenario only if one of `keys` depends on it."""

    def __init__(self, keys: Collection[str]) -> None:
        self._needs_scenario = not _SCENARIO_DEPENDENT_KEYS.isdisjoint(keys)
        # By (scenario, replay.path): the signal count and simulation step in milliseconds.
        self._dimensions: dict[tuple[str, str], tuple[int, int] | None] = {}

    def list_unread(self, config: ConfigDict) -> _Unread:
        """Yields prefixes of the keys that `config` never reads, each with the reason."""
        if config.policy.controller:
            yield from _list_unread_without_training(config)
        else:
            yield from _list_unread_by_model(config)
        yield from _list_unread_by_rules(config)
        yield from _list_unread_by_collection(config)
        if config.scenario != "paper":
            yield ("paper.",), "scenario is not paper"
        if config.scenario != SYNTHETIC_SCENARIOS:
            yield ("towns.",), f"scenario is not {SYNTHETIC_SCENARIOS}"
        else:
            reason = f"scenario is {SYNTHETIC_SCENARIOS}, whose signal count varies"
            yield ("nfqi.full_rate_signals",), reason
        yield from _list_unread_by_algorithm(config)
        if config.nfqi.discount == 0 and config.algorithm == "nfqi":
            yield ("nfqi.k", "nfqi.target_period", "nfqi.double_q"), "nfqi.discount is 0"
        if not config.validation.episodes:
            yield ("validation.seed",), "validation.episodes is 0"
        if not config.evaluation.episodes:
            yield ("evaluation.seed", "evaluation.demand_scales"), "evaluation.episodes is 0"
            if config.scenario == SYNTHETIC_SCENARIOS:  # its learning curve has no baselines
                yield ("evaluation.baselines",), "evaluation.episodes is 0"
        controllers = list_controller_names(config)
        if not (config.validation.episodes or config.evaluation.episodes):
            controllers = controllers[: len(controllers) - len(config.evaluation.baselines)]
            reason = "validation.episodes and evaluation.episodes are 0"
            yield ("evaluation.baselines", *(_SIMULATION_KEYS * bool(config.replay.path))), reason
        if "tuned" not in controllers:
            yield ("tuning.",), "the controller `tuned` is not used"

    def normalize_values(self, config: ConfigDict) -> dict[str, Any]:
        """Returns replacement values by key, which are equal where the effects are equal."""
        key = config.scenario, "" if config.policy.controller else config.replay.path
        if self._needs_scenario and key not in self._dimensions:
            self._dimensions[key] = _read_signal_count_and_step_ms(config)
        signal_count, step_ms = self._dimensions.get(key) or (None, 1)
        nfqi, timing = config.nfqi, asdict(resolve_timing(config, step_ms))
        values: dict[str, Any] = {f"timing.{name}": timing[name] for name in config.timing}
        if config.evaluation.episodes:  # the final table does not depend on the learning curve
            values |= dict.fromkeys(("validation.episodes", "validation.seed"))
        values["protocol"] = resolve_protocol(config)
        values["replay.most_episodes"] = len(compute_replay_seeds(config))
        values["replay.capacity"] = min(
            config.replay.capacity or math.inf, values["replay.most_episodes"]
        )
        values["nfqi.target_period"] = min(nfqi.target_period, nfqi.updates)
        if config.replay.path or len(compute_replay_seeds(config)) == config.replay.episodes:
            values |= dict.fromkeys(_ONLINE_KEYS)
        model_kind = get_model_kind(config.model.kind)
        values["cost.kind"] = config.cost.kind or model_kind.default_cost
        if config.policy.controller in ("", *BUILT_IN_NAMES):
            values["policy.rules"] = _list_rule_names(config)
        if config.policy.controller:  # `model.kind` can only select the default protocol
            values["model.kind"] = None
        if not model_kind.reads_channel_sizes:
            values["model.channels"] = len(config.model.channels)
        if signal_count:
            values["nfqi.full_rate_signals"] = max(nfqi.full_rate_signals, signal_count)
            if model_kind.is_shared:
                values["nfqi.batch_size"] = math.ceil(nfqi.batch_size / signal_count)
        return values


def _read_signal_count_and_step_ms(config: ConfigDict) -> tuple[int, int] | None:
    """Returns None for `towns`, or if SUMO is needed but missing."""
    if config.replay.path and not config.policy.controller:
        from tsc.data.dataset import open_dataset

        dataset = open_dataset(config.replay.path)
        return len(dataset.network.signals), dataset.provenance.step_ms
    if config.scenario != SYNTHETIC_SCENARIOS:
        from tsc.sumo.simulator import Simulator

        with contextlib.suppress(SumoMissingError), Simulator(config) as simulator:
            return len(simulator.network.signals), simulator.scenario.step_ms
    return None


def _list_unread_without_training(config: ConfigDict) -> _Unread:
    name = config.policy.controller
    model_keys = [f"model.{key}" for key in config.model]
    if config.scenario == "paper" and not config.protocol:
        model_keys.remove("model.kind")  # it selects the default protocol
    cost_keys = "cost.kind" if name == "pretrained" else "cost."
    yield (
        (
            "seed",
            "algorithm",
            "simulator",
            "jax.",
            "ppo.",
            "replay.",
            "nfqi.",
            "validation.",
            cost_keys,
            *model_keys,
        ),
        f"policy.controller is {name}, so nothing is trained",
    )
    if not config.cost.max_congestion:
        yield _CONGESTION_KEYS[:2], "cost.max_congestion is 0"
    if name in _PROGRAM_CONTROLLERS:
        yield ("policy.rules",), f"{name} does not score phases"


def _list_unread_by_model(config: ConfigDict) -> _Unread:
    model, kind = config.model, get_model_kind(config.model.kind)
    names = (name for name in model if name not in ("kind", "weights", "observation"))
    architecture_keys = tuple(f"model.{name}" for name in names)
    if model.weights and model.kind in MODEL_KINDS:
        yield architecture_keys, "model.weights sets the architecture"
    read_keys = (*kind.setting_keys, "model.passing_bonus_s")
    unread_keys = (key for key in (*architecture_keys, "model.observation") if key not in read_keys)
    yield tuple(unread_keys), f"model.kind is {model.kind}"
    if (cost_name := config.cost.kind or kind.default_cost) != "delay":
        delay_keys = ("model.passing_bonus_s", "cost.pedestrian_weight", *_CONGESTION_KEYS)
        yield delay_keys, f"the cost is {cost_name}"
    elif not config.cost.max_congestion:
        yield _CONGESTION_KEYS[:2], "cost.max_congestion is 0"
    elif not (model.passing_bonus_s or model.weights):
        yield _CONGESTION_KEYS, "model.passing_bonus_s is 0"


def _list_unread_by_rules(config: ConfigDict) -> _Unread:
    used_names = _list_rule_names(config)
    for name in BUILT_IN_RULES:
        if name not in used_names:
            yield (f"policy.{name}.",), f"the controller does not have the rule {name}"


def _list_rule_names(config: ConfigDict) -> list[str]:
    """Returns the rules of the controller under study. An unknown default stands for all."""
    name, default_names = config.policy.controller, None
    if not name:
        default_names = None if get_model_kind(config.model.kind).reads_zones else []
        if default_names is None and config.algorithm == "ppo":
            default_names = [rule.spec.name for rule in bind_mask_rules(default_config().policy)]
    elif name in BUILT_IN_NAMES:
        default_names = None if name == "pretrained" else []
    elif is_run_name(name) and (Path(name).expanduser() / run_files.CONFIG_FILE).is_file():
        default_names = read_rule_names(Path(name).expanduser())
    default_specs = [*map(RuleSpec, BUILT_IN_RULES if default_names is None else default_names)]
    return [spec.name for spec in build_rule_specs(config.policy, default_specs)]


def _list_unread_by_algorithm(config: ConfigDict) -> _Unread:
    if config.algorithm == "nfqi":
        yield ("ppo.",), "algorithm is nfqi"
    elif config.algorithm == "ppo":
        off_policy_keys = ("nfqi.k", "nfqi.target_period", "nfqi.double_q", "nfqi.cql_weight")
        yield (*off_policy_keys, "replay.round_exploration", "replay.capacity"), "algorithm is ppo"


def _list_unread_by_collection(config: ConfigDict) -> _Unread:
    replay = config.replay
    if replay.path:
        yield ("simulator", "jax."), "replay.path supplies every episode"
    elif config.simulator != "jax":
        yield ("jax.",), "simulator is sumo"
    if not is_online(config):
        yield (
            ("jax.sumo_rounds", "nfqi.checkpoint_rounds", "replay.capacity"),
            "the run is not online",
        )
    elif not replay.episodes:
        yield ("replay.controller", "replay.exploration"), "replay.episodes is 0"
        return
    if replay.path:
        yield (*_COLLECTION_KEYS, *_ROUND_KEYS), "replay.path supplies every episode"
    elif not replay.round_episodes:
        yield ("replay.round_exploration", "replay.most_episodes"), "replay.round_episodes is 0"
    elif config.nfqi.updates <= config.nfqi.round_updates:
        yield _ROUND_KEYS, "nfqi.updates is at most nfqi.round_updates, so there is one round"
    elif 0 < replay.most_episodes <= replay.episodes:
        yield _ROUND_COLLECTION_KEYS, "replay.episodes already reaches replay.most_episodes"
