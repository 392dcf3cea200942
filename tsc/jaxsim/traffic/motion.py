"""Chooses each vehicle's speed for one step, and moves it along its path."""

import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, UInt32

from tsc.arrays import Array
from tsc.jaxsim.indexing import (
    materialize,
    scatter_min,
    take,
    take_columns,
    take_elements,
    take_rows,
)
from tsc.jaxsim.records import FAR_M, NEVER_S, LaneArrays, PathArrays, ScenarioArrays, TypeArrays
from tsc.jaxsim.traffic import junctions, krauss
from tsc.jaxsim.traffic.junctions import Gate
from tsc.jaxsim.traffic.lookahead import SIGNAL_SETBACK_M, LaneEntries, Lookahead, look_ahead
from tsc.jaxsim.traffic.slots import (
    ARRIVED,
    DRIVING,
    PENDING,
    Departures,
    Stream,
    Vehicles,
    sample_uniform,
    take_slots,
)
from tsc.zones import HALTING_SPEED_MPS

_YIELD_SETBACK_M = 0.1
_EMERGENCY_DECELERATION_RATIO = 2.0
_GAP_MARGIN_S = 1.0  # from leaving a junction to the arrival of a foe
_IMPATIENCE_WAIT_S = 60.0  # the accepted gap shrinks by (waiting time / this value) ** 2 seconds
_MIN_SPEED_MPS = 1e-3
_MIN_GAP_S = 1.5  # a foe that arrives sooner cannot brake
_DEADLOCK_WAIT_S = 8.0
_DEADLOCK_RELEASE_PROBABILITY = 0.2
_ARRIVAL_TOLERANCE_M = 0.1


def move_vehicles(
    arrays: ScenarioArrays,
    vehicles: Vehicles,
    drivers: TypeArrays,
    departures: Departures,
    colors: Int[Array, " lanes"],
    seed: UInt32[Array, ""],
) -> Vehicles:
    """Returns the vehicles after one step, in which each lane's entry shows its `colors`."""
    step_s, lanes = arrays.settings.step_s, arrays.lanes
    lane_count, path = len(lanes.length_m), take_rows(arrays.paths, vehicles.path)
    position_m, speed_mps = vehicles.position_m, vehicles.speed_mps
    is_driving = vehicles.status == DRIVING
    lane = jnp.where(is_driving, path.lane, 0)
    braking_m = krauss.compute_braking_distance_m(speed_mps, drivers.deceleration_mps2, step_s)
    rears = junctions.pack_rears(vehicles, drivers, step_s)
    leaving_rears = junctions.find_leaving_rears(lane_count, vehicles, drivers, rears, is_driving)
    last_rears = scatter_min(leaving_rears, lane, rears, lane > 0)
    obstacles_m = junctions.find_obstacles_m(arrays.conflicts, last_rears)
    room_m, has_queue = junctions.measure_lane_room_m(
        lanes, lane * ~drivers.is_pedestrian, vehicles, drivers, leaving_rears
    )
    halt_m = jnp.minimum(junctions.unpack_rears(last_rears).halt_m, obstacles_m)
    gates = junctions.compute_gates(lanes, colors)
    entries = LaneEntries(gates, lanes.keeps_clear, has_queue, room_m, halt_m)
    ahead = look_ahead(arrays, vehicles, drivers, entries, braking_m)

    leader = junctions.unpack_rears(take_slots(rears, vehicles.leader, take(leaving_rears, lane)))
    own_obstacle_m = take(obstacles_m, lane)
    own_obstacle_m = jnp.where(own_obstacle_m > position_m, own_obstacle_m, FAR_M)
    leader_m = jnp.minimum(jnp.minimum(leader.halt_m, own_obstacle_m) - position_m, ahead.leader_m)
    leader_m = jnp.where(drivers.is_pedestrian, FAR_M, leader_m - drivers.min_gap_m)
    following_mps = krauss.compute_following_speed_mps(leader_m, drivers, step_s)
    desired_mps = materialize(krauss.compute_desired_speed_mps(drivers, path.speed_limit_mps))
    is_announced = is_driving & (following_mps >= HALTING_SPEED_MPS)
    is_announced &= ~_select_giving_way(vehicles, departures, ahead, seed)
    foe_arrivals_s = _predict_foe_arrivals_s(
        arrays, vehicles, drivers, ahead, is_announced, desired_mps
    )
    yield_m = _accept_gaps(arrays.lanes, vehicles, drivers, ahead, foe_arrivals_s)
    stop_m = materialize(
        jnp.minimum(ahead.stop_m, jnp.maximum(yield_m - _YIELD_SETBACK_M, braking_m))
    )

    slowdown_mps = krauss.compute_approach_speed_mps(
        path.slowdown_m - position_m,
        krauss.compute_desired_speed_mps(drivers, path.slowdown_mps),
        drivers.deceleration_mps2,
        step_s,
    )
    reduction_mps = drivers.deceleration_mps2 * step_s
    free_mps = jnp.minimum(jnp.minimum(desired_mps, slowdown_mps), vehicles.merge_speed_mps)
    free_mps = jnp.clip(
        free_mps, speed_mps - reduction_mps, speed_mps + drivers.acceleration_mps2 * step_s
    )
    min_following_mps = speed_mps - _EMERGENCY_DECELERATION_RATIO * reduction_mps
    safe_mps = jnp.minimum(
        jnp.minimum(free_mps, jnp.maximum(following_mps, min_following_mps)),
        krauss.compute_safe_speed_mps(stop_m, drivers.deceleration_mps2, step_s, step_s),
    )
    safe_mps = materialize(safe_mps)
    dawdling = drivers.imperfection * sample_uniform(seed, Stream.DAWDLING, departures.trip_index)
    new_speed_mps = safe_mps - step_s * dawdling * jnp.minimum(safe_mps, drivers.acceleration_mps2)
    new_speed_mps = jnp.maximum(new_speed_mps, jnp.minimum(safe_mps, speed_mps - reduction_mps))
    max_position_m = jnp.where(drivers.is_pedestrian, FAR_M, leader.position_m)
    new_position_m = jnp.minimum(
        position_m + new_speed_mps * step_s, jnp.minimum(max_position_m, path.horizon_m)
    )
    new_position_m = jnp.where(is_driving, jnp.maximum(new_position_m, position_m), position_m)
    moved = _advance_paths(arrays, vehicles, drivers, path, ahead, new_position_m, last_rears)
    moved = moved._replace(is_held=stop_m <= path.length_m - position_m)
    return materialize(_update_trip_totals(moved, drivers, is_driving, desired_mps, step_s))


def _select_giving_way(
    vehicles: Vehicles, departures: Departures, ahead: Lookahead, seed: UInt32[Array, ""]
) -> Bool[Array, " slots"]:
    """Vehicles that wait for each other, as at priority to the right, give way at random."""
    is_waiting = (vehicles.waiting_time_s > _DEADLOCK_WAIT_S) & (ahead.yield_m < SIGNAL_SETBACK_M)
    sample = sample_uniform(seed, Stream.PRIORITY, departures.trip_index)
    return is_waiting & (sample < _DEADLOCK_RELEASE_PROBABILITY)


def _predict_foe_arrivals_s(
    arrays: ScenarioArrays,
    vehicles: Vehicles,
    drivers: TypeArrays,
    ahead: Lookahead,
    is_announced: Bool[Array, " slots"],
    desired_mps: Float[Array, " slots"],
) -> Float[Array, " lanes"]:
    """Returns `compute_foe_arrivals_s`, assuming that each announced vehicle accelerates."""
    paths, acceleration_mps2 = arrays.paths, drivers.acceleration_mps2
    distance_m = take_columns(paths.priority_start_m, vehicles.path) - vehicles.position_m
    arrival_s = krauss.compute_travel_time_s(
        distance_m, vehicles.speed_mps, desired_mps, acceleration_mps2
    )
    arrival_s = jnp.where(distance_m < materialize(is_announced * ahead.stop_m), arrival_s, NEVER_S)
    lane = take_columns(paths.priority_lane, vehicles.path)
    return junctions.compute_foe_arrivals_s(
        arrays.conflicts, len(arrays.lanes.length_m), lane.ravel(), materialize(arrival_s).ravel()
    )


def _accept_gaps(
    lanes: LaneArrays,
    vehicles: Vehicles,
    drivers: TypeArrays,
    ahead: Lookahead,
    foe_arrivals_s: Float[Array, " lanes"],
) -> Float[Array, " slots"]:
    """Returns the distance to the first lane that each vehicle may not enter yet.

    A vehicle accepts a gap if it can leave the junction `_GAP_MARGIN_S` before a foe enters it.
    """
    lane = take_rows(lanes, ahead.yield_lane)
    max_mps = krauss.compute_desired_speed_mps(drivers, lane.speed_limit_mps)
    gain = 2 * drivers.acceleration_mps2  # of the squared speed, per meter
    entry_mps = jnp.minimum(jnp.sqrt(vehicles.speed_mps**2 + gain * ahead.yield_m), max_mps)
    exit_mps = jnp.minimum(jnp.sqrt(entry_mps**2 + gain * lane.length_m), max_mps)
    exit_s = 2 * ahead.yield_m / (vehicles.speed_mps + entry_mps + _MIN_SPEED_MPS)
    exit_s += 2 * (lane.length_m + drivers.length_m) / (entry_mps + exit_mps)
    impatience_s = (vehicles.waiting_time_s / _IMPATIENCE_WAIT_S) ** 2
    gap_s = jnp.maximum(exit_s + _GAP_MARGIN_S - impatience_s, _MIN_GAP_S)
    is_visible = (ahead.yield_gate == Gate.YIELD) | (ahead.yield_m <= lane.visibility_m)
    has_stopped = (vehicles.waiting_time_s > 0) & (ahead.yield_m < 2 * SIGNAL_SETBACK_M)
    is_ready = jnp.where(ahead.yield_gate == Gate.STOP_AND_YIELD, has_stopped, is_visible)
    may_enter = is_ready & (take(foe_arrivals_s, ahead.yield_lane) > gap_s)
    return jnp.where(may_enter, ahead.second_yield_m, ahead.yield_m)


def _advance_paths(
    arrays: ScenarioArrays,
    vehicles: Vehicles,
    drivers: TypeArrays,
    path: PathArrays,
    ahead: Lookahead,
    position_m: Float[Array, " slots"],
    last_rears: Int[Array, " lanes"],
) -> Vehicles:
    """Moves the vehicles to `position_m`, which may be on a following lane.

    One vehicle per step may enter a lane, and only behind the last one on it. Any other stays at
    the end of its own lane, so vehicles never overlap even where the right of way fails.
    """
    paths, slot, position_m = arrays.paths, jnp.arange(len(position_m)), materialize(position_m)
    hop_count = materialize(
        sum((position_m > start_m).astype(int) for start_m in ahead.hop_start_m)
    )
    hop, previous_hop = jnp.maximum(hop_count - 1, 0), jnp.maximum(hop_count - 2, 0)
    new_path, new_lane, start_m = (
        take_elements(table, vehicles.path, hop)
        for table in (paths.hop_path, paths.hop_lane, paths.hop_start_m)
    )
    is_claiming = (hop_count > 0) & ~drivers.is_pedestrian
    first_slots = scatter_min(jnp.full(len(last_rears), len(slot)), new_lane, slot, is_claiming)
    room_m = junctions.unpack_rears(take(last_rears, new_lane)).position_m
    room_m = jnp.where(drivers.is_pedestrian, FAR_M, room_m)
    is_first = drivers.is_pedestrian | (take(first_slots, new_lane) == slot)
    enters = materialize((hop_count > 0) & is_first & (room_m > 0))
    position_m = materialize(
        jnp.minimum(position_m, jnp.where(enters, start_m + room_m, path.length_m))
    )
    has_arrived = (vehicles.status == DRIVING) & (
        position_m > path.arrival_m - _ARRIVAL_TOLERANCE_M
    )
    previous_lane = take_elements(paths.hop_lane, vehicles.path, previous_hop)
    previous_lane = jnp.where(hop_count > 1, previous_lane, path.lane)
    previous_lane = materialize(jnp.where(enters, previous_lane, vehicles.previous_lane))
    speed_mps = materialize((position_m - vehicles.position_m) / arrays.settings.step_s)
    return vehicles._replace(
        status=jnp.where(has_arrived, ARRIVED, vehicles.status),
        path=jnp.where(enters, new_path, vehicles.path),
        position_m=jnp.where(enters, position_m - start_m, position_m),
        speed_mps=speed_mps,
        is_accelerating=speed_mps > vehicles.speed_mps,
        previous_lane=previous_lane,
        previous_length_m=take(arrays.lanes.length_m, previous_lane),
    )


def _update_trip_totals(
    vehicles: Vehicles,
    drivers: TypeArrays,
    is_driving: Bool[Array, " slots"],
    desired_mps: Float[Array, " slots"],
    step_s: float,
) -> Vehicles:
    """As in SUMO, time at a scheduled stop counts as neither waiting nor time loss."""
    has_departed = is_driving | ((vehicles.status == PENDING) & (vehicles.insertion_s < NEVER_S))
    is_under_way = has_departed & (vehicles.dwell_time_s == 0)
    is_under_way &= is_driving | (vehicles.teleport_time_s == 0)
    is_waiting = is_under_way & (vehicles.speed_mps < HALTING_SPEED_MPS)
    loss = jnp.where(drivers.is_pedestrian, is_waiting, 1 - vehicles.speed_mps / desired_mps)
    return vehicles._replace(
        waiting_time_s=is_waiting * (vehicles.waiting_time_s + step_s),
        travel_time_s=vehicles.travel_time_s + step_s * has_departed,
        time_loss_s=vehicles.time_loss_s + step_s * is_under_way * jnp.maximum(loss, 0),
        halt_count=vehicles.halt_count + (is_waiting & (vehicles.waiting_time_s == 0)),
    )
