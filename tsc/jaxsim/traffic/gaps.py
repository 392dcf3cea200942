"""Finds the gap beside each vehicle, and opens it for a lane change that is blocked."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from tsc.arrays import Array
from tsc.jaxsim.indexing import materialize, scatter_min, take, take_rows
from tsc.jaxsim.records import FAR_M, PathArrays, ScenarioArrays, TypeArrays
from tsc.jaxsim.traffic import cells, junctions, krauss
from tsc.jaxsim.traffic.slots import (
    MAX_KEY_PREFIX,
    NO_KEY,
    NO_SLOT,
    SLOT_BITS,
    Vehicles,
    pack_slots,
    take_slots,
    unpack_slots,
)

_APPROACH_UNIT_M = 1 / 8
_PLANNED_FRACTION = 0.5  # of the remaining distance, within which a required change is planned
_MIN_FALLBACK_MPS2 = 2.0  # the deceleration with which a vehicle drops behind another
_YIELDING_RATIO = 0.5  # of a follower's deceleration, to open a gap
_HEADWAY_RATIO = 0.8  # of a follower's safe speed, to keep a gap open
_PASSING_ADVANTAGE_MPS = 2.8


class Gap(NamedTuple):
    """The vehicles around a vehicle's position on its target lane. Gaps exclude minimum gaps."""

    leader: Int[Array, " slots"]
    leader_gap_m: Float[Array, " slots"]
    leader_mps: Float[Array, " slots"]
    is_leader_accelerating: Bool[Array, " slots"]
    safe_mps: Float[Array, " slots"]  # behind the leader
    follower: Int[Array, " slots"]  # may be on a lane upstream
    is_follower_on_lane: Bool[Array, " slots"]
    follower_gap_m: Float[Array, " slots"]
    follower_mps: Float[Array, " slots"]
    follower_driver: TypeArrays


def find_gaps(
    arrays: ScenarioArrays,
    vehicles: Vehicles,
    drivers: TypeArrays,
    path: PathArrays,
    target: PathArrays,
    occupancy: cells.Occupancy,
    rears: Int[Array, " slots"],
    is_driving: Bool[Array, " slots"],
) -> Gap:
    """Returns the gap beside each vehicle on the lane of `target`, or arbitrary values if none."""
    lanes, position_m, slot = arrays.lanes, vehicles.position_m, jnp.arange(len(rears))
    lane_count = len(lanes.length_m)
    cell = materialize(
        jnp.minimum(cells.compute_cells(arrays.cells, target, position_m), target.last_cell)
    )
    leader = cells.find_next_slot(occupancy, cell, target.last_cell)
    follower = cells.find_previous_slot(occupancy, target.first_cell, cell - 1)
    # A vehicle in the same cell blocks the change, and the one that is behind must drop back.
    leader_m = take_slots(position_m, leader, FAR_M)
    is_behind = (leader_m < position_m) | ((leader_m == position_m) & (leader < slot))
    follower = materialize(jnp.where(is_behind, leader, follower))
    leader = materialize(jnp.where(is_behind, NO_SLOT, leader))
    leaving_rears = junctions.find_leaving_rears(lane_count, vehicles, drivers, rears, is_driving)
    leader_rear = junctions.unpack_rears(
        take_slots(rears, leader, take(leaving_rears, target.lane))
    )
    front_m = position_m + drivers.min_gap_m

    approach_units = (path.next_road_start_m - position_m) / _APPROACH_UNIT_M
    approach_keys = scatter_min(
        jnp.full(lane_count, NO_KEY),
        path.next_road_lane,
        pack_slots(approach_units),
        is_driving & (approach_units < MAX_KEY_PREFIX),
    )
    approach_key, is_on_lane = take(approach_keys, target.lane), follower >= 0
    follower_m = take_slots(position_m, follower, -(approach_key >> SLOT_BITS) * _APPROACH_UNIT_M)
    follower = jnp.where(is_on_lane, follower, unpack_slots(approach_key))
    follower_driver = take_rows(drivers, follower)
    follower_gap_m = position_m - drivers.length_m - follower_m - follower_driver.min_gap_m
    return Gap(
        leader=leader,
        leader_gap_m=materialize(leader_rear.position_m - front_m),
        leader_mps=take_slots(vehicles.speed_mps, leader, 0.0),
        is_leader_accelerating=leader_rear.is_accelerating,
        safe_mps=krauss.compute_following_speed_mps(
            leader_rear.halt_m - front_m, drivers, arrays.settings.step_s
        ),
        follower=follower,
        is_follower_on_lane=is_on_lane,
        follower_gap_m=materialize(jnp.where(follower >= 0, follower_gap_m, FAR_M)),
        follower_mps=take_slots(vehicles.speed_mps, follower, 0.0),
        follower_driver=follower_driver,
    )


def open_gaps(
    vehicles: Vehicles,
    drivers: TypeArrays,
    path: PathArrays,
    gap: Gap,
    is_blocked: Bool[Array, " slots"],
    follower_safe_mps: Float[Array, " slots"],
    step_s: float,
) -> Float[Array, " slots"]:
    """Returns the speed limits with which vehicles make room for the changes that are blocked.

    A blocked vehicle overtakes the leader on the target lane if it has the time and the room, and
    otherwise drops behind it. The follower brakes gently if that opens the gap in time, and
    otherwise passes while the blocked vehicle slows down, though never across a junction's exit.
    """
    speed_mps, follower = vehicles.speed_mps, gap.follower_driver
    remaining_m = path.reach_m - vehicles.position_m
    change_count = jnp.maximum(jnp.abs(path.best_offset), 1)
    time_left_s = (
        _PLANNED_FRACTION * remaining_m / (change_count * vehicles.planning_speed_mps + 1e-3)
    )
    time_left_s = materialize(jnp.maximum(time_left_s, step_s))
    passing_m = 2 * (drivers.length_m + drivers.min_gap_m)  # from behind a vehicle to ahead of it

    target_mps = jnp.where(gap.leader_gap_m < 0, 0, gap.safe_mps)
    overtaking_m = gap.leader_gap_m + passing_m + gap.leader_mps * drivers.headway_s
    gain_m = jnp.minimum(remaining_m, (speed_mps - gap.leader_mps) * time_left_s)
    is_merging = is_blocked & ~((speed_mps > target_mps) & (overtaking_m < gain_m))
    deceleration_mps2 = jnp.maximum((speed_mps - target_mps) / time_left_s, _MIN_FALLBACK_MPS2)
    own_mps = jnp.maximum(target_mps, speed_mps - deceleration_mps2 * step_s)
    is_merging, own_mps = materialize((is_merging, own_mps))

    planned_mps = jnp.minimum(own_mps, speed_mps)
    yielding_mps = gap.follower_mps - _YIELDING_RATIO * follower.deceleration_mps2 * step_s
    yielding_mps = jnp.maximum(yielding_mps, 0)
    opening_mps = planned_mps - yielding_mps
    needed_m = (
        yielding_mps * follower.headway_s
        + krauss.compute_braking_distance_m(yielding_mps, follower.deceleration_mps2, step_s)
        - krauss.compute_braking_distance_m(planned_mps, drivers.deceleration_mps2, step_s)
    )
    missing_m = materialize(jnp.maximum(needed_m, 0) - gap.follower_gap_m - opening_mps * step_s)
    is_yielding = (missing_m <= 0) | (opening_mps * time_left_s > missing_m)
    follower_mps = jnp.maximum(yielding_mps, (missing_m <= 0) * _HEADWAY_RATIO * follower_safe_mps)
    passing_mps = jnp.maximum(gap.follower_mps, speed_mps + _PASSING_ADVANTAGE_MPS)
    passed_mps = jnp.clip(passing_mps - (passing_m + gap.follower_gap_m) / time_left_s, 0, own_mps)
    has_cleared_junction = vehicles.position_m >= drivers.length_m
    limits_mps = jnp.where(
        is_merging & has_cleared_junction, jnp.where(is_yielding, own_mps, passed_mps), FAR_M
    )
    return scatter_min(limits_mps, gap.follower, follower_mps, is_merging & is_yielding)
