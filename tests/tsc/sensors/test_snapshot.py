from dataclasses import replace

import numpy as np
import pytest

import tsc
from tests.helpers import TIMING, build_toy_network
from tests.tsc.sensors.traffic import StaticTraffic, Vehicle, build_vehicles
from tsc.flows import GREEN
from tsc.network.road_network import ZoneSegment
from tsc.sensors.layout import build_sensor_arrays
from tsc.sensors.snapshot import SensorInput, SensorSnapshot, create_sensor_state

NETWORK = replace(build_toy_network(), zones=(ZoneSegment(0, "lane0", 100, 1),))
ARRAYS = build_sensor_arrays(NETWORK)
PHASES = np.array([0, 0])


def build_snapshot(inputs=SensorInput.ALL):
    traffic = StaticTraffic(build_vehicles(NETWORK, Vehicle("a", "lane0", 99)))
    state = create_sensor_state(ARRAYS, 0.0)
    return SensorSnapshot(ARRAYS, state, traffic, 5.0, PHASES, NETWORK.phase_mask, inputs)


def test_reading_flows_does_not_change_next_state():
    snapshot = build_snapshot()
    has_green = snapshot.flows(np.array([1, 0])).recent[:2, GREEN, 0] > 0
    assert has_green.tolist() == [False, True]
    expected = build_snapshot().compute_next_state().flows.recent
    np.testing.assert_array_equal(snapshot.compute_next_state().flows.recent, expected)
    assert (expected[:2, GREEN, 0] > 0).tolist() == [True, False]


def test_undeclared_input_is_rejected_and_not_updated():
    snapshot = build_snapshot(SensorInput.COUNTS)
    assert snapshot.vehicles_within(50.0).tolist() == [1, 0, 0, 0, 0]
    with pytest.raises(tsc.InputError, match=r"add SensorInput\.FLOWS to its sensor_inputs"):
        snapshot.flows(PHASES)
    assert snapshot.compute_next_state().flows is snapshot.previous_state.flows


def test_policy_without_declaration_may_read_everything():
    assert tsc.Controller("hold", TIMING, lambda _: PHASES).sensor_inputs == SensorInput.ALL
    assert tsc.max_wave(NETWORK, TIMING).sensor_inputs == SensorInput.COUNTS
    assert tsc.fixed(NETWORK, TIMING).sensor_inputs == SensorInput.NONE
