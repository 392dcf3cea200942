from dataclasses import replace

import numpy as np

from tests.helpers import build_toy_network
from tests.tsc.sensors.traffic import Vehicle, build_vehicles
from tsc.flows import COMING, GREEN, LEAVING, QUEUEING
from tsc.network.road_network import ZoneSegment
from tsc.sensors.faults import build_dropout_noise
from tsc.sensors.flow_averages import create_flow_state, update_flow_averages
from tsc.sensors.layout import build_sensor_arrays
from tsc.sensors.zone_features import detect_vehicles

# Lanes 0 and 1 lead to the first signal, and lane 2 from there to the second.
SEGMENTS = [(0, "lane0", 100, 1), (1, "lane1", 100, 1), (0, "lane2", 0, 1), (2, "lane2", 100, 1)]
NETWORK = replace(build_toy_network(), zones=tuple(ZoneSegment(*row) for row in SEGMENTS))
ARRAYS = build_sensor_arrays(NETWORK)
INITIAL_STATE = create_flow_state(ARRAYS)


def update_state(state, elapsed_s, queue_length=0.0, noise=None, **lane_by_vehicle):
    rows = (Vehicle(name, lane, position_m=50) for name, lane in lane_by_vehicle.items())
    vehicles = build_vehicles(NETWORK, *rows)
    detections, queue_lengths = detect_vehicles(ARRAYS, vehicles), np.full(5, queue_length)
    phases = np.array([0, 2])
    return update_flow_averages(
        ARRAYS, state, vehicles, detections, queue_lengths, phases, float(elapsed_s), noise
    )


def test_outflow_counts_stop_line_crossings_and_not_lane_changes():
    state = update_state(INITIAL_STATE, 0, a="lane0", b="lane0")
    assert not state.passed.any()
    assert not state.recent.any()
    state = update_state(state, 10, a="lane2", b="lane1", c="lane1")
    assert state.passed.tolist() == [1, 0, 0, 0, 0]
    weights = 1 - np.exp([-10 / 7, -10 / 30, -10 / 200])
    np.testing.assert_allclose(state.recent[:, LEAVING], np.outer([0.1, 0, 0, 0, 0], weights))
    np.testing.assert_allclose(state.recent[:, COMING], np.outer([0, 0.1, 0.1, 0, 0], weights))
    np.testing.assert_allclose(state.recent[:, GREEN], np.outer([1, 0, 0, 0, 1], weights))


def test_detector_dropout_causes_neither_outflow_nor_inflow():
    dropout, no_dropout = map(build_dropout_noise, (np.arange(5) == 0, np.zeros(5, bool)))
    state = update_state(INITIAL_STATE, 0, noise=no_dropout, a="lane0")
    state = update_state(state, 5, noise=dropout)
    state = update_state(state, 5, noise=no_dropout, a="lane0", b="lane1")
    assert state.recent[:2, [LEAVING, COMING]].any(axis=(1, 2)).tolist() == [False, True]


def test_averages_do_not_depend_on_update_interval():
    for interval_s in (2, 15):
        state = update_state(INITIAL_STATE, 0, queue_length=4.0)
        for _ in range(30 // interval_s):
            state = update_state(state, interval_s, queue_length=4.0)
        expected = 4 - 4 * np.exp([-30 / 7, -30 / 30, -30 / 200])
        np.testing.assert_allclose(state.recent[0, QUEUEING], expected)
