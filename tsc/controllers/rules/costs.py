"""Rules that adjust a scorer's costs: aging and hysteresis."""

import numpy as np
from jaxtyping import Float

from tsc.arrays import Array, get_namespace, is_known_false, segment_sum
from tsc.controllers.rules.interface import PhaseCosts, declare_rule
from tsc.sensors.snapshot import SensorInput
from tsc.simulator import Observation, convert_to_float16
from tsc.zones import LONGEST_WAIT, QUEUED


@declare_rule("cost", SensorInput.ZONES)
def apply_aging(
    observation: Observation,
    phase_costs: PhaseCosts,
    *,
    threshold_s: float,
    interval_s: float,
    max_increase: float,
) -> PhaseCosts:
    """Multiplies each zone's costs by 1 + clip((wait − threshold_s) / interval_s, 0, max_increase).

    `wait` is the zone's longest waiting time, in the precision of `ObservationFeatures`. Without
    this rule, a discounted Q can defer a costly switch indefinitely. If the scorer has no
    `zone_costs`, they are estimated from the queues.
    """
    waiting_times_s = convert_to_float16(observation.sensors.zones()[:, LONGEST_WAIT])
    excess_s = waiting_times_s.astype(np.float32) - threshold_s
    if is_known_false(excess_s > 0):
        return phase_costs
    costs, zone_costs = phase_costs
    if zone_costs is None:
        zone_costs = _estimate_zone_costs(observation, costs)
    xp, phase_count = get_namespace(excess_s, zone_costs, costs), costs.shape[1]
    increase = xp.clip(excess_s / interval_s, 0, max_increase)
    added_costs = increase[:, None] * xp.where(xp.isfinite(zone_costs), zone_costs, 0)
    signal_index = observation.sensors.arrays.zone_signal_index
    action_index = signal_index[:, None] * phase_count + xp.arange(phase_count)
    totals = segment_sum(added_costs.ravel(), action_index.ravel(), costs.size)
    return PhaseCosts(costs + totals.reshape(costs.shape), zone_costs + added_costs)


@declare_rule("cost", SensorInput.NONE)
def apply_hysteresis(
    observation: Observation, phase_costs: PhaseCosts, *, threshold: float
) -> PhaseCosts:
    """Subtracts `threshold` from the cost of each signal's current phase.

    A smaller saving from a switch is within a Q-network's prediction error.
    """
    is_current = observation.phases[:, None] == np.arange(phase_costs.costs.shape[1])
    return phase_costs._replace(costs=phase_costs.costs - threshold * is_current)


def _estimate_zone_costs(
    observation: Observation, costs: Float[Array, "signals phases"]
) -> Float[Array, "zones phases"]:
    """Divides the range of each signal's finite costs among its zones, by their queue lengths.

    A zone's part counts in each phase in proportion to the fraction of its traffic that has red.
    """
    arrays = observation.sensors.arrays
    queue_lengths = observation.sensors.zones()[:, QUEUED].sum(axis=1)
    xp, signal_index = get_namespace(costs, queue_lengths), arrays.zone_signal_index
    max_costs = xp.where(xp.isfinite(costs), costs, -np.inf).max(axis=1)
    signal_queue_lengths = segment_sum(queue_lengths, signal_index, arrays.signal_count)
    vehicle_costs = (max_costs - costs.min(axis=1)) / xp.maximum(signal_queue_lengths, 1)
    return (queue_lengths * vehicle_costs[signal_index])[:, None] * (1 - arrays.green_fraction)
