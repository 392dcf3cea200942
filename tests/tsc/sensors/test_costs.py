from dataclasses import replace

import numpy as np

from tests.helpers import build_toy_network
from tests.tsc.sensors.traffic import Vehicle, build_vehicles
from tsc.network.road_network import ZoneSegment
from tsc.sensors.costs import compute_costs, compute_delay_attribution, compute_zone_delays
from tsc.sensors.layout import build_sensor_arrays
from tsc.sensors.zone_features import detect_vehicles

SEGMENTS = (
    ZoneSegment(0, "road", 150, 0.125),  # half of the road's traffic turns off before the signal
    ZoneSegment(1, "road", 150, 0.375),
    ZoneSegment(0, ":junction", 0, 1),
    ZoneSegment(0, "lane2", -10, 1),
    ZoneSegment(2, "lane2", 100, 1),
)
NETWORK = replace(build_toy_network(), zones=SEGMENTS)
ARRAYS = build_sensor_arrays(NETWORK)


def compute_delays_s(previous_lane, current_lane):
    """Returns the zones' delays for one vehicle that lost 8 s; a lane of None means absent."""
    attributions = []
    for lane in (previous_lane, current_lane):
        rows = [Vehicle("a", lane, position_m=5, time_loss_s=8)] if lane else []
        vehicles = build_vehicles(NETWORK, *rows)
        detections = detect_vehicles(ARRAYS, vehicles)
        attributions.append(compute_delay_attribution(ARRAYS, vehicles, detections))
    return compute_zone_delays(ARRAYS, vehicles, *attributions).tolist()


def test_time_loss_is_attributed_in_full_to_zones_of_previous_decision():
    assert compute_delays_s("road", "lane2") == [2, 6, 0, 0, 0]
    assert compute_delays_s(":junction", "unmonitored") == [8, 0, 0, 0, 0]


def test_time_loss_of_new_vehicle_is_attributed_to_its_current_upstream_zone():
    assert compute_delays_s("unmonitored", "lane2") == [0, 0, 8, 0, 0]
    assert compute_delays_s(None, "lane2") == [0, 0, 8, 0, 0]


def test_absent_vehicle_has_no_time_loss():
    assert compute_delays_s("road", None) == [0, 0, 0, 0, 0]


def test_cost_sums_waiting_time_on_incoming_lanes():
    lane_index, waiting_time_s = np.array([0, 0, 1, 4, 5]), np.array([1.0, 2, 4, 8, 16])
    assert compute_costs(ARRAYS, lane_index, waiting_time_s).tolist() == [1 + 2 + 4, 8]
