from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import tsc
from tests.helpers import TIMING, build_toy_network
from tests.tsc.sensors.traffic import build_observation
from tsc.controllers.rule_binding import bind_rules, replace_rules
from tsc.controllers.rules.interface import declare_rule
from tsc.controllers.scoring import ScoringPolicy
from tsc.flows import RECENT_SHAPE
from tsc.sensors.snapshot import SensorInput
from tsc.zones import CHANNELS

NETWORK = build_toy_network()  # P has two phases, and Q has three
COSTS = np.array([[2, 1, 0], [0, 1, 2]])
OBSERVATION = build_observation(
    NETWORK,
    [0, 0],
    zones=np.zeros((5, CHANNELS)),
    flows=SimpleNamespace(recent=np.zeros((5, *RECENT_SHAPE))),
)


@declare_rule("mask", SensorInput.READINGS)
def mask_phases(observation, phase_costs, phases):
    return phase_costs.exclude_phases(np.isin(np.arange(3), phases))


def build_policy(*rules, scorer=lambda observation: COSTS):
    return ScoringPolicy(scorer, bind_rules(rules))


def test_array_scorer_never_selects_padding_phase():
    assert build_policy()(OBSERVATION).tolist() == [1, 0]


def test_scorer_reads_union_of_masks_unless_no_phase_is_left():
    masks = []

    def record_mask(observation):
        masks.append(observation.get_features().allowed.tolist())
        return COSTS

    rules = [partial(mask_phases, phases=[phase]) for phase in (0, 1)]
    assert build_policy(scorer=record_mask)(OBSERVATION).tolist() == [1, 0]
    assert build_policy(*rules, scorer=record_mask)(OBSERVATION).tolist() == [1, 2]
    assert masks == [NETWORK.phase_mask.tolist(), [[True, True, False], [False, False, True]]]
    assert OBSERVATION.get_features().allowed.tolist() == NETWORK.phase_mask.tolist()


def test_action_mask_limits_candidates_only_with_rules():
    observation = replace(OBSERVATION, allowed=np.array([[1, 0, 0], [0, 1, 1]], bool))
    assert build_policy()(observation).tolist() == [1, 0]
    assert build_policy("hysteresis")(observation).tolist() == [0, 1]


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_cost_rule_that_leaves_no_phase_is_ignored_for_that_signal(value):
    def overwrite_costs(observation, phase_costs):
        return phase_costs._replace(costs=np.array([[value] * 3, [2, 1, 0]]))

    assert build_policy(overwrite_costs)(OBSERVATION).tolist() == [1, 2]


def test_rule_cannot_select_masked_phase():
    def negate_costs(observation, phase_costs):
        return phase_costs._replace(costs=-phase_costs.costs)

    policy = build_policy(negate_costs, partial(mask_phases, phases=[2]))
    assert policy(OBSERVATION).tolist() == [0, 1]


def test_sensor_inputs_combine_scorer_and_rules():
    def get_inputs(*rules):
        return replace_rules(tsc.max_wave(NETWORK, TIMING), rules).sensor_inputs

    assert get_inputs() == get_inputs("hysteresis") == SensorInput.COUNTS
    expected = SensorInput.COUNTS | SensorInput.ZONES | SensorInput.READINGS
    assert get_inputs("aging", partial(mask_phases, phases=[])) == expected
    assert get_inputs(lambda observation, phase_costs: phase_costs) == SensorInput.ALL


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (build_policy(scorer=lambda _: COSTS[0]), r"shape \(3,\); .* of shape \(2, 3\)"),
        (build_policy(scorer=lambda _: None), "returned a NoneType"),
        (build_policy(lambda _, phase_costs: COSTS), "<lambda> must return PhaseCosts"),
        (lambda _: [[0], [0, 1]], r"returned \[\[0\], \[0, 1\]\]; it must return an integer"),
    ],
)
def test_invalid_result_raises_input_error(policy, message):
    with pytest.raises(tsc.InputError, match=message):
        tsc.Controller("mine", TIMING, policy).select_phases(OBSERVATION)


def test_unknown_stage_is_rejected():
    with pytest.raises(tsc.InputError, match="must be one of mask, cost, selection"):
        declare_rule("masks")


@pytest.mark.parametrize("factory", [tsc.max_wave, tsc.max_pressure])
def test_roadside_applies_rules(factory):
    def run_roadside(*rules):
        roadside = tsc.Roadside(NETWORK, replace_rules(factory(NETWORK, TIMING), rules))
        outputs = roadside.step({lane: [] for lane in roadside.lanes})
        return [output.phase for output in outputs.values()]

    built_in_rules = "gridlock", "crossing", "stall", "spillback", "aging", "hysteresis"
    assert run_roadside(*built_in_rules) == [0, 0]
    assert run_roadside(*built_in_rules, partial(mask_phases, phases=[0])) == [1, 1]
