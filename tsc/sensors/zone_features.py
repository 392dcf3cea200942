"""Assigns vehicles to detection zones, and computes the channels that `tsc.zones` defines."""

from typing import NamedTuple

from jaxtyping import Float, Int

from tsc.arrays import Array, find_bins, get_namespace, segment_max, segment_sum
from tsc.sensors.layout import SensorArrays
from tsc.sensors.rows import select_candidate_rows
from tsc.sensors.vehicles import VehicleArrays
from tsc.zones import (
    ARRIVAL_BIN_EDGES_S,
    ARRIVING,
    CELL_EDGES_M,
    CHANNELS,
    DETECTION_RANGE_M,
    DOWNSTREAM_RANGE_M,
    HALTING_SPEED_MPS,
    LONGEST_WAIT,
    MOVING,
    SPEEDS,
    STANDING,
)


class ZoneDetections(NamedTuple):
    """One row for each pair of a vehicle and a zone that contains it."""

    vehicle_index: Int[Array, " detections"]  # a row of `VehicleArrays`
    zone_index: Int[Array, " detections"]
    distance_m: Float[Array, " detections"]  # to the stop line; negative downstream of it
    weight: Float[Array, " detections"]  # fraction of the vehicle that is counted; 0 for padding


def detect_vehicles(arrays: SensorArrays, vehicles: VehicleArrays) -> ZoneDetections:
    """Returns the zones that contain each vehicle. Pedestrians are located at the stop line."""
    lane_index = vehicles.lane_index
    position_m = vehicles.position_m * arrays.is_vehicle_lane[lane_index]
    weight = arrays.segment_weight.take(lane_index, axis=0).ravel()
    rows = select_candidate_rows(weight > 0)
    vehicle_index = rows // arrays.segment_weight.shape[1]
    start_m = arrays.segment_start_m.take(lane_index, axis=0).ravel()[rows]
    distance_m = start_m - position_m[vehicle_index]
    is_in_range = (distance_m >= -DOWNSTREAM_RANGE_M) & (distance_m < DETECTION_RANGE_M)
    return ZoneDetections(
        vehicle_index=vehicle_index,
        zone_index=arrays.segment_zone_index.take(lane_index, axis=0).ravel()[rows],
        distance_m=distance_m * is_in_range,
        weight=weight[rows] * (is_in_range & vehicles.is_valid[vehicle_index]),
    )


def compute_zone_features(
    arrays: SensorArrays, vehicles: VehicleArrays, detections: ZoneDetections
) -> Float[Array, "zones channels"]:
    """Returns the channels of `tsc.zones` in float32, without detector faults.

    Args:
        arrays: The sensor layout.
        vehicles: The vehicles at one instant. Pedestrians count as halted.
        detections: The result of `detect_vehicles` for `vehicles`.
    """
    vehicle_index, zone_index, distance_m, weight = detections
    xp = get_namespace(distance_m)
    speed_mps = vehicles.speed_mps[vehicle_index] * arrays.is_vehicle_zone[zone_index]
    is_moving = speed_mps >= HALTING_SPEED_MPS
    upstream_weight = weight * (distance_m >= 0)
    arrival_s = distance_m / xp.maximum(speed_mps, HALTING_SPEED_MPS)
    is_arriving = is_moving & (arrival_s < ARRIVAL_BIN_EDGES_S[-1])

    offset = zone_index * CHANNELS
    cell = offset + find_bins(CELL_EDGES_M[1:-1], distance_m)
    arrival_bin = offset + find_bins(ARRIVAL_BIN_EDGES_S[1:-1], arrival_s)
    max_waiting_time_s = segment_max(
        vehicles.waiting_time_s[vehicle_index] * upstream_weight, zone_index, arrays.zone_count
    )
    indices, values = zip(
        (cell + xp.where(is_moving, MOVING.start, STANDING.start), weight),
        (cell + SPEEDS.start, weight * speed_mps),
        (arrival_bin + ARRIVING.start, upstream_weight * is_arriving),
        (xp.arange(arrays.zone_count) * CHANNELS + LONGEST_WAIT, max_waiting_time_s),
        strict=True,
    )
    sums = segment_sum(
        xp.concatenate(values), xp.concatenate(indices), arrays.zone_count * CHANNELS
    )
    return sums.reshape(-1, CHANNELS).astype(xp.float32)


def count_vehicles_within(
    arrays: SensorArrays, detections: ZoneDetections, range_m: float
) -> Float[Array, " zones"]:
    """Returns the vehicle count of each zone within `range_m` upstream of its stop line."""
    is_in_range = (detections.distance_m >= 0) & (detections.distance_m <= range_m)
    return segment_sum(detections.weight * is_in_range, detections.zone_index, arrays.zone_count)
