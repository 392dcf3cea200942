from dataclasses import replace

import numpy as np
import pytest

from tests.helpers import build_signal
from tests.tsc.sensors.traffic import build_observation
from tsc.controllers.rule_binding import bind_rules
from tsc.controllers.rules.spillback import build_spillback_pairs
from tsc.controllers.scoring import ScoringPolicy
from tsc.data.rule_spec import RuleSpec
from tsc.network.road_network import Lane, Network
from tsc.zones import AT_LINE, CHANNELS

Q_VALUES = np.array([[0.0, 5.0], [0.0, 2.0]])  # at both signals, the greedy phase admits traffic


def build_bay_network(bay_length_m):
    """The entry lanes 0 and 2 lead into the turn bays 3 and 1 between the signals P and Q."""
    intervals = [("Gg", 10), ("yg", 3), ("rG", 5), ("ry", 3)]
    p = build_signal("P", intervals, [(0, 0, 3), (1, 1, 4, "l")])
    q = build_signal("Q", intervals, [(0, 2, 1), (1, 3, 5, "l")])
    lengths_m = (100, bay_length_m, 100, bay_length_m, 100, 100)
    lanes = tuple(Lane(f"lane{i}", length_m, 14) for i, length_m in enumerate(lengths_m))
    return Network(lanes, (p, q))


def build_through_lane_network(q_intervals):
    """The road from P to Q has the turn bay pq_0, and the through lane pq_1 that P feeds."""
    lane_ids = ("w", "qp_0", "e", "pq_0", "x", "y", "pq_1")
    lanes = tuple(Lane(lane_id, 15 if "_" in lane_id else 100, 14) for lane_id in lane_ids)
    p = build_signal("P", [("Gg", 10), ("rG", 5)], [(0, 0, 6), (1, 1, 4, "l")])
    q = build_signal("Q", q_intervals, [(0, 2, 1), (1, 3, 5, "l"), (2, 6, 5)])
    return Network(lanes, (p, q))


def select_phases(network, queues, *other_rules, cell=0, phases=(0, 0), **settings):
    zone_features = np.zeros((len(queues), CHANNELS))
    zone_features[:, AT_LINE + cell] = queues
    observation = build_observation(network, phases, zones=zone_features)
    observation = replace(observation, timing=replace(observation.timing, decision_s=10.0))
    rules = bind_rules([RuleSpec("spillback", settings), *other_rules])
    return ScoringPolicy(lambda _: Q_VALUES, rules)(observation).tolist()


@pytest.mark.parametrize(
    ("queues", "expected"),
    [
        ([3, 0, 0, 0], [0, 0]),  # only one bay could fill
        ([3, 0, 3, 0], [0, 1]),  # both could, so the signal with the smaller cost holds its traffic
        ([3, 2, 3, 0], [1, 0]),  # Q has already filled its bay, so P must hold
        ([3, 2, 3, 2], [0, 1]),  # both are full, so at least one must not fill further
    ],
)
def test_selected_phases_never_fill_both_turn_bays(queues, expected):
    assert select_phases(build_bay_network(15), queues) == expected


def test_through_lane_spills_back_only_when_red():
    network = build_through_lane_network([("GGr", 10), ("GgG", 5)])
    assert select_phases(network, [3, 0, 3, 0, 0]) == [0, 1]


@pytest.mark.parametrize(("queue", "expected"), [(3, [0, 0]), (4, [0, 1])])
def test_quarter_of_through_traffic_may_change_into_turn_bay(queue, expected):
    network = build_through_lane_network([("GgG", 10), ("rGG", 5)])
    assert select_phases(network, [queue, 0, queue, 0, 0]) == expected


def test_long_turn_bays_form_no_pair():
    assert len(build_spillback_pairs(build_bay_network(15), 30.0, 0.25)) == 1
    assert build_spillback_pairs(build_bay_network(80), 30.0, 0.25) == []


def test_pairs_are_built_once_per_network():
    network = build_bay_network(15)
    assert build_spillback_pairs(network, 30.0, 0.25) is build_spillback_pairs(network, 30.0, 0.25)
    assert build_spillback_pairs(network, 10.0, 0.25) == []


@pytest.mark.parametrize(
    ("queues", "settings"),
    [
        ([3, 0, 3, 0], {"max_road_length_m": 15.0}),
        ([3, 0, 3, 0], {"lane_capacity": 3.5}),
        ([3, 2, 3, 2], {"risk_margin": 3.5}),  # a queue of 5 is within the margin above 2
    ],
)
def test_setting_disables_override(queues, settings):
    assert select_phases(build_bay_network(15), queues, **settings) == [0, 0]


def test_lane_change_fraction_scales_inflow_of_turn_bay():
    network = build_through_lane_network([("GgG", 10), ("rGG", 5)])
    assert select_phases(network, [3, 0, 3, 0, 0], lane_change_fraction=0.5) == [0, 1]


@pytest.mark.parametrize(("cells_per_s", "expected"), [(0.6, [0, 1]), (0.5, [0, 0])])
def test_only_cells_in_range_of_one_decision_count(cells_per_s, expected):
    network = build_bay_network(15)
    assert select_phases(network, [3, 0, 3, 0], cell=5, cells_per_s=cells_per_s) == expected


def test_override_uses_costs_after_cost_rules_listed_later():
    hysteresis = RuleSpec("hysteresis", {"threshold": 2.0})  # P's costs become (0, 3), Q's (−2, 2)
    assert select_phases(build_bay_network(15), [3, 0, 3, 0], hysteresis, phases=(1, 0)) == [1, 0]
