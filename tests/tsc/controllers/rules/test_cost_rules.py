import numpy as np
import pytest

import tsc
from tests.helpers import TIMING, build_toy_network
from tests.tsc.sensors.traffic import build_observation
from tsc.controllers.rule_binding import bind_rules, replace_rules
from tsc.controllers.rules.interface import PhaseCosts
from tsc.data.rule_spec import RuleSpec
from tsc.zones import AT_LINE, CHANNELS, LONGEST_WAIT

NETWORK = build_toy_network()  # P has the zones 0 and 1, and Q has the zones 2 to 4
ZONE_COSTS = np.array([[1, 2, np.inf], [4, 1, np.inf], [1, 2, 3], [1, 1, 1], [0, 1, 2]])
COSTS = np.array([[5, 3, np.inf], [2, 4, 6]])


def observe_waits(waiting_times_s, queues=(0,) * 5):
    zone_features = np.zeros((5, CHANNELS))
    zone_features[:, LONGEST_WAIT], zone_features[:, AT_LINE] = waiting_times_s, queues
    readings = np.array([[*queues, 0], np.zeros(6)])
    counts = np.array(queues, float)
    return build_observation(
        NETWORK, [0, 1], zones=zone_features, readings=readings, vehicles_within=counts
    )


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [[6, 5, np.inf], [8.5, 11, 13.5]]),  # the weights are 2, 1, 1.5, 7 and 1
        ({"threshold_s": 50.0}, [[5, 3, np.inf], [8, 10, 12]]),
        ({"interval_s": 15.0}, [[7, 7, np.inf], [9, 12, 15]]),
        ({"max_increase": 0.5}, [[5.5, 4, np.inf], [3, 5.5, 8]]),
    ],
)
def test_aging_scales_zone_costs_by_longest_wait(settings, expected):
    [rule] = bind_rules([RuleSpec("aging", settings)])
    result = rule(observe_waits([50, 20, 35, 1e6, 0]), PhaseCosts(COSTS, ZONE_COSTS))
    assert result.costs.tolist() == expected


def test_aging_estimates_missing_zone_costs_from_queues():
    # Zone 0 has a quarter of P's queue and cost range (2), a weight of 7, and red in phase 1.
    [rule] = bind_rules(["aging"])
    result = rule(observe_waits([200, 0, 0, 0, 0], queues=[1, 3, 0, 0, 0]), PhaseCosts(COSTS))
    assert result.costs.tolist() == [[5, 3 + 6 * 0.5, np.inf], [2, 4, 6]]


@pytest.mark.parametrize("factory", [tsc.max_wave, tsc.max_pressure])
@pytest.mark.parametrize(("waiting_time_s", "expected"), [(79, 1), (81, 0)])
def test_aging_makes_baseline_serve_one_vehicle_before_three(factory, waiting_time_s, expected):
    observation = observe_waits([waiting_time_s, 0, 0, 0, 0], queues=[1, 3, 0, 0, 0])
    controller = factory(NETWORK, TIMING)
    assert controller.policy(observation)[0] == 1
    assert replace_rules(controller, ["aging"]).policy(observation)[0] == expected


def test_hysteresis_lowers_cost_of_current_phase():
    [rule] = bind_rules([RuleSpec("hysteresis", {"threshold": 2.5})])
    result = rule(observe_waits([0] * 5), PhaseCosts(COSTS))
    assert result.costs.tolist() == [[2.5, 3, np.inf], [2, 1.5, 6]]


def test_aging_and_hysteresis_commute():
    aging, hysteresis = bind_rules(["aging", "hysteresis"])
    observation, phase_costs = observe_waits([50, 20, 35, 90, 0]), PhaseCosts(COSTS, ZONE_COSTS)
    np.testing.assert_allclose(
        aging(observation, hysteresis(observation, phase_costs)).costs,
        hysteresis(observation, aging(observation, phase_costs)).costs,
    )
