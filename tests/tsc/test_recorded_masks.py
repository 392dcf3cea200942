"""A dataset records the action mask of the config's mask rules, whatever the behavior policy."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

import tsc
from launch.plugins import load_plugin
from tests.helpers import build_config
from tests.tsc.sumo.in_process import open_in_process_simulator
from tsc.collection import build_provenance, require_matching_masks
from tsc.controllers.rule_binding import BUILT_IN_RULES, bind_rules, replace_rules
from tsc.controllers.rules.interface import declare_rule
from tsc.controllers.scoring import ScoringPolicy
from tsc.data.dataset import Dataset
from tsc.data.provenance import Provenance
from tsc.data.rule_spec import RuleSpec


@declare_rule("mask")
def mask_first_phase(observation, phase_costs):
    return phase_costs.exclude_phases(np.arange(phase_costs.costs.shape[1]) == 0)


def test_dataset_has_the_mask_that_the_controller_reads(tmp_path):
    settings = {"waiting_time_s": 2.0, "outflow_per_s": 0.3}
    overrides = {f"policy__stall__{key}": value for key, value in settings.items()}
    config = build_config(protocol="safe", duration_s=120.0, policy__rules=("stall",), **overrides)
    masks, plain_masks = [], []

    def record_mask(observation):
        masks.append(observation.get_features().allowed)
        return np.zeros(observation.allowed.shape)

    @declare_rule("mask")
    def record_plain_mask(observation, phase_costs):
        plain_masks.append(observation.allowed)
        return phase_costs

    with open_in_process_simulator(config) as simulator:
        controller = tsc.Controller("mine", simulator.timing, ScoringPolicy(record_mask))
        controller = replace_rules(controller, [RuleSpec("stall", settings), record_plain_mask])
        dataset = tsc.collect(simulator, controller, [0], tmp_path / "dataset")
    [episode] = dataset
    np.testing.assert_array_equal(episode.sensed.allowed[:-1], masks)
    assert np.sum(masks) < np.sum(plain_masks)
    expected_spec = RuleSpec("stall", settings | {"green_time_s": 5.0})
    assert tsc.open_dataset(dataset.path).provenance.mask_rules == (expected_spec,)


def build_dataset(simulator, rules):
    controller = tsc.fixed(simulator.network, simulator.timing)
    provenance = build_provenance(
        simulator.scenario, "safe", 1.0, controller, [0], 0.0, bind_rules(rules)
    )
    return Dataset(simulator.scratch_directory, provenance, simulator.network)


def test_provenance_depends_on_masks_but_not_on_their_order(simulator):
    def get_provenance(*rules):
        return build_dataset(simulator, rules).provenance

    assert get_provenance("stall", "gridlock") == get_provenance("gridlock", "stall")
    assert get_provenance("stall") != get_provenance()
    assert get_provenance("stall") != get_provenance(RuleSpec("stall", {"green_time_s": 6.0}))
    assert get_provenance(mask_first_phase) != get_provenance(mask_first_phase)


def test_dataset_stored_without_mask_rules_has_default_masks(simulator):
    dataset = build_dataset(simulator, [])
    dataset = replace(dataset, provenance=replace(dataset.provenance, mask_rules=None))
    require_matching_masks(dataset, bind_rules(BUILT_IN_RULES))
    with pytest.raises(tsc.InputError, match=r"\(crossing, gridlock, stall\) than .* \(none\)"):
        require_matching_masks(dataset, bind_rules(["aging"]))


def test_mask_mismatch_names_changed_setting(simulator):
    rules = bind_rules([RuleSpec("stall", {"green_time_s": 6.0})])
    with pytest.raises(tsc.InputError, match=r"stall green_time_s=5.0.* \(stall green_time_s=6.0"):
        require_matching_masks(build_dataset(simulator, ["stall"]), rules)


def test_plugin_mask_must_have_the_recorded_options_and_source(simulator, tmp_path):
    path = tmp_path / "my_rules.py"
    source = (
        "import tsc\n@tsc.declare_rule('mask')\ndef limit(o, costs, green_s=30.0): return costs"
    )
    path.write_text(source)

    def bind_plugin_rule(**options):
        return bind_rules(["limit"], {"limit": load_plugin(f"{path}:limit", options)})

    dataset = build_dataset(simulator, bind_plugin_rule())
    stored = msgspec.json.decode(msgspec.json.encode(dataset.provenance), type=Provenance)
    dataset = replace(dataset, provenance=stored)
    require_matching_masks(dataset, bind_plugin_rule(green_s=30, unrelated=1))
    with pytest.raises(tsc.InputError, match=r"limit green_s=30.0.* \(limit green_s=45.0"):
        require_matching_masks(dataset, bind_plugin_rule(green_s=45))
    path.write_text(source + ".exclude_phases(o.allowed)")
    with pytest.raises(tsc.InputError, match=r"\(limit source.sha256=\w{12}\) than"):
        require_matching_masks(dataset, bind_plugin_rule())
