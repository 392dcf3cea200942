"""The kinematics of the Krauss car-following model, for a speed that is constant within a step."""

import jax.numpy as jnp
from jaxtyping import Float

from tsc.arrays import Array
from tsc.jaxsim.indexing import materialize
from tsc.jaxsim.records import TypeArrays

Values = Float[Array, "*#shape"] | float
_GAP_MARGIN_M = 0.001  # so that rounding does not carry a vehicle past its target


def compute_braking_distance_m(
    speed_mps: Values, deceleration_mps2: Values, step_s: float
) -> Array:
    """Returns the distance to a halt, if the speed decreases before each following step."""
    reduction_mps = deceleration_mps2 * step_s
    step_count = jnp.floor(speed_mps / reduction_mps)
    return step_s * step_count * (speed_mps - reduction_mps * (step_count + 1) / 2)


def compute_safe_speed_mps(
    distance_m: Values, deceleration_mps2: Values, headway_s: Values, step_s: float
) -> Array:
    """Returns the speed v with v * headway_s + compute_braking_distance_m(v) = distance_m.

    Behind a leader, `distance_m` is the gap plus the leader's braking distance. The left side is
    linear in v between two multiples of the speed reduction per step, so a quadratic equation
    gives the multiple below v, and a linear one the remainder.
    """
    distance_m = jnp.maximum(distance_m - _GAP_MARGIN_M, 0)
    reduction_mps = deceleration_mps2 * step_s
    offset = headway_s / step_s - 0.5
    step_count = jnp.floor(jnp.sqrt(offset**2 + 2 * distance_m / (reduction_mps * step_s)) - offset)
    saved_m = reduction_mps * step_s * step_count * (step_count + 1) / 2
    return (distance_m + saved_m) / (headway_s + step_count * step_s)


def compute_following_speed_mps(distance_m: Values, drivers: TypeArrays, step_s: float) -> Array:
    """Returns `compute_safe_speed_mps` with the deceleration and the headway of `drivers`."""
    return materialize(
        compute_safe_speed_mps(distance_m, drivers.deceleration_mps2, drivers.headway_s, step_s)
    )


def compute_approach_speed_mps(
    distance_m: Values, target_mps: Values, deceleration_mps2: Values, step_s: float
) -> Array:
    """Returns the highest speed that can be reduced to `target_mps` within `distance_m`."""
    distance_m = jnp.maximum(distance_m, 0)
    reduction_mps = deceleration_mps2 * step_s
    offset = target_mps / reduction_mps + 0.5
    step_count = jnp.floor(jnp.sqrt(offset**2 + 2 * distance_m / (reduction_mps * step_s)) - offset)
    braking_m = step_s * step_count * (target_mps + reduction_mps * (step_count + 1) / 2)
    spare_m = jnp.maximum(distance_m - braking_m - target_mps * step_s, 0)
    return target_mps + step_count * reduction_mps + spare_m / (step_s * (step_count + 1))


def compute_travel_time_s(
    distance_m: Values, speed_mps: Values, max_speed_mps: Values, acceleration_mps2: Values
) -> Array:
    """Returns the time to cover `distance_m` while accelerating to at most `max_speed_mps`."""
    max_speed_mps = jnp.maximum(max_speed_mps, speed_mps)
    final_squared = speed_mps**2 + 2 * acceleration_mps2 * jnp.maximum(distance_m, 0)
    final_mps = jnp.minimum(jnp.sqrt(final_squared), max_speed_mps)
    cruise_s = (final_squared - final_mps**2) / (2 * acceleration_mps2 * max_speed_mps)
    return (final_mps - speed_mps) / acceleration_mps2 + cruise_s


def compute_desired_speed_mps(drivers: TypeArrays, speed_limit_mps: Values) -> Array:
    """Returns the speed of each driver on a free lane with `speed_limit_mps`."""
    speed_mps = drivers.speed_factor * jnp.minimum(speed_limit_mps, drivers.desired_speed_mps)
    return jnp.minimum(speed_mps, drivers.max_speed_mps)
