"""Decides which vehicles want to change lanes: for their route, for speed, or to keep right.

The motives and their time constants follow Erdmann, "SUMO's lane-changing model" (2015).
"""

import jax.numpy as jnp
from jaxtyping import Bool, Int

from tsc.arrays import Array
from tsc.jaxsim.indexing import materialize
from tsc.jaxsim.records import PathArrays, TypeArrays
from tsc.jaxsim.traffic import krauss
from tsc.jaxsim.traffic.gaps import Gap
from tsc.jaxsim.traffic.junctions import Rear
from tsc.jaxsim.traffic.slots import Vehicles

_RIGHT_HORIZON_S, _LEFT_HORIZON_S = 10.0, 20.0  # per lane change that the route requires
_PLANNING_SPEED_DECAY_PER_S = 0.1
_LEFT_THRESHOLD_S, _RIGHT_THRESHOLD_S = 0.2, 2.0  # of the integral of the relative speed gain
_FORGETTING_PER_S = 0.3  # of an incentive, while the other lane is not faster
_GAIN_REFERENCE_MPS = 10.0  # gains are relative to at least this speed
_RIGHT_TOLERANCE_MPS = 1.4  # a lane to the right may be this much slower
_MIN_STAY_S = 20.0  # on the new lane, for a change for speed
_KEEP_RIGHT_S = 10.0  # until a change to a lane that is free for the whole acceptance time
_ACCEPTANCE_S_PER_MPS = 7.0


def select_adjacent_paths(path: PathArrays, step: Int[Array, ""]) -> Int[Array, " slots"]:
    """Returns the adjacent path that each vehicle considers at `step`, or 0.

    A vehicle with a choice of two considers each in every second step.
    """
    is_left = jnp.where(path.best_offset == 0, path.left_path > 0, path.best_offset > 0)
    is_left &= ~_has_two_choices(path) | ((step & 1) == 0)
    return jnp.where(is_left, path.left_path, path.right_path)


def update_incentives(
    vehicles: Vehicles,
    drivers: TypeArrays,
    path: PathArrays,
    target: PathArrays,
    gap: Gap,
    own_leader: Rear,
    adjacent_path: Int[Array, " slots"],
    step_s: float,
) -> tuple[Vehicles, Bool[Array, " slots"], Bool[Array, " slots"]]:
    """Returns the vehicles with new incentives, which want to change, and which of those must.

    Args:
        vehicles: The vehicles after this step's move.
        drivers: Their parameters.
        path: The row of each vehicle's path.
        target: The row of the adjacent path that it considers.
        gap: The gap on that lane.
        own_leader: The leader on its own lane.
        adjacent_path: The index of `target`, or 0 if it considers none.
        step_s: The duration of a step.
    """
    speed_mps, position_m = vehicles.speed_mps, vehicles.position_m
    is_left = adjacent_path == path.left_path
    is_considered = adjacent_path > 0
    decay = _PLANNING_SPEED_DECAY_PER_S * step_s
    planning_mps = speed_mps + (1 - decay) * jnp.maximum(vehicles.planning_speed_mps - speed_mps, 0)
    planning_mps = materialize(planning_mps)
    horizon_s = jnp.where(is_left, _LEFT_HORIZON_S, _RIGHT_HORIZON_S)
    horizon_m = planning_mps * horizon_s + 2 * (drivers.length_m + drivers.min_gap_m)
    desired_mps = krauss.compute_desired_speed_mps(drivers, path.speed_limit_mps)
    # A queue offers no room to change lanes. A driver infers its length from the recent speed.
    queue_m = (path.length_m - position_m) * jnp.maximum(1 - planning_mps / desired_mps, 0)
    start_m = position_m + queue_m
    is_urgent = is_considered & (path.reach_m - start_m < jnp.abs(path.best_offset) * horizon_m)
    is_toward_best = (path.best_offset != 0) | (target.best_offset == 0)
    is_compared = is_considered & (is_toward_best | (target.reach_m - start_m > 2 * horizon_m))
    is_urgent, is_compared = materialize((is_urgent, is_compared))

    # Behind a leader that accelerates, only the speeds of the next second are predictable.
    is_changing_speed = own_leader.is_accelerating | gap.is_leader_accelerating
    max_mps = jnp.where(is_changing_speed, speed_mps + drivers.acceleration_mps2, desired_mps)
    max_mps = jnp.minimum(max_mps, desired_mps)
    own_m = own_leader.halt_m - position_m - drivers.min_gap_m
    own_mps = jnp.minimum(krauss.compute_following_speed_mps(own_m, drivers, step_s), max_mps)
    target_mps = jnp.minimum(gap.safe_mps, max_mps)
    gain_mps = materialize(target_mps - own_mps)
    period_s = materialize(step_s * (1.0 + _has_two_choices(path)))
    gain_s = period_s * gain_mps / jnp.maximum(target_mps, _GAIN_REFERENCE_MPS)
    retention = jnp.maximum(1 - _FORGETTING_PER_S * period_s, 0)
    left, right = vehicles.left_incentive, vehicles.right_incentive
    new_left = jnp.where(gain_mps > 0, left + gain_s / _LEFT_THRESHOLD_S, left * retention)
    is_right_acceptable = gain_mps > -_RIGHT_TOLERANCE_MPS
    new_right = jnp.maximum(right + gain_s / _RIGHT_THRESHOLD_S, 0)
    new_right = jnp.where(is_right_acceptable, new_right, right * retention)
    closing_mps = jnp.maximum(desired_mps - gap.leader_mps, 1e-3)
    free_s = jnp.minimum(
        target.reach_m / desired_mps, jnp.maximum(gap.leader_gap_m, 0) / closing_mps
    )
    acceptance = jnp.minimum(free_s / (_ACCEPTANCE_S_PER_MPS * jnp.maximum(speed_mps, 1)), 1)
    is_left, is_right = is_compared & is_left, is_compared & ~is_left
    keep_right = (is_right & is_right_acceptable) * acceptance * period_s / _KEEP_RIGHT_S
    left, right, keep_right = materialize(
        (
            jnp.where(is_left, new_left, left),
            jnp.where(is_right, new_right, right),
            vehicles.keep_right_incentive + keep_right,
        )
    )

    can_stay = target.reach_m > _MIN_STAY_S * speed_mps
    wants_left = is_left & can_stay & (left > 1) & (gain_mps > 0)
    wants_right = is_right & ((can_stay & (right > 1)) | (is_right_acceptable & (keep_right > 1)))
    vehicles = vehicles._replace(
        planning_speed_mps=planning_mps,
        left_incentive=left,
        right_incentive=right,
        keep_right_incentive=keep_right,
    )
    return vehicles, is_urgent | wants_left | wants_right, is_urgent


def _has_two_choices(path: PathArrays) -> Bool[Array, " slots"]:
    return (path.best_offset == 0) & (path.left_path > 0) & (path.right_path > 0)
