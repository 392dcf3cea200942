import numpy as np
import pytest

from tests.tsc.sensors.traffic import CROSSING_JUNCTION, JUNCTION, SLOW, TURNING, build_vehicles
from tsc.sensors.junctions import (
    compute_conflict_mask,
    detect_junction_vehicles,
    extrapolate_exit_distance_m,
    update_junction_vehicles,
)
from tsc.sensors.layout import build_sensor_arrays


def detect_at_time_zero(network, *rows):
    arrays = build_sensor_arrays(network)
    return arrays, detect_junction_vehicles(arrays, build_vehicles(network, *rows), 0.0)


def has_conflict(network, vehicle, state, time_to_green_s=0.0):
    phases = np.array([network.signals[0].phases.index(state)])
    arrays, vehicles = detect_at_time_zero(network, vehicle)
    return compute_conflict_mask(arrays, vehicles, phases, np.array([time_to_green_s]), 0.0).item()


@pytest.mark.parametrize(
    ("vehicle", "state", "expected"),
    [
        (SLOW, "rrG", True),
        (SLOW, "Ggr", False),
        (SLOW._replace(position_m=23), "rrG", False),  # exits within 2 s
        (TURNING, "rrG", True),
        (TURNING._replace(position_m=25), "rrG", False),
        (TURNING._replace(waiting_time_s=40), "rrG", False),  # blocked
    ],
)
def test_green_conflicts_with_vehicles_that_are_still_clearing(vehicle, state, expected):
    assert has_conflict(JUNCTION, vehicle, state) == expected


def test_conflict_is_evaluated_at_start_of_green():
    # 30 m at 4 m/s takes 7.5 s, and the new traffic enters 2 s after its green.
    assert has_conflict(JUNCTION, SLOW, "rrG", time_to_green_s=5.0)
    assert not has_conflict(JUNCTION, SLOW, "rrG", time_to_green_s=6.0)
    assert has_conflict(JUNCTION, SLOW._replace(speed_mps=0), "rrG", time_to_green_s=2.0)
    assert not has_conflict(JUNCTION, SLOW._replace(speed_mps=10), "rrG", time_to_green_s=2.0)


def test_crossing_has_no_entry_time():
    exiting = SLOW._replace(lane=":2", position_m=23)
    assert has_conflict(CROSSING_JUNCTION, exiting, "GgrG")
    assert not has_conflict(CROSSING_JUNCTION, exiting, "Ggrr")


@pytest.mark.parametrize(
    ("time_s", "is_unobserved", "is_updated", "expected_m"),
    [
        (2.0, [True, True, False], True, [22, 9]),  # the turning vehicle moves at 3 m/s
        (5.0, [True, True, False], True, [10]),
        (8.0, [True, True, False], True, []),
        (2.0, [False, True, False], True, [9]),
        (2.0, [False, False, False], False, [22, 9]),
    ],
)
def test_unobserved_vehicles_are_extrapolated_until_they_exit(
    time_s, is_unobserved, is_updated, expected_m
):
    arrays, previous = detect_at_time_zero(JUNCTION, SLOW, TURNING)
    _, detected = detect_at_time_zero(JUNCTION)
    vehicles = update_junction_vehicles(
        arrays, previous, detected, np.array(is_unobserved), np.array([is_updated]), time_s
    )
    assert extrapolate_exit_distance_m(vehicles, time_s).tolist() == expected_m
