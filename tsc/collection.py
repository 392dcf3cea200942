"""Collects a replay dataset by running a behavior policy on a scenario."""

import annotationlib
import inspect
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import SupportsInt

from roadjax_common.cache import ensure_cached
from tsc.cache_keys import compute_controller_digest, compute_digest, compute_recording_digest
from tsc.controllers.interface import Controller
from tsc.controllers.rule_binding import BUILT_IN_RULES, bind_rules, get_default_rule_specs
from tsc.controllers.rules.interface import BoundRule
from tsc.data.dataset import (
    METADATA_FILE,
    Dataset,
    is_available_directory,
    open_dataset,
    write_dataset,
)
from tsc.data.provenance import Provenance
from tsc.data.rule_spec import RuleSpec
from tsc.errors import InputError
from tsc.sumo.loading.scenario import Scenario
from tsc.sumo.simulator import Simulator

_OPTION_TYPES = (int, float, str, tuple, type(None))


def collect(
    simulator: Simulator,
    controller: Controller,
    seeds: Iterable[SupportsInt],
    path: str | Path,
    exploration: float = 0.0,
) -> Dataset:
    """Returns a dataset with one episode per seed.

    Args:
        simulator: Runs the episodes.
        controller: The behavior policy.
        seeds: SUMO's integer seed for each episode.
        path: A new or empty output directory. If it holds a dataset with the same provenance, that
            dataset is returned and nothing is simulated.
        exploration: Probability that a signal's decision is replaced by a random phase.
    """
    provenance = _build_simulator_provenance(simulator, controller, seeds, exploration)
    path = Path(path).expanduser().resolve()
    if not is_available_directory(path):
        if not (path / METADATA_FILE).is_file():
            raise InputError(f"{path} holds other files; choose a new or empty directory")
        if (dataset := open_dataset(path)).provenance == provenance:
            return dataset
        raise InputError(
            f"{path} holds a dataset from other settings, other code or a user-defined policy; "
            "choose another directory"
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"cannot write to {path}; choose another directory")
    episodes = simulator.record_episodes(controller, provenance.seeds, exploration)
    return write_dataset(path, episodes, provenance, simulator.network, simulator.scratch_directory)


def collect_cached(
    simulator: Simulator,
    controller: Controller,
    seeds: Sequence[int],
    cache_directory: Path,
    exploration: float = 0.0,
) -> Dataset:
    """As `collect`, into a subdirectory of `cache_directory` that is keyed by the provenance."""
    key = compute_digest(_build_simulator_provenance(simulator, controller, seeds, exploration))
    path = ensure_cached(
        cache_directory / "replay" / key,
        lambda temporary_path: collect(simulator, controller, seeds, temporary_path, exploration),
    )
    return open_dataset(path)


def build_provenance(
    scenario: Scenario,
    protocol: str,
    demand_scale: float,
    controller: Controller,
    seeds: Iterable[SupportsInt],
    exploration: float,
    mask_rules: Sequence[BoundRule],
) -> Provenance:
    """Returns the provenance of the episodes that the current code collects for these arguments."""
    return Provenance(
        scenario_digest=scenario.files_digest,
        demand_scale=demand_scale,
        duration_s=(scenario.end_ms - scenario.begin_ms) / 1000,
        step_ms=scenario.step_ms,
        faults=scenario.faults,
        controller=controller.name,
        controller_digest=compute_controller_digest(controller),
        exploration=exploration,
        protocol=protocol,
        timing=controller.timing,
        seeds=tuple(map(int, seeds)),
        sumo_version=scenario.sumo_version,
        code_digest=compute_recording_digest(mask_rules),
        mask_rules=_list_mask_specs(mask_rules),
    )


def require_matching_masks(dataset: Dataset, rules: Sequence[BoundRule]) -> None:
    """Raises InputError unless `dataset` has the action mask that a controller with `rules` sees.

    Training targets minimize over that mask, and a mask cannot be recomputed from a dataset.
    """
    stored_specs, expected_specs = dataset.provenance.mask_rules, _list_mask_specs(rules)
    if stored_specs is None:
        stored_specs = _list_mask_specs(bind_rules(get_default_rule_specs()))
    if stored_specs != expected_specs:
        stored, expected = (
            ", ".join(_describe_spec(spec, other_specs) for spec in specs) or "none"
            for specs, other_specs in permutations((stored_specs, expected_specs))
        )
        raise InputError(
            f"{dataset.path} was collected with other mask rules ({stored}) than the controller "
            f"has ({expected}); match them in policy.rules and options, or collect again with "
            "this config"
        )


def _list_mask_specs(rules: Sequence[BoundRule]) -> tuple[RuleSpec, ...]:
    """Sorts by name, because the order of mask rules has no effect."""
    specs = (_build_recorded_spec(rule) for rule in rules if rule.stage == "mask")
    return tuple(sorted(specs, key=lambda spec: spec.name))


def _build_recorded_spec(rule: BoundRule) -> RuleSpec:
    """Adds the options of a plug-in rule, and the `source_digest` that its loader may set."""
    if rule.spec.name in BUILT_IN_RULES:
        return rule.spec
    function = rule.function
    signature = inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    options = {name: parameter.default for name, parameter in signature.parameters.items()}
    options |= getattr(function, "keywords", {})
    # The `repr` of any other type may contain a memory address.
    settings: dict[str, float | str] = {
        name: repr(value) for name, value in options.items() if isinstance(value, _OPTION_TYPES)
    }
    if source_digest := getattr(function, "source_digest", ""):
        settings["source.sha256"] = source_digest[:12]
    return RuleSpec(rule.spec.name, settings | rule.spec.settings)


def _describe_spec(spec: RuleSpec, other_specs: Sequence[RuleSpec]) -> str:
    """Returns the rule's name, and the settings that differ from those in `other_specs`."""
    other = next((other for other in other_specs if other.name == spec.name), spec)
    changes = (f"{k}={v}" for k, v in spec.settings.items() if other.settings.get(k) != v)
    return " ".join((spec.name, *changes))


def _build_simulator_provenance(
    simulator: Simulator, controller: Controller, seeds: Iterable[SupportsInt], exploration: float
) -> Provenance:
    conditions = simulator.scenario, simulator.protocol, simulator.demand_scale
    provenance = build_provenance(*conditions, controller, seeds, exploration, simulator.mask_rules)
    return replace(provenance, jax=simulator.jax_simulation)
