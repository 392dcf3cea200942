from types import SimpleNamespace

import numpy as np
import pytest

from tests.helpers import build_toy_network
from tests.tsc.sensors.traffic import (
    CROSSING_JUNCTION,
    JUNCTION,
    SLOW,
    TURNING,
    build_observation,
    build_vehicles,
)
from tsc.controllers.rule_binding import bind_rules
from tsc.controllers.scoring import restrict_action_mask
from tsc.data.rule_spec import RuleSpec
from tsc.flows import LEAVING, RECENT_SHAPE
from tsc.sensors.junctions import detect_junction_vehicles
from tsc.sensors.layout import build_sensor_arrays
from tsc.zones import CHANNELS, LONGEST_WAIT


def list_masked_phases(spec, network, rows, phase, green_time_s=7.0):
    arrays, vehicles = build_sensor_arrays(network), build_vehicles(network, *rows)
    observation = build_observation(
        network,
        [phase],
        green_time_s=green_time_s,
        get_junction_vehicles=detect_junction_vehicles(arrays, vehicles, 0.0),
    )
    return np.flatnonzero(~restrict_action_mask(observation, bind_rules([spec]))).tolist()


@pytest.mark.parametrize(
    ("rows", "green_time_s", "settings", "expected"),
    [
        ([TURNING, SLOW], 7.0, {}, [2]),  # the protected turn remains available
        ([], 7.0, {}, []),
        ([TURNING], 7.0, {}, []),
        ([SLOW], 7.0, {}, []),
        ([TURNING, SLOW._replace(speed_mps=12)], 7.0, {}, []),
        ([TURNING, SLOW._replace(speed_mps=12)], 7.0, {"slow_speed_fraction": 0.9}, [2]),
        ([TURNING, SLOW._replace(waiting_time_s=40)], 7.0, {}, []),
        ([TURNING, SLOW._replace(waiting_time_s=40)], 7.0, {"blocked_waiting_time_s": 41}, [2]),
        ([TURNING, SLOW], 100.0, {}, []),
        ([TURNING, SLOW], 100.0, {"timeout_s": 101.0}, [2]),
    ],
)
def test_gridlock_mask_excludes_only_phases_that_end_both_greens(
    rows, green_time_s, settings, expected
):
    spec = RuleSpec("gridlock", settings)
    assert list_masked_phases(spec, JUNCTION, rows, 0, green_time_s) == expected


@pytest.mark.parametrize(
    ("vehicle", "phase", "settings", "expected"),
    [
        (TURNING, 2, {}, [0]),
        (TURNING._replace(speed_mps=6), 2, {}, [0]),
        (SLOW, 2, {}, []),
        (SLOW, 2, {"yielding_speed_mps": 5.0}, [0]),
        (SLOW._replace(speed_mps=0), 2, {}, [0]),
        (TURNING, 0, {}, []),
    ],
)
def test_crossing_does_not_open_in_front_of_turning_vehicle(vehicle, phase, settings, expected):
    spec = RuleSpec("crossing", settings)
    assert list_masked_phases(spec, CROSSING_JUNCTION, [vehicle], phase) == expected


@pytest.mark.parametrize(
    ("waiting_time_s", "outflow_per_s", "green_time_s", "settings", "is_stalled"),
    [
        (70, 0, 10, {}, True),
        (30, 0, 10, {}, False),
        (30, 0, 10, {"waiting_time_s": 30.0}, True),
        (70, 0.1, 10, {}, False),
        (70, 0.1, 10, {"outflow_per_s": 0.2}, True),
        (70, 0, 2, {}, False),
        (70, 0, 2, {"green_time_s": 2.0}, True),
    ],
)
def test_stalled_signal_is_restricted_to_its_next_phase(
    waiting_time_s, outflow_per_s, green_time_s, settings, is_stalled
):
    zone_features, flow_averages = np.zeros((5, CHANNELS)), np.zeros((5, *RECENT_SHAPE))
    zone_features[3, LONGEST_WAIT], flow_averages[4, LEAVING] = waiting_time_s, outflow_per_s
    observation = build_observation(
        build_toy_network(),
        phases=[0, 2],
        green_time_s=green_time_s,
        zones=zone_features,
        flows=SimpleNamespace(recent=flow_averages),
    )
    action_mask = restrict_action_mask(observation, bind_rules([RuleSpec("stall", settings)]))
    assert action_mask.tolist() == [[True, True, False], [True, not is_stalled, not is_stalled]]
