"""Runs whole episodes of a controller, and grows the vehicle slots when they do not suffice."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from tsc.arrays import Array
from tsc.controllers.interface import Policy
from tsc.jaxsim.building.scenario import resize_slots
from tsc.jaxsim.environment import State, is_done, observe, reset, step
from tsc.jaxsim.records import ScenarioArrays

_GROWTH_FACTOR = 2.5  # large, since each growth recompiles


def count_decisions(arrays: ScenarioArrays) -> int:
    """Returns the number of decisions in a recorded episode, or in the longest one of a batch."""
    step_count = round(float(np.max(arrays.duration_s)) / arrays.settings.step_s)
    return step_count // arrays.settings.steps_per_decision


def run_episode(
    key: PRNGKeyArray, arrays: ScenarioArrays, policy: Policy | None
) -> tuple[State, Float[Array, " signals"]]:
    """Returns the state when `is_done`, and `EpisodeMetrics.paper_wait_s`. It is traceable.

    Args:
        key: Determines the episode.
        arrays: The scenario.
        policy: A traceable policy, or None to run `arrays.programs`.
    """
    reset_key, step_key = jax.random.split(key)

    def run_decision(carry: tuple[State, Array]) -> tuple[State, Array]:
        state, sums = carry
        phases = None if policy is None else policy(observe(state, arrays))
        state, _, costs = step(step_key, state, phases, arrays)
        return state, sums + jnp.stack([costs.waiting_time_sum_s, costs.vehicle_count_sum])

    carry = reset(reset_key, arrays)[0], jnp.zeros((2, arrays.sensors.signal_count))
    state, sums = jax.lax.while_loop(lambda carry: ~is_done(carry[0], arrays), run_decision, carry)
    return state, sums[0] / jnp.maximum(sums[1], 1)


def run_with_enough_slots[Result](
    run: Callable[[ScenarioArrays], tuple[Result, Int[Array, "*batch"]]], arrays: ScenarioArrays
) -> tuple[Result, ScenarioArrays]:
    """Calls `run` with more slots until none overflows. Returns its result and the last arrays.

    `run(arrays)` must return a result and its episodes' `State.required_slot_count`.
    """
    while True:
        result, required_counts = run(arrays)
        required_count, slot_count = int(np.max(required_counts)), arrays.settings.slot_count
        if required_count <= slot_count:
            return result, arrays
        # An episode that overflows underestimates its need, since the waiting trips need no slot.
        arrays = resize_slots(arrays, max(required_count, int(_GROWTH_FACTOR * slot_count)))
