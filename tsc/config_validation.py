"""The valid range of each signal-control setting, and the settings that exclude each other."""

import math
from collections.abc import Collection, Iterator
from itertools import chain

from ml_collections import ConfigDict

from roadjax_common.plugins import describe_unknown_name, is_reference
from roadjax_common.settings import flatten_settings
from tsc.config import (
    MAX_SEED,
    SYNTHETIC_SCENARIOS,
    compute_replay_seeds,
    default_config,
    is_online,
    resolve_protocol,
)
from tsc.errors import InputError
from tsc.model_kinds import ALGORITHMS, COSTS, MODEL_KINDS, OBSERVATIONS, get_model_kind
from tsc.signals.timing import PROTOCOLS

_DEFAULTS = flatten_settings(default_config())
_CHOICES = {
    "task": ("tsc",),
    "simulator": ("sumo", "jax"),
    "sumo.backend": ("libsumo", "traci"),
    "model.neighbours": ("downstream", "upstream", "both"),
}
# The built-in values of the settings that can also name a plug-in.
_BUILT_INS = {
    "algorithm": ALGORITHMS,
    "model.kind": MODEL_KINDS,
    "model.observation": OBSERVATIONS,
    "cost.kind": COSTS,
}
# Prefixes of the keys that must keep their defaults when `scenario` is `towns`.
_GENERATED_KEY_PREFIXES = (
    *("demand_scale", "duration_s", "protocol", "faults.", "timing.", "replay.path"),
    *("sumo.backend", "sumo.binary", "evaluation.demand_scales"),
    *("simulator", "replay.capacity"),
)
_FRACTION_KEYS = (
    *("replay.exploration", "replay.round_exploration", "towns.resco_share", "towns.faulty_share"),
    *("faults.dead", "faults.missing", "faults.noisy", "ppo.gae_lambda"),
    *("policy.gridlock.slow_speed_fraction", "policy.spillback.lane_change_fraction"),
)
_NON_NEGATIVE_KEYS = {  # every other number must be positive
    *("seed", "duration_s", "sumo.workers", "nfqi.discount", "model.messages"),
    *("timing.decision_s", "timing.min_green_s", "timing.max_red_s", "timing.yellow_s"),
    *("replay.round_episodes", "nfqi.weight_decay", "nfqi.full_rate_signals"),
    *("model.passing_bonus_s", "timing.extension_s", "replay.most_episodes"),
    *("replay.seed", "validation.episodes", "validation.seed"),
    *("evaluation.episodes", "evaluation.seed", "tuning.seed"),
    *("policy.crossing.yielding_speed_mps", "policy.stall.green_time_s"),
    *("policy.aging.threshold_s", "policy.aging.max_increase", "policy.hysteresis.threshold"),
    *("nfqi.cql_weight", "cost.pedestrian_weight", "cost.congestion_threshold"),
    *("cost.congestion_slope", "cost.max_congestion", "ppo.entropy_weight"),
    *("replay.episodes", "replay.capacity", "jax.departure_jitter_s", "jax.sumo_rounds"),
    *("jax.demand_spread", "jax.driver_spread"),
    *_FRACTION_KEYS,
}

type _Constraint = tuple[str, bool, str]  # a key, whether it is satisfied, and the requirement


def validate_config(config: ConfigDict) -> None:
    """Raises `InputError` for the first invalid setting. A plug-in can have any name."""
    # The generators are lazy, so each constraint can assume that the earlier ones are satisfied.
    constraints = chain(
        _generate_type_constraints(config),
        _generate_online_constraints(config),
        _generate_range_constraints(config),
        _generate_compatibility_constraints(config),
    )
    for key, is_satisfied, requirement in constraints:
        if not is_satisfied:
            raise InputError(f"{key} is {config[key]!r}, but must be {requirement}")


def validate_names(config: ConfigDict, plugin_names: Collection[str] = ()) -> None:
    """Raises `InputError` for a name that is not built in, in `plugin_names`, or a reference."""
    for key, built_ins in _BUILT_INS.items():
        valid_names = (*built_ins, *plugin_names, _DEFAULTS[key])
        if (name := config[key]) not in valid_names and not is_reference(name):
            raise InputError(describe_unknown_name(key, name, built_ins))


def _generate_type_constraints(config: ConfigDict) -> Iterator[_Constraint]:
    for key, value in flatten_settings(config).items():
        if type(_DEFAULTS.get(key)) in (int, float):
            yield key, isinstance(value, int | float) and not isinstance(value, bool), "a number"
            allows_zero = key in _NON_NEGATIVE_KEYS
            is_in_range = math.isfinite(value) and (value > 0 or (allows_zero and value == 0))
            yield key, is_in_range, "0 or more" if allows_zero else "more than 0"
    for key, choices in _CHOICES.items():
        yield key, config[key] in tuple(choices), f"one of {', '.join(choices)}"
    for key in ("model.channels", "model.hidden"):
        sizes = config[key]
        are_valid = all(type(size) is int and size > 0 for size in sizes)
        yield key, are_valid and len(sizes) > 0, "one or more positive integers"
    scales = config.evaluation.demand_scales
    are_positive = all(type(scale) in (int, float) and 0 < scale < math.inf for scale in scales)
    yield "evaluation.demand_scales", are_positive, "numbers above 0"


def _generate_range_constraints(config: ConfigDict) -> Iterator[_Constraint]:
    has_episodes = config.replay.episodes or config.replay.round_episodes
    yield "replay.episodes", has_episodes, "more than 0 unless replay.round_episodes is"
    for key in ("jax.demand_spread", "jax.driver_spread"):
        yield key, config[key] < 1, "less than 1"
    yield "seed", config.seed <= MAX_SEED, f"at most {MAX_SEED}"
    for name in ("replay", "validation", "tuning", "evaluation"):
        max_first_seed = MAX_SEED + 1 - config[name].episodes
        yield f"{name}.seed", config[name].seed <= max_first_seed, f"at most {max_first_seed}"
    is_in_range = compute_replay_seeds(config)[-1] <= MAX_SEED
    yield (
        "replay.seed",
        is_in_range,
        f"lower, so that the last round's seeds are at most {MAX_SEED}",
    )
    for key in _FRACTION_KEYS:
        yield key, config[key] <= 1, "at most 1"
    faults = config.faults
    yield "faults.noisy", faults.missing + faults.noisy <= 1, "at most 1 - faults.missing"
    yield "nfqi.discount", config.nfqi.discount < 1, "less than 1"
    yield "paper.phase_s", config.paper.phase_s > config.paper.yellow_s, "above paper.yellow_s"


def _generate_online_constraints(config: ConfigDict) -> Iterator[_Constraint]:
    replay, nfqi = config.replay, config.nfqi
    if config.scenario == SYNTHETIC_SCENARIOS:
        yield "replay.episodes", replay.episodes > 0, "more than 0 in pretraining"
    if not is_online(config):
        return
    yield "nfqi.updates", nfqi.updates % nfqi.round_updates == 0, "a multiple of nfqi.round_updates"
    fits_round = not replay.capacity or replay.capacity >= replay.round_episodes
    yield "replay.capacity", fits_round, "0, or at least replay.round_episodes"
    added_count = replay.most_episodes - replay.episodes
    has_complete_rounds = added_count > 0 and added_count % replay.round_episodes == 0
    yield (
        "replay.most_episodes",
        has_complete_rounds or not replay.most_episodes,
        "0, or replay.episodes plus a positive multiple of replay.round_episodes",
    )
    round_count = nfqi.updates // nfqi.round_updates
    yield (
        "jax.sumo_rounds",
        config.jax.sumo_rounds < round_count,
        f"less than the {round_count} rounds",
    )


def _generate_compatibility_constraints(config: ConfigDict) -> Iterator[_Constraint]:
    kind = get_model_kind(config.model.kind)
    accepts_weights = kind.is_shared or not config.model.weights
    yield "model.kind", accepts_weights, "shared to start from model.weights"
    yield "protocol", config.protocol in ("", *PROTOCOLS), f"one of {', '.join(PROTOCOLS)}"
    has_inputs = not kind.reads_zones or config.protocol != "paper"
    yield "protocol", has_inputs, "safe or resco for a shared network, which reads detection zones"
    has_observation = kind.reads_zones or config.model.observation == _DEFAULTS["model.observation"]
    yield "model.kind", has_observation, "shared or a plug-in to use another model.observation"
    has_time_loss = config.cost.kind != "delay" or resolve_protocol(config) != "paper"
    yield "protocol", has_time_loss, "safe or resco for the delay cost, which reads detection zones"
    if config.scenario == SYNTHETIC_SCENARIOS:
        accepts_any_network = kind.is_shared or bool(config.policy.controller)
        yield "model.kind", accepts_any_network, f"shared when scenario is {SYNTHETIC_SCENARIOS}"
        for key, default in _DEFAULTS.items():
            if key.startswith(_GENERATED_KEY_PREFIXES):
                yield (
                    key,
                    config[key] == default,
                    f"{default!r}, since each synthetic scenario sets it",
                )
    accepts_yellow = config.protocol == "resco" or not config.timing.yellow_s
    yield "timing.yellow_s", accepts_yellow, "0 unless the protocol is resco"
    accepts_binary = config.sumo.backend == "traci" or config.sumo.binary == "sumo"
    yield "sumo.backend", accepts_binary, "traci to run another sumo.binary"
