"""The record in which a back end reports its traffic, and the lane readings derived from it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from tsc.arrays import Array, get_namespace, segment_sum
from tsc.sensors.layout import SensorArrays
from tsc.zones import HALTING_SPEED_MPS


class VehicleArrays(NamedTuple):
    """The vehicles at one instant, in any order.

    A waiting pedestrian is a row on the crossing's lane. Padding rows must have finite values and
    lane indices that are in range.
    """

    vehicle_id: Int[Array, " vehicles"]  # unique, constant over time, and never `PADDING_KEY`
    lane_index: Int[Array, " vehicles"]  # see `index_monitored_lanes`
    position_m: Float[Array, " vehicles"]  # from the start of the lane to the front bumper
    speed_mps: Float[Array, " vehicles"]
    waiting_time_s: Float[Array, " vehicles"]  # since the vehicle last moved
    time_loss_s: Float[Array, " vehicles"]  # since the previous decision
    is_valid: Bool[Array, " vehicles"]  # False for padding rows


class SlotVehicleArrays(VehicleArrays):
    """`VehicleArrays` on JAX in which a vehicle retains its row from one decision to the next.

    The sensor functions then match the vehicles of two decisions without sorting.
    """


def get_slot_count(vehicles: VehicleArrays) -> int | None:
    """Returns the row count of `SlotVehicleArrays` on JAX, and otherwise None.

    On NumPy, detections omit the invalid rows, so they have no block for each slot.
    """
    has_slots = (
        isinstance(vehicles, SlotVehicleArrays) and get_namespace(vehicles.is_valid) is not np
    )
    return len(vehicles.is_valid) if has_slots else None


def compute_lane_readings(
    arrays: SensorArrays, vehicles: VehicleArrays
) -> Float[Array, "2 network_lanes"]:
    """Returns the halted vehicle count and the mean speed in m/s on each of `Network.lanes`.

    The mean speed on an empty lane is its speed limit.
    """
    xp = get_namespace(vehicles.speed_mps)
    speed_mps = vehicles.speed_mps

    def sum_by_lane(values: Array) -> Array:
        sums = segment_sum(values * vehicles.is_valid, vehicles.lane_index, len(arrays.is_internal))
        return sums[: len(arrays.speed_limit_mps)]

    counts = sum_by_lane(1.0)
    mean_speed_mps = xp.where(
        counts > 0, sum_by_lane(speed_mps) / xp.maximum(counts, 1), arrays.speed_limit_mps
    )
    return xp.stack([sum_by_lane(speed_mps < HALTING_SPEED_MPS), mean_speed_mps]).astype(xp.float32)
