from dataclasses import replace

from tests.helpers import build_signal, build_toy_network
from tests.tsc.sensors.traffic import Vehicle, build_junction, build_vehicles
from tsc.network.road_network import ZoneSegment
from tsc.sensors.layout import build_sensor_arrays
from tsc.sensors.vehicles import compute_lane_readings
from tsc.sensors.zone_features import compute_zone_features, count_vehicles_within, detect_vehicles
from tsc.zones import ARRIVING, AT_LINE, LONGEST_WAIT, MOVING, QUEUED, SPEEDS

# A 300 m road forks into two 8 m turn bays. The first bay leads to the lane "exit".
SEGMENTS = (
    ZoneSegment(0, "left", 8, 1),
    ZoneSegment(1, "right", 8, 1),
    ZoneSegment(0, "road", 308, 0.25),
    ZoneSegment(1, "road", 308, 0.75),
    ZoneSegment(0, "exit", -20, 1),
)
NETWORK = replace(build_toy_network(), zones=SEGMENTS)


def compute_features_and_counts(network, *rows):
    arrays, vehicles = build_sensor_arrays(network), build_vehicles(network, *rows)
    detections = detect_vehicles(arrays, vehicles)
    features = compute_zone_features(arrays, vehicles, detections)
    return features, count_vehicles_within(arrays, detections, range_m=50.0)


def test_vehicle_upstream_of_fork_is_divided_and_vehicle_out_of_range_is_ignored():
    features, counts = compute_features_and_counts(
        NETWORK,
        Vehicle("a", "left", 7, waiting_time_s=9),
        Vehicle("b", "road", 296, waiting_time_s=40),
        Vehicle("c", "road", 248, speed_mps=12),
        Vehicle("d", "road", 100, speed_mps=12),
        Vehicle("e", "exit", 10, speed_mps=5),
        Vehicle("f", "unmonitored", 10, waiting_time_s=99),
    )
    assert features[0, QUEUED].tolist() == [1, 0.25, 0, 0, 0, 0, 0, 0]
    assert features[1, QUEUED].tolist() == [0, 0.75, 0, 0, 0, 0, 0, 0]
    assert features[0, MOVING].tolist() == [1, 0, 0, 0, 0, 0.25, 0, 0, 0, 0]
    assert features[1, SPEEDS][AT_LINE + 3] == 9
    assert features[1, ARRIVING].tolist() == [0, 0.75, 0, 0, 0]  # 60 m at 12 m/s
    assert features[:2, LONGEST_WAIT].tolist() == [10, 30]
    assert counts.tolist() == [1.25, 0.75, 0, 0, 0]


def test_features_are_zero_without_vehicles():
    features, counts = compute_features_and_counts(NETWORK)
    assert not features.any()
    assert not counts.any()


def test_pedestrians_count_as_halted_at_stop_line():
    signal = build_signal("S", [("Gr", 20), ("rG", 20)], [(0, 0, 1), (1, 2, 2)])
    features, counts = compute_features_and_counts(
        build_junction(signal, link_count=1),
        Vehicle("a", "lane2", position_m=300, speed_mps=1),
        Vehicle("b", "lane2", position_m=3, waiting_time_s=12),
    )
    assert features[1, [AT_LINE, LONGEST_WAIT]].tolist() == [2, 12]
    assert features.sum() == 2 + 12
    assert counts.tolist() == [0, 2]


def test_lane_readings_are_halted_count_and_mean_speed():
    rows = Vehicle("a", "lane1"), Vehicle("b", "lane1", speed_mps=6), Vehicle("c", "road")
    readings = compute_lane_readings(build_sensor_arrays(NETWORK), build_vehicles(NETWORK, *rows))
    assert readings.tolist() == [[0, 1, 0, 0, 0, 0], [10, 3, 10, 10, 10, 10]]
