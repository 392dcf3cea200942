"""Tracks the vehicles inside junctions, and detects conflicts with a pending green."""

from typing import NamedTuple

from jaxtyping import Bool, Float, Int

from tsc.arrays import Array, get_namespace, is_known_false, segment_sum
from tsc.sensors.layout import SensorArrays
from tsc.sensors.rows import compact_rows, select_candidate_rows
from tsc.sensors.vehicles import VehicleArrays

BLOCKED_WAITING_TIME_S = 15.0  # a vehicle that has waited this long is not expected to clear
_MIN_CLEARING_SPEED_MPS = 3.0  # mean speed of a vehicle that accelerates from rest
_VEHICLE_ENTRY_TIME_S = 2.0  # from the start of a green until its traffic reaches a conflict point


class JunctionVehicles(NamedTuple):
    """The last detection of each vehicle between a stop line and the junction's exit."""

    lane_index: Int[Array, " rows"]
    exit_distance_m: Float[Array, " rows"]
    speed_mps: Float[Array, " rows"]
    waiting_time_s: Float[Array, " rows"]
    detection_time_s: Float[Array, " rows"]
    is_valid: Bool[Array, " rows"]


def create_junction_vehicles(arrays: SensorArrays, vehicle_count: int = 0) -> JunctionVehicles:
    """Returns empty junctions. On JAX, `vehicle_count` is the length of `VehicleArrays`."""
    xp = get_namespace(arrays.segment_weight)
    zeros = xp.zeros(vehicle_count)
    return JunctionVehicles(zeros.astype(int), zeros, zeros, zeros, zeros, zeros.astype(bool))


def detect_junction_vehicles(
    arrays: SensorArrays, vehicles: VehicleArrays, time_s: Float[Array, ""] | float
) -> JunctionVehicles:
    """Returns the `vehicles` that are on a junction's internal lanes at `time_s`."""
    xp = get_namespace(vehicles.position_m)
    is_valid = vehicles.is_valid & arrays.junctions.is_junction_lane[vehicles.lane_index]
    rows = select_candidate_rows(is_valid)
    lane_index = vehicles.lane_index[rows]
    return JunctionVehicles(
        lane_index=lane_index,
        exit_distance_m=arrays.junctions.exit_distance_m[lane_index] - vehicles.position_m[rows],
        speed_mps=vehicles.speed_mps[rows],
        waiting_time_s=vehicles.waiting_time_s[rows],
        detection_time_s=xp.zeros(len(rows)) + time_s,
        is_valid=is_valid[rows],
    )


def update_junction_vehicles(
    arrays: SensorArrays,
    previous: JunctionVehicles,
    detected: JunctionVehicles,
    is_unobserved: Bool[Array, " zones"],
    signal_mask: Bool[Array, " signals"],
    time_s: Float[Array, ""] | float,
) -> JunctionVehicles:
    """Returns the `detected` vehicles, and the `previous` ones that are unobserved.

    A missing reading must not end a red extension. An unobserved vehicle is therefore retained
    until its extrapolated position is past the junction's exit.

    Args:
        arrays: The sensor layout.
        previous: The result of the previous update. On JAX it sets the row count of the result.
        detected: The result of `detect_junction_vehicles` at `time_s`.
        is_unobserved: Whether vehicles that came from each zone may be missing from `detected`.
        signal_mask: The signals to update. The others retain their `previous` vehicles.
        time_s: The current time.
    """
    xp = get_namespace(detected.is_valid, previous.is_valid)
    zone_index = arrays.junctions.zone_index
    detected_zones = zone_index[detected.lane_index]
    has_detection = segment_sum(detected.is_valid, detected_zones, arrays.zone_count) > 0
    is_updated = xp.asarray(signal_mask)[arrays.zone_signal_index]
    is_replaced = is_updated & (has_detection | ~is_unobserved)
    is_retained = (
        previous.is_valid
        & ~is_replaced[zone_index[previous.lane_index]]
        & (extrapolate_exit_distance_m(previous, time_s) > 0)
    )
    merged = JunctionVehicles._make(
        map(
            xp.concatenate,
            zip(
                detected._replace(is_valid=detected.is_valid & is_replaced[detected_zones]),
                previous._replace(is_valid=is_retained),
                strict=True,
            ),
        )
    )
    return compact_rows(merged, merged.is_valid, capacity=len(previous.is_valid))


def extrapolate_exit_distance_m(
    vehicles: JunctionVehicles, time_s: Float[Array, ""] | float
) -> Float[Array, " rows"]:
    """Returns the distance to the exit at `time_s`, assuming a constant speed of at least 3 m/s."""
    elapsed_s = time_s - vehicles.detection_time_s
    return vehicles.exit_distance_m - elapsed_s * _compute_clearing_speed_mps(vehicles)


def compute_conflict_mask(
    arrays: SensorArrays,
    vehicles: JunctionVehicles,
    target_phases: Int[Array, " signals"],
    time_to_green_s: Float[Array, " signals"],
    time_s: Float[Array, ""] | float,
) -> Bool[Array, " signals"]:
    """Returns whether each signal's target phase would conflict with a vehicle that is clearing.

    A vehicle conflicts if its link is red in the target phase and it is still inside when the new
    traffic enters. Pedestrians enter as soon as their green starts, and vehicles 2 s later.

    Args:
        arrays: The sensor layout.
        vehicles: The vehicles inside the junctions.
        target_phases: The phase to which each signal is switching.
        time_to_green_s: Time from `time_s` to the start of that phase's green.
        time_s: The current time.
    """
    junctions = arrays.junctions
    signal_index = junctions.signal_index[vehicles.lane_index]
    phase = target_phases[signal_index]
    is_red = junctions.is_red[vehicles.lane_index, phase]
    if is_known_false(is_red):
        return get_namespace(is_red).zeros(arrays.signal_count, bool)
    speed_mps = _compute_clearing_speed_mps(vehicles)
    entry_time_s = _VEHICLE_ENTRY_TIME_S * ~junctions.serves_crossing[signal_index, phase]
    distance_at_green_m = (
        extrapolate_exit_distance_m(vehicles, time_s) - time_to_green_s[signal_index] * speed_mps
    )
    is_conflicting = (
        vehicles.is_valid
        & is_red
        & (vehicles.waiting_time_s < BLOCKED_WAITING_TIME_S)
        & (distance_at_green_m > entry_time_s * speed_mps)
    )
    return segment_sum(is_conflicting, signal_index, arrays.signal_count) > 0


def _compute_clearing_speed_mps(vehicles: JunctionVehicles) -> Float[Array, " rows"]:
    return get_namespace(vehicles.speed_mps).maximum(vehicles.speed_mps, _MIN_CLEARING_SPEED_MPS)
