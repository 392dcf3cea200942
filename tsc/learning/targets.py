"""The n-step targets and signal-level Q-values from which an algorithm builds its loss."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tsc.data.replay import NStepTransition, States
from tsc.learning.algorithm import Settings
from tsc.models.architecture import Params
from tsc.models.q_function import QComponents, compute_signal_q


def compute_n_step_target(
    costs: Float[Array, " k"],
    step_count: Int[Array, ""],
    bootstrap_q: Float[Array, ""],
    discount: chex.Numeric,
) -> Float[Array, ""]:
    """Returns sum(discount**t * costs[t] for t < step_count) + discount**step_count * bootstrap_q.

    The target always bootstraps, because an episode ends by truncation and has no terminal state.

    Args:
        costs: Cost of each decision. Entries from index `step_count` on are ignored.
        step_count: Number of valid decisions, from 1 to k.
        bootstrap_q: Target-network Q-value of the greedy phase after the last valid decision.
        discount: Discount factor per decision, in [0, 1).
    """
    chex.assert_rank([costs, step_count, bootstrap_q], [1, 0, 0])
    offsets = jnp.arange(costs.size)
    discounted_cost = jnp.sum(discount**offsets * costs, where=offsets < step_count)
    return discounted_cost + discount**step_count * bootstrap_q


def compute_batch_targets(
    settings: Settings,
    costs: Float[Array, "batch k outputs"],
    step_counts: Int[Array, " batch"],
    bootstrap_q: Float[Array, "outputs batch"],
) -> Float[Array, "outputs batch"]:
    """Returns `compute_n_step_target` of each output and transition, with `costs` scaled."""
    compute_targets = jax.vmap(partial(compute_n_step_target, discount=settings.discount))
    return jax.vmap(compute_targets, (2, None, 0))(
        costs / settings.cost_scale, step_counts, bootstrap_q
    )


def compute_q(
    q_function: QComponents, params: Params, states: States
) -> Float[Array, "batch signals phases"]:
    """Returns each signal's Q-values in units of `nfqi.cost_scale`; inf for a masked phase."""
    return compute_signal_q(q_function, states, q_function(params, states)).swapaxes(0, 1)


def compute_returns(
    q_function: QComponents,
    settings: Settings,
    batch: NStepTransition,
    final_values: Float[Array, "batch signals"],
) -> Float[Array, "batch signals"]:
    """Returns each signal's discounted sum of costs, followed by its discounted final value.

    Args:
        q_function: Supplies the weight and the signal of each component of `batch.costs`.
        settings: Supplies `discount` and `cost_scale`.
        batch: The transitions.
        final_values: The expected cost from `batch.final_states`, in units of `cost_scale`.
    """
    weights = jnp.asarray(q_function.compute_weights(batch.states))
    component_costs = batch.costs.transpose(2, 0, 1) * weights[..., None]
    costs = jax.ops.segment_sum(component_costs, q_function.signal_indices, q_function.signal_count)
    costs = costs.transpose(1, 2, 0)
    return compute_batch_targets(settings, costs, batch.step_count, final_values.T).T
