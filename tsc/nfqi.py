"""Neural fitted Q-iteration (NFQI) with n-step targets, on costs.

Every function is pure, and the caller applies `jax.jit`.
"""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from tsc.data.replay import NStepTransition
from tsc.learning.algorithm import Algorithm, Metrics, Settings, State, create_gradient_algorithm
from tsc.learning.targets import compute_batch_targets
from tsc.models.architecture import Params
from tsc.models.q_function import QComponents, compute_signal_q


def create_nfqi(q_function: QComponents, settings: Settings) -> Algorithm:
    """Returns NFQI, with Double Q-learning and CQL if `settings` enables them."""
    return create_gradient_algorithm(q_function, settings, compute_loss)


def step(
    q_function: QComponents, settings: Settings, state: State, batch: NStepTransition
) -> tuple[State, Metrics]:
    """Returns the state after one gradient update, and the batch's `loss` and `mean_q`.

    Args:
        q_function: As for `create_gradient_algorithm`.
        settings: As for `create_gradient_algorithm`.
        state: The state before the update.
        batch: Transitions from `tsc.data.replay.get_transitions`.
    """
    return create_nfqi(q_function, settings).update_state(state, batch, jax.random.key(0))


def compute_loss(
    q_function: QComponents,
    settings: Settings,
    batch: NStepTransition,
    target_params: Params,
    params: Params,
) -> tuple[Array, Metrics]:
    """Fits each component to its cost, bootstrapping from the greedy phase of its signal."""

    def select_q(q: Array, phases: Array) -> Array:
        """Maps [components, batch, phases] and [signals, batch] to [components, batch]."""
        is_selected = phases[q_function.signal_indices, :, None] == jnp.arange(q.shape[-1])
        return q.sum(axis=-1, where=is_selected)

    final_q = selection_q = q_function(target_params, batch.final_states)
    if settings.double_q:
        selection_q = q_function(jax.lax.stop_gradient(params), batch.final_states)
    signal_q = compute_signal_q(q_function, batch.final_states, selection_q)
    bootstrap_q = select_q(final_q, signal_q.argmin(axis=-1))
    targets = compute_batch_targets(settings, batch.costs, batch.step_count, bootstrap_q)
    component_q = q_function(params, batch.states)
    predictions = select_q(component_q, batch.phases.T)
    losses = optax.huber_loss(predictions, targets).mean(axis=1)
    metrics = {"loss": losses.mean(), "mean_q": predictions.mean() * settings.cost_scale}
    # With a sum, each of the paper's per-signal networks gets the gradient of its own loss.
    loss = losses.sum()
    if settings.cql_weight:
        q = compute_signal_q(q_function, batch.states, component_q)
        penalties = compute_cql_penalty(q, batch.phases.T).mean(axis=1)
        loss += settings.cql_weight * penalties.sum()
        metrics["cql_penalty"] = penalties.mean()
    return loss, metrics


def compute_cql_penalty(
    q: Float[Array, "*batch phases"], phases: Int[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """Returns q[phases] + log(sum(exp(-q))), which is Kumar et al.'s CQL(H) penalty for costs.

    Args:
        q: Q-values, which are infinite for masked phases.
        phases: The logged phases.
    """
    logged_q = jnp.take_along_axis(q, phases[..., None], axis=-1)[..., 0]
    return logged_q + jax.nn.logsumexp(-q, axis=-1)
