"""The costs that training minimizes. They use ground truth, so detector faults do not apply."""

from functools import partial
from typing import NamedTuple

from jaxtyping import Float, Int

from tsc.arrays import Array, get_namespace, segment_sum
from tsc.sensors.layout import SensorArrays
from tsc.sensors.rows import PADDING_KEY, contains_keys, look_up_values
from tsc.sensors.vehicles import VehicleArrays, get_slot_count
from tsc.sensors.zone_features import ZoneDetections


class DelayAttribution(NamedTuple):
    """The zones to which each vehicle's time loss is attributed, at one decision."""

    vehicle_id: Int[Array, " detections"]
    zone_index: Int[Array, " detections"]
    fraction: Float[Array, " detections"]  # sums to 1 for each vehicle; 0 for padding


def compute_delay_attribution(
    arrays: SensorArrays, vehicles: VehicleArrays, detections: ZoneDetections
) -> DelayAttribution:
    """Divides each vehicle among the zones in which it is upstream or inside the junction.

    The weights are normalized, because a queue also delays vehicles that turn off before the
    signal.

    Args:
        arrays: The sensor layout.
        vehicles: The vehicles at one decision.
        detections: The result of `detect_vehicles` for `vehicles`.
    """
    vehicle_index, zone_index, distance_m, weight = detections
    xp = get_namespace(weight)
    weight = weight * ((distance_m >= 0) | arrays.is_internal[vehicles.lane_index][vehicle_index])
    is_valid = weight > 0
    total_weight = segment_sum(weight, vehicle_index, len(vehicles.is_valid))[vehicle_index]
    vehicle_id = xp.where(is_valid, vehicles.vehicle_id[vehicle_index], PADDING_KEY)
    return DelayAttribution(vehicle_id, zone_index, weight / xp.where(is_valid, total_weight, 1))


def compute_zone_delays(
    arrays: SensorArrays,
    vehicles: VehicleArrays,
    previous: DelayAttribution,
    current: DelayAttribution,
) -> Float[Array, " zones"]:
    """Returns the time loss of each zone since the previous decision, in vehicle-seconds.

    Args:
        arrays: The sensor layout.
        vehicles: The vehicles at this decision, including those that have left all zones.
        previous: The attribution at the previous decision, which takes precedence.
        current: The attribution at this decision. It applies to pedestrians, and to vehicles that
            do not occur in `previous`.
    """
    xp = get_namespace(vehicles.time_loss_s)
    previous_ids = xp.where(
        arrays.is_vehicle_zone[previous.zone_index], previous.vehicle_id, PADDING_KEY
    )
    slot_count = get_slot_count(vehicles)
    is_new = ~contains_keys(previous_ids, current.vehicle_id, slot_count)
    look_up_time_loss_s = partial(
        look_up_values,
        xp.where(vehicles.is_valid, vehicles.vehicle_id, PADDING_KEY),
        vehicles.time_loss_s * vehicles.is_valid,
    )
    queries = [previous_ids, current.vehicle_id]
    if slot_count:
        time_loss_s = xp.concatenate([look_up_time_loss_s(ids, slot_count) for ids in queries])
    else:
        time_loss_s = look_up_time_loss_s(xp.concatenate(queries))
    fraction = xp.concatenate([previous.fraction, current.fraction * is_new])
    zone_index = xp.concatenate([previous.zone_index, current.zone_index])
    return segment_sum(fraction * time_loss_s, zone_index, arrays.zone_count)


def compute_costs(
    arrays: SensorArrays, lane_index: Int[Array, " rows"], waiting_time_s: Float[Array, " rows"]
) -> Float[Array, " signals"]:
    """Returns the paper's cost: the total waiting time on each signal's incoming lanes.

    Args:
        arrays: The sensor layout.
        lane_index: The lane of each row. A row is one vehicle, or the total of one lane.
        waiting_time_s: Time since the vehicle last moved; 0 for padding.
    """
    lane_totals_s = segment_sum(waiting_time_s, lane_index, len(arrays.is_internal))
    zone_totals_s = lane_totals_s[arrays.zone_lane_index] * arrays.is_vehicle_zone
    return segment_sum(zone_totals_s, arrays.zone_signal_index, arrays.signal_count)
