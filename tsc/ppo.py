"""Proximal policy optimization (PPO; Schulman et al., 2017) with action masks, on costs.

Any Q-network serves as both actor and critic. The mean of a component over the allowed phases is
its value, and a signal's Q-values divided by -`ppo.temperature` are its logits. A softmax ignores
the mean, so the two are separate outputs, as in a dueling head.
"""

from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from tsc.data.replay import NStepTransition, States, Trajectory
from tsc.learning.algorithm import Algorithm, Metrics, Settings, create_gradient_algorithm
from tsc.models.architecture import Params
from tsc.models.q_function import QComponents, compute_signal_q

_MIN_ADVANTAGE_STD = 1e-3  # in units of `nfqi.cost_scale`; an idle signal's advantages are noise


class PpoTargets(NamedTuple):
    """What the policy that collected an episode implies for each of its decisions."""

    log_probabilities: Float[Array, "*batch signals"]  # of the logged phases
    advantages: Float[Array, "*batch signals"]  # standardized; positive if the cost was lower
    returns: Float[Array, "*batch components"]  # λ-returns


def create_ppo(q_function: QComponents, settings: Settings) -> Algorithm:
    """Returns PPO with generalized advantage estimation (GAE), for `settings.ppo`."""
    optimizer = optax.chain(
        optax.clip_by_global_norm(settings.ppo.max_gradient_norm), settings.create_optimizer()
    )
    return create_gradient_algorithm(q_function, settings, compute_loss, optimizer)._replace(
        select_action=Partial(sample_phases, temperature=settings.ppo.temperature),
        compute_extras=partial(compute_targets, q_function, settings),
    )


def sample_phases(
    key: PRNGKeyArray, q: Float[ArrayLike, "signals phases"], temperature: chex.Numeric
) -> Int[Array, " signals"]:
    """Returns a sample of softmax(-q / temperature) for each signal."""
    return jax.random.categorical(key, -jnp.asarray(q) / temperature)


def compute_lambda_returns(
    costs: Float[Array, "decisions components"],
    values: Float[Array, "decisions+1 components"],
    discount: chex.Numeric,
    gae_lambda: float,
) -> Float[Array, "decisions components"]:
    """Returns G[t] = costs[t] + discount * ((1 - gae_lambda) * values[t+1] + gae_lambda * G[t+1]).

    The last G bootstraps from the last value, because an episode ends by truncation.
    """

    def step_back(next_return: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        cost, next_value = inputs
        value = cost + discount * ((1 - gae_lambda) * next_value + gae_lambda * next_return)
        return value, value

    return jax.lax.scan(step_back, values[-1], (costs, values[1:]), reverse=True)[1]


def compute_targets(
    q_function: QComponents, settings: Settings, params: Params, trajectory: Trajectory
) -> PpoTargets:
    """Returns the targets of one episode, which the policy of `params` collected."""
    if trajectory.context is not None:
        q_function = trajectory.context.q_function
        settings = settings.rescale_discount(trajectory.context.decision_s)
    log_policy, values = _evaluate_network(q_function, settings, params, trajectory.states)
    costs = jnp.asarray(trajectory.costs) / settings.cost_scale
    returns = compute_lambda_returns(costs, values, settings.discount, settings.ppo.gae_lambda)
    weights = jnp.broadcast_to(q_function.compute_weights(trajectory.states), values.T.shape)
    advantages = jax.ops.segment_sum(
        weights[:, :-1] * (values[:-1] - returns).T,
        q_function.signal_indices,
        q_function.signal_count,
    ).T
    advantages -= advantages.mean(axis=0)
    advantages /= jnp.maximum(advantages.std(axis=0), _MIN_ADVANTAGE_STD)
    return PpoTargets(_select_phases(log_policy[:-1], trajectory.phases), advantages, returns)


def compute_loss(
    q_function: QComponents,
    settings: Settings,
    batch: NStepTransition,
    target_params: Params,
    params: Params,
) -> tuple[Array, Metrics]:
    """Returns the clipped surrogate, value and entropy terms, averaged over signals."""
    ppo, targets = settings.ppo, batch.extras
    log_policy, values = _evaluate_network(q_function, settings, params, batch.states)
    log_ratios = _select_phases(log_policy, batch.phases) - targets.log_probabilities
    ratios = jnp.exp(log_ratios)
    clipped_ratios = jnp.clip(ratios, 1 - ppo.clip, 1 + ppo.clip)
    surrogate = jnp.minimum(ratios * targets.advantages, clipped_ratios * targets.advantages).mean()
    finite_log_policy = jnp.where(jnp.isfinite(log_policy), log_policy, 0)
    entropy = -(jnp.exp(log_policy) * finite_log_policy).sum(axis=-1).mean()
    value_loss = optax.huber_loss(values, targets.returns).sum(axis=1).mean()
    value_loss /= q_function.signal_count
    loss = ppo.value_weight * value_loss - surrogate - ppo.entropy_weight * entropy
    kl_estimate = (ratios - 1 - log_ratios).mean()
    return loss, {"value_loss": value_loss, "entropy": entropy, "kl": kl_estimate}


def _evaluate_network(
    q_function: QComponents, settings: Settings, params: Params, states: States
) -> tuple[Float[Array, "batch signals phases"], Float[Array, "batch components"]]:
    """Returns the log-probability of each phase, and the value of each component."""
    component_q = q_function(params, states)
    logits = -compute_signal_q(q_function, states, component_q) / settings.ppo.temperature
    values = component_q.mean(axis=-1, where=jnp.isfinite(component_q))
    return jax.nn.log_softmax(logits).swapaxes(0, 1), values.T


def _select_phases(values: Array, phases: ArrayLike) -> Array:
    return jnp.take_along_axis(values, jnp.asarray(phases)[..., None], axis=-1)[..., 0]
