"""Rules that mask phases, to prevent or resolve gridlock inside a junction."""

from tsc.arrays import Array, get_namespace, is_known_false, segment_sum
from tsc.controllers.rules.interface import PhaseCosts, declare_rule
from tsc.flows import LEAVING
from tsc.sensors.snapshot import SensorInput
from tsc.simulator import Observation
from tsc.zones import LONGEST_WAIT


@declare_rule("mask", SensorInput.JUNCTIONS)
def apply_gridlock_mask(
    observation: Observation,
    phase_costs: PhaseCosts,
    *,
    slow_speed_fraction: float,
    blocked_waiting_time_s: float,
    timeout_s: float,
) -> PhaseCosts:
    """Excludes the phases that would cause gridlock if they were requested now.

    Such a phase ends the green of both a permissive turning vehicle and a slow vehicle with
    priority. The first then moves, the second stops for it, and the new traffic blocks both.

    Args:
        observation: The current decision.
        phase_costs: The costs to exclude phases from.
        slow_speed_fraction: A vehicle is slow below this fraction of the speed limit.
        blocked_waiting_time_s: A vehicle that has waited this long is not expected to clear.
        timeout_s: Green time after which nothing is excluded.
    """
    arrays, vehicles = observation.sensors.arrays, observation.sensors.get_junction_vehicles()
    junctions, lane_index = arrays.junctions, vehicles.lane_index
    if not len(lane_index):  # on NumPy, empty junctions have no rows
        return phase_costs
    signal_index = junctions.signal_index[lane_index]
    phase, phase_count = observation.phases[signal_index], junctions.is_red.shape[1]
    is_permissive = junctions.is_permissive[lane_index, phase]
    if is_known_false(is_permissive):
        return phase_costs
    is_clearing = vehicles.is_valid & (vehicles.waiting_time_s < blocked_waiting_time_s)
    loses_green = junctions.is_red[lane_index] & is_clearing[:, None]
    xp = get_namespace(lane_index)
    action_index = (signal_index[:, None] * phase_count + xp.arange(phase_count)).ravel()

    def find_phases_ending_green(vehicle_mask: Array) -> Array:
        values = (loses_green & vehicle_mask[:, None]).ravel()
        return segment_sum(values, action_index, arrays.signal_count * phase_count) > 0

    is_slow = vehicles.speed_mps < slow_speed_fraction * junctions.speed_limit_mps[lane_index]
    ends_permissive = find_phases_ending_green(is_permissive)
    ends_protected = find_phases_ending_green(junctions.is_protected[lane_index, phase] & is_slow)
    ends_both = (ends_permissive & ends_protected).reshape(-1, phase_count)
    return phase_costs.exclude_phases(ends_both & (observation.held_s < timeout_s)[:, None])


@declare_rule("mask", SensorInput.JUNCTIONS)
def apply_crossing_mask(
    observation: Observation, phase_costs: PhaseCosts, *, yielding_speed_mps: float
) -> PhaseCosts:
    """Excludes the phases that would only open a crossing in front of a turning vehicle.

    A moving vehicle may have passed its yield point, and would then stop in a conflicting lane.

    Args:
        observation: The current decision.
        phase_costs: The costs to exclude phases from.
        yielding_speed_mps: A slower vehicle inside a junction is treated as turning.
    """
    arrays, vehicles = observation.sensors.arrays, observation.sensors.get_junction_vehicles()
    junctions, lane_index, phases = arrays.junctions, vehicles.lane_index, observation.phases
    if not len(lane_index):
        return phase_costs
    signals = get_namespace(phases, lane_index).arange(arrays.signal_count)
    opens_crossing = junctions.only_opens_crossing[signals, phases]
    if is_known_false(opens_crossing):
        return phase_costs
    signal_index = junctions.signal_index[lane_index]
    is_permissive = junctions.is_permissive[lane_index, phases[signal_index]]
    is_turning = vehicles.is_valid & (is_permissive | (vehicles.speed_mps < yielding_speed_mps))
    has_turning_vehicle = segment_sum(is_turning, signal_index, arrays.signal_count) > 0
    return phase_costs.exclude_phases(opens_crossing & has_turning_vehicle[:, None])


@declare_rule("mask", SensorInput.ZONES | SensorInput.FLOWS)
def apply_stall_mask(
    observation: Observation,
    phase_costs: PhaseCosts,
    *,
    waiting_time_s: float,
    outflow_per_s: float,
    green_time_s: float,
) -> PhaseCosts:
    """Excludes all phases except the program's next one, for each signal that is stalled.

    Sensors do not know routes, so only cycling through the phases finds the one that the first
    vehicle needs.

    Args:
        observation: The current decision.
        phase_costs: The costs to exclude phases from.
        waiting_time_s: A stalled signal has a vehicle that has waited at least this long.
        outflow_per_s: Its shortest average of the outflow is below this value.
        green_time_s: Its current phase has been green for at least this long.
    """
    sensors, phases = observation.sensors, observation.phases
    has_long_wait = sensors.zones()[:, LONGEST_WAIT] >= waiting_time_s
    if is_known_false(has_long_wait):
        return phase_costs
    signal_index, signal_count = sensors.arrays.zone_signal_index, sensors.arrays.signal_count
    zone_outflows_per_s = sensors.flows(phases).recent[:, LEAVING, 0]
    is_stalled = (
        (segment_sum(zone_outflows_per_s, signal_index, signal_count) < outflow_per_s)
        & (segment_sum(has_long_wait, signal_index, signal_count) > 0)
        & (observation.held_s >= green_time_s)
    )
    next_phases = (phases + 1) % sensors.arrays.junctions.program_phase_count
    all_phases = get_namespace(next_phases).arange(phase_costs.costs.shape[1])
    return phase_costs.exclude_phases(is_stalled[:, None] & (all_phases != next_phases[:, None]))
