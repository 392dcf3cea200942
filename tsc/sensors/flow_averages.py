"""Exponential moving averages of each zone's outflow, inflow, queue and green fraction."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from tsc.arrays import Array, get_namespace, segment_sum
from tsc.flows import GREEN, RECENT_SHAPE, SPANS_S
from tsc.sensors.faults import DetectorNoise
from tsc.sensors.layout import SensorArrays
from tsc.sensors.rows import PADDING_KEY, contains_keys
from tsc.sensors.vehicles import VehicleArrays, get_slot_count
from tsc.sensors.zone_features import ZoneDetections


class UpstreamDetections(NamedTuple):
    """The vehicles upstream of each stop line."""

    # Identifies a vehicle and a signal, so that a lane change is neither inflow nor outflow.
    key: Int[Array, " detections"]
    zone_index: Int[Array, " detections"]
    weight: Float[Array, " detections"]  # 0 for padding


class FlowState(NamedTuple):
    """The flow averages at one decision, and what their next update needs."""

    recent: Float[Array, "zones 4 spans"]  # the averages, in the layout of `tsc.flows`
    passed: Float[Array, " zones"]  # outflow since the previous decision, in vehicles; no faults
    was_missing: Bool[Array, " zones"]
    upstream: UpstreamDetections


def create_flow_state(arrays: SensorArrays, vehicle_count: int = 0) -> FlowState:
    """Returns averages of 0. On JAX, `vehicle_count` is the length of `VehicleArrays`."""
    xp = get_namespace(arrays.segment_weight)
    row_count = vehicle_count * arrays.segment_weight.shape[1]
    return FlowState(
        recent=xp.zeros((arrays.zone_count, *RECENT_SHAPE)),
        passed=xp.zeros(arrays.zone_count),
        was_missing=xp.zeros(arrays.zone_count, bool),
        upstream=UpstreamDetections(
            xp.full(row_count, PADDING_KEY, int), xp.zeros(row_count, int), xp.zeros(row_count)
        ),
    )


def update_flow_averages(
    arrays: SensorArrays,
    state: FlowState,
    vehicles: VehicleArrays,
    detections: ZoneDetections,
    queue_lengths: Float[Array, " zones"],
    phases: Int[Array, " signals"],
    elapsed_s: Float[Array, ""] | float,
    noise: DetectorNoise | None = None,
) -> FlowState:
    """Returns the state with recent = sample + exp(-elapsed_s / SPANS_S) * (recent - sample).

    Args:
        arrays: The sensor layout.
        state: The state at the previous decision.
        vehicles: The vehicles at this decision.
        detections: The result of `detect_vehicles` for `vehicles`.
        queue_lengths: Halted vehicles that each zone reports, with faults applied.
        phases: The phases that were active since the previous decision.
        elapsed_s: Time since the previous decision. It is 0 at the first decision, which only
            records the vehicles.
        noise: Detector faults. A zone's traffic averages are held constant if its reading is
            missing at either decision.
    """
    xp = get_namespace(queue_lengths, detections.weight)
    upstream = _select_upstream_detections(arrays, vehicles, detections)
    slot_count = get_slot_count(vehicles)
    outflow = _count_unmatched(state.upstream, upstream, arrays.zone_count, slot_count)
    inflow = _count_unmatched(upstream, state.upstream, arrays.zone_count, slot_count)
    interval_s = elapsed_s + (elapsed_s == 0)
    outflow_per_s, inflow_per_s = outflow / interval_s, inflow / interval_s
    decay, was_missing = xp.exp(-elapsed_s / SPANS_S), state.was_missing
    if noise is not None:
        outflow_per_s = outflow_per_s * noise.scalar_gain
        inflow_per_s = inflow_per_s * noise.scalar_gain
        is_traffic_quantity = np.arange(RECENT_SHAPE[0]) != GREEN
        is_held = (noise.is_missing | was_missing)[:, None] & is_traffic_quantity
        decay = xp.where(is_held[..., None], 1.0, decay)
        was_missing = noise.is_missing & (elapsed_s > 0)
    zone_phases = phases[arrays.zone_signal_index]
    green_fraction = arrays.green_fraction[xp.arange(arrays.zone_count), zone_phases]
    sample = xp.asarray([outflow_per_s, inflow_per_s, queue_lengths, green_fraction]).T[..., None]
    return FlowState(sample + decay * (state.recent - sample), outflow, was_missing, upstream)


def _select_upstream_detections(
    arrays: SensorArrays, vehicles: VehicleArrays, detections: ZoneDetections
) -> UpstreamDetections:
    vehicle_index, zone_index, distance_m, weight = detections
    weight = weight * ((distance_m >= 0) & arrays.is_vehicle_zone[zone_index])
    signal_index = arrays.zone_signal_index[zone_index]
    key = vehicles.vehicle_id[vehicle_index] * arrays.signal_count + signal_index
    key = get_namespace(key).where(weight > 0, key, PADDING_KEY)
    return UpstreamDetections(key, zone_index, weight)


def _count_unmatched(
    detections: UpstreamDetections,
    reference: UpstreamDetections,
    zone_count: int,
    slot_count: int | None,
) -> Float[Array, " zones"]:
    """Sums the weights of the `detections` whose keys do not occur in `reference`."""
    is_unmatched = ~contains_keys(reference.key, detections.key, slot_count)
    return segment_sum(detections.weight * is_unmatched, detections.zone_index, zone_count)
