import numpy as np
import pytest

import tsc
from tests.helpers import TIMING, build_signal, build_toy_network
from tests.tsc.sensors.traffic import build_observation
from tsc.network.road_network import Network
from tsc.zones import AT_LINE, CHANNELS

NETWORK = build_toy_network()


def observe_queues(queues=(0,) * 6, phases=(0, 0), counts=(0,) * 5):
    """`queues` has one element per lane. Lanes 0 to 4 are the incoming lanes."""
    readings = np.array([queues, np.zeros(6)], np.float32)
    zone_features = np.zeros((5, CHANNELS))
    zone_features[:, AT_LINE + 2] = queues[:5]
    counts = np.array(counts, float)
    return build_observation(
        NETWORK, phases, readings=readings, zones=zone_features, vehicles_within=counts
    )


@pytest.mark.parametrize(
    ("queues", "expected"),
    [
        ([5, 4, 0, 0, 1, 0], [0, 2]),
        ([5, 4, 4, 0, 1, 0], [1, 0]),  # P: 5 − (4 + 0) / 2 = 3, against 4 − 0
        ([3, 4, 0, 4, 1, 0], [0, 1]),  # P: 3 − (0 + 4) / 2 = 1, against 4 − 4
        ([0, 0, 1, 9, 0, 0], [0, 1]),  # P: −5 against −9, and its padding phase is masked
    ],
)
def test_max_pressure_subtracts_downstream_queues(queues, expected):
    assert tsc.max_pressure(NETWORK, TIMING).policy(observe_queues(queues)).tolist() == expected


def test_max_wave_counts_vehicles_in_range_once_per_lane():
    observation = observe_queues(queues=[9, 0, 9, 0, 0, 0], counts=[2, 3, 0, 1, 2])
    assert tsc.max_wave(NETWORK, TIMING).policy(observation).tolist() == [1, 2]


@pytest.mark.parametrize("factory", [tsc.max_pressure, tsc.max_wave])
def test_tie_selects_current_phase(factory):
    assert factory(NETWORK, TIMING).policy(observe_queues(phases=(1, 2))).tolist() == [1, 2]


@pytest.mark.parametrize("factory", [tsc.max_pressure, tsc.max_wave])
def test_shared_lane_does_not_hold_turn_phase(factory):
    intervals, links = [("Ggr", 9), ("rGr", 9), ("rrG", 9)], [(0, 0, 2), (1, 0, 3, "l"), (2, 1, 3)]
    network = Network(NETWORK.lanes, (build_signal("P", intervals, links), NETWORK.signals[1]))
    observation = observe_queues(queues=[4, 0, 0, 0, 0, 0], phases=(1, 0), counts=[4, 0, 0, 0, 0])
    assert factory(network, TIMING).policy(observation)[0] == 0


def test_actuation_extends_one_interval_per_phase_and_no_clearance():
    intervals = [("GGr", 3), ("GGr", 20), ("Grr", 6), ("yrr", 3), ("rrr", 2), ("rGG", 4)]
    [program] = tsc.actuated(Network((), (build_signal("S", intervals),)), TIMING).programs
    limits_s = [(interval.min_s, interval.max_s) for interval in program.stages]
    assert limits_s == [(3, 3), (5, 50), (6, 6), (3, 3), (2, 2), (4, 50)]
