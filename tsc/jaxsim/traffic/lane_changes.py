"""Lane changes and insertions. Both need a safe gap between a leader and a follower."""

import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, UInt32

from tsc.arrays import Array
from tsc.jaxsim.indexing import materialize, scatter_min, scatter_set, take, take_rows
from tsc.jaxsim.records import FAR_M, NEVER_S, PathArrays, ScenarioArrays, SpeedRule, TypeArrays
from tsc.jaxsim.traffic import cells, junctions, krauss
from tsc.jaxsim.traffic.gaps import Gap, find_gaps, open_gaps
from tsc.jaxsim.traffic.incentives import select_adjacent_paths, update_incentives
from tsc.jaxsim.traffic.slots import (
    DRIVING,
    MAX_KEY_PREFIX,
    NO_KEY,
    NO_SLOT,
    PENDING,
    Departures,
    Stream,
    Vehicles,
    pack_slots,
    sample_uniform,
    take_slots,
    unpack_slots,
)

_MIN_ENTRANT_SPACING_M = 30.0  # between an insertion and a lane change in the same step
_DEADLOCK_WAIT_S = 2.0
_TIME_TOLERANCE_S = 1e-3


def change_lanes(
    arrays: ScenarioArrays,
    vehicles: Vehicles,
    drivers: TypeArrays,
    departures: Departures,
    cell_slots: Int[Array, " cells"],
    step: Int[Array, ""],
    seed: UInt32[Array, ""],
) -> tuple[Vehicles, Int[Array, " cells"]]:
    """Returns the vehicles after the lane changes and insertions of `step`, with their leaders.

    `cell_slots` is the buffer of `cells.Occupancy.slots`, which is returned for reuse.
    """
    step_s, lanes, path = (
        arrays.settings.step_s,
        arrays.lanes,
        take_rows(arrays.paths, vehicles.path),
    )
    is_due = (vehicles.status == PENDING) & (vehicles.dwell_time_s == 0)
    is_due = materialize(is_due & (departures.departure_s <= step * step_s + _TIME_TOLERANCE_S))
    is_new = is_due & (vehicles.insertion_s == NEVER_S)
    depart_position_m = _sample_depart_positions_m(drivers, departures, path, seed)
    position_m = materialize(jnp.where(is_new, depart_position_m, vehicles.position_m))
    vehicles = vehicles._replace(position_m=position_m)
    is_driving = materialize((vehicles.status == DRIVING) & ~drivers.is_pedestrian)
    is_inserting = is_due & ~drivers.is_pedestrian

    own_cell = materialize(cells.compute_cells(arrays.cells, path, position_m))
    occupancy = cells.fill_cells(arrays.cells, cell_slots, own_cell, is_driving)
    own_leader = cells.find_next_slot(occupancy, own_cell + 1, path.last_cell)
    rears = junctions.pack_rears(vehicles, drivers, step_s)
    adjacent_path = select_adjacent_paths(path, step) * is_driving
    target_path = materialize(jnp.where(is_inserting, vehicles.path, adjacent_path))
    target = take_rows(arrays.paths, target_path)
    gap = find_gaps(arrays, vehicles, drivers, path, target, occupancy, rears, is_driving)
    own_leader_rear = junctions.unpack_rears(take_slots(rears, own_leader, junctions.NO_REAR))
    vehicles, wants_change, is_urgent = update_incentives(
        vehicles, drivers, path, target, gap, own_leader_rear, target_path * is_driving, step_s
    )

    desired_mps = krauss.compute_desired_speed_mps(drivers, path.speed_limit_mps)
    insertion_mps = jnp.minimum(departures.depart_speed_mps, desired_mps)
    is_reduced = (departures.speed_rule != SpeedRule.EXACT) & (gap.safe_mps < insertion_mps)
    insertion_mps = jnp.where(is_reduced & is_inserting, gap.safe_mps, insertion_mps)
    speed_mps = materialize(jnp.where(is_due, insertion_mps, vehicles.speed_mps))
    braking_m = krauss.compute_braking_distance_m(speed_mps, drivers.deceleration_mps2, step_s)
    follower_safe_mps = krauss.compute_following_speed_mps(
        gap.follower_gap_m + braking_m, gap.follower_driver, step_s
    )
    is_safe = (gap.leader_gap_m >= 0) & (speed_mps <= gap.safe_mps)
    is_safe &= (gap.follower_gap_m >= 0) & (gap.follower_mps <= follower_safe_mps)
    is_safe = materialize(is_safe)
    is_changing, is_first = _admit_entrants(
        len(lanes.length_m), vehicles, departures, target, gap, wants_change & is_safe, is_inserting
    )
    is_entrant = materialize(is_changing | (is_first & is_safe))
    is_swapping = _find_deadlocks(vehicles, path, target, gap, is_urgent & ~is_changing)
    is_blocked = (is_urgent | (is_inserting & ~is_new)) & ~is_entrant
    merge_speed_mps = open_gaps(vehicles, drivers, path, gap, is_blocked, follower_safe_mps, step_s)

    is_inserted = is_due & (is_entrant | drivers.is_pedestrian)
    is_moved = is_changing | is_swapping
    vehicles = vehicles._replace(
        status=jnp.where(is_inserted, DRIVING, jnp.where(is_swapping, PENDING, vehicles.status)),
        path=jnp.where(is_moved, target_path, vehicles.path),
        speed_mps=jnp.where(is_inserted, speed_mps, vehicles.speed_mps),
        leader=_update_leaders(own_leader, gap, is_entrant, is_moved, path.lane, target.lane),
        previous_lane=vehicles.previous_lane * ~is_entrant,
        merge_speed_mps=jnp.where(is_changing, FAR_M, merge_speed_mps),
        left_incentive=vehicles.left_incentive * ~is_changing,
        right_incentive=vehicles.right_incentive * ~is_changing,
        keep_right_incentive=vehicles.keep_right_incentive * ~is_changing,
        insertion_s=jnp.where(is_inserted & is_new, step * step_s, vehicles.insertion_s),
    )
    return vehicles, occupancy.slots


def _sample_depart_positions_m(
    drivers: TypeArrays, departures: Departures, path: PathArrays, seed: UInt32[Array, ""]
) -> Float[Array, " slots"]:
    """A vehicle with a random position tries another one at each step."""
    sample = sample_uniform(seed, Stream.DEPART_POSITION, departures.trip_index)
    random_m = path.length_m - sample * jnp.maximum(path.length_m - drivers.length_m, 0)
    return jnp.where(departures.depart_position_m < 0, random_m, departures.depart_position_m)


def _admit_entrants(
    lane_count: int,
    vehicles: Vehicles,
    departures: Departures,
    target: PathArrays,
    gap: Gap,
    can_change: Bool[Array, " slots"],
    is_inserting: Bool[Array, " slots"],
) -> tuple[Bool[Array, " slots"], Bool[Array, " slots"]]:
    """Admits to each lane its foremost lane change, and the first vehicle of its insertion queue.

    Each entrant has checked its gap without the others, so two must not share a gap.
    """
    slot, position_m = jnp.arange(len(can_change)), vehicles.position_m
    rank = jnp.where(is_inserting, departures.rank, MAX_KEY_PREFIX - position_m / 4)
    winners = scatter_min(
        jnp.full(2 * lane_count, NO_KEY),
        2 * target.lane + is_inserting,
        pack_slots(rank),
        can_change | is_inserting,
    )
    changer = unpack_slots(take(winners, 2 * target.lane))
    is_first = unpack_slots(take(winners, 2 * target.lane + 1)) == slot
    is_near = jnp.abs(take_slots(position_m, changer, FAR_M) - position_m) < _MIN_ENTRANT_SPACING_M
    has_same_follower = take_slots(gap.follower, changer, NO_SLOT) == gap.follower
    return changer == slot, is_first & ~is_near & ~(has_same_follower & gap.is_follower_on_lane)


def _find_deadlocks(
    vehicles: Vehicles,
    path: PathArrays,
    target: PathArrays,
    gap: Gap,
    is_blocked: Bool[Array, " slots"],
) -> Bool[Array, " slots"]:
    """Returns the halted vehicles that are beside one that needs their lane.

    Neither can change. Both leave their lanes and wait for insertion on the other one, which
    stands in for SUMO's exchange of two vehicles.
    """
    is_stuck = is_blocked & (vehicles.waiting_time_s >= _DEADLOCK_WAIT_S)
    needed_lane = materialize(jnp.where(is_stuck, target.lane, 0))
    blocks_leader = (gap.leader_gap_m < 0) & (take_slots(needed_lane, gap.leader, 0) == path.lane)
    blocks_follower = (gap.follower_gap_m < 0) & (take(needed_lane, gap.follower) == path.lane)
    return materialize((needed_lane > 0) & (blocks_leader | blocks_follower))


def _update_leaders(
    own_leader: Int[Array, " slots"],
    gap: Gap,
    is_entrant: Bool[Array, " slots"],
    is_moved: Bool[Array, " slots"],
    lane: Int[Array, " slots"],
    target_lane: Int[Array, " slots"],
) -> Int[Array, " slots"]:
    """Links each entrant between its follower and its leader, and skips the vehicles that left."""
    slot = jnp.arange(len(own_leader))
    old_lane_leader = scatter_set(
        own_leader, gap.follower, slot, is_entrant & gap.is_follower_on_lane
    )
    leader = materialize(jnp.where(is_entrant, gap.leader, old_lane_leader))
    new_lane = jnp.where(is_entrant, target_lane, jnp.where(is_moved, 0, lane))
    has_left = (leader >= 0) & (take(new_lane, leader) != new_lane)
    return jnp.where(has_left, take(old_lane_leader, leader), leader)
