"""The interface of a learning algorithm, and the scanned loop that runs any algorithm.

An algorithm is created by `create(q_function, settings) -> Algorithm`, inside `jax.jit`. Every
function is pure, and the caller applies `jax.jit`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Int, PRNGKeyArray
from ml_collections import ConfigDict

from tsc.config import default_config, resolve_protocol
from tsc.data.replay import (
    NStepTransition,
    ReplayBuffer,
    Trajectory,
    get_transitions,
    sample_indices,
)
from tsc.errors import InputError
from tsc.model_kinds import get_model_kind
from tsc.models.architecture import Params
from tsc.models.q_function import QComponents

type Metrics = dict[str, Array]
# A NamedTuple of arrays. Its field `params` holds the parameters that the controller uses, and the
# loop counts the completed updates in its field `updates`.
type AlgorithmState = Any
# (q_function, settings, batch, target_params, params) -> (loss, metrics)
type LossFunction = Callable[..., tuple[Array, Metrics]]
type AlgorithmFactory = Callable[[QComponents, Settings], Algorithm]
_DISCOUNT_INTERVAL_S = 5.0  # `nfqi.discount` is the discount over this interval


class Algorithm(NamedTuple):
    """The pure functions of a learning algorithm.

    Attributes:
        create_state: Maps a key and the initial parameters to an `AlgorithmState`.
        update_state: Maps a state, a batch and a key to the next state and scalar metrics.
        reads_context: Whether `update_state` uses `batch.context`, which holds each transition's
            road network in pretraining.
        select_action: Maps a key and the masked Q-values of one decision, with shape (signals,
            phases), to the phases of the behavior policy. If it is set, the algorithm is
            on-policy: each round trains only on episodes that its initial parameters collected.
        compute_extras: Maps the parameters at the start of a round and one episode's `Trajectory`
            to a pytree with a row for each decision. A batch has those rows in `extras`.
    """

    create_state: Callable[[PRNGKeyArray, Params], AlgorithmState]
    update_state: Callable[
        [AlgorithmState, NStepTransition, PRNGKeyArray], tuple[AlgorithmState, Metrics]
    ]
    reads_context: bool = False
    select_action: Callable[[PRNGKeyArray, Array], Array] | None = None
    compute_extras: Callable[[Params, Trajectory], Any] | None = None


@dataclass(frozen=True)
class PpoSettings:
    """The section `config.ppo`."""

    clip: float
    gae_lambda: float
    entropy_weight: float
    value_weight: float
    max_gradient_norm: float
    temperature: float


class Settings(struct.PyTreeNode):
    """`config.nfqi` and `config.ppo`. A change to a pytree leaf causes no recompilation."""

    updates: int = struct.field(pytree_node=False)
    round_updates: int = struct.field(pytree_node=False)
    checkpoint_rounds: int = struct.field(pytree_node=False)
    k: int = struct.field(pytree_node=False)
    batch_size: int = struct.field(pytree_node=False)
    full_rate_signals: int = struct.field(pytree_node=False)
    double_q: bool = struct.field(pytree_node=False)
    cql_weight: float = struct.field(pytree_node=False)
    discount: chex.Numeric
    learning_rate: chex.Numeric
    weight_decay: chex.Numeric
    target_period: chex.Numeric
    cost_scale: chex.Numeric
    ppo: PpoSettings = struct.field(pytree_node=False, default=PpoSettings(**default_config().ppo))

    def rescale_discount(self, decision_s: Any) -> Settings:
        """Returns the settings with the discount converted from per 5 s to per `decision_s`."""
        return self.replace(discount=self.discount ** (decision_s / _DISCOUNT_INTERVAL_S))

    def create_optimizer(self) -> optax.GradientTransformation:
        """Returns AdamW with a cosine decay to zero over `updates` steps."""
        schedule = optax.cosine_decay_schedule(self.learning_rate, self.updates)
        return optax.adamw(schedule, weight_decay=self.weight_decay)


class State(NamedTuple):
    """The state of `create_gradient_algorithm`. The field names are the keys of a checkpoint."""

    params: Params
    target_params: Params
    optimiser: optax.OptState
    updates: Int[Array, ""]  # the number of completed updates


def create_gradient_algorithm(
    q_function: QComponents,
    settings: Settings,
    compute_loss: LossFunction,
    optimizer: optax.GradientTransformation | None = None,
) -> Algorithm:
    """Returns the algorithm that minimizes a loss, and keeps a target network.

    Args:
        q_function: The Q-function. A transition that has a `context` uses the one there instead.
        settings: The hyperparameters. `discount` is per decision, or per 5 s for transitions
            that have a `context`.
        compute_loss: Maps `(q_function, settings, batch, target_params, params)` to a scalar loss
            and a dict of scalar metrics.
        optimizer: By default, `settings.create_optimizer()`.
    """
    optimizer = optimizer or settings.create_optimizer()

    def create_state(key: PRNGKeyArray, params: Params) -> State:
        return State(params, params, optimizer.init(params), jnp.int32(0))

    def update_state(
        state: State, batch: NStepTransition, key: PRNGKeyArray | None = None
    ) -> tuple[State, Metrics]:
        chex.assert_rank([batch.phases, batch.costs, batch.step_count], [2, 3, 1])
        if batch.context is None:
            loss_fn = partial(compute_loss, q_function, settings, batch, state.target_params)
        else:
            loss_fn = partial(
                _compute_mixed_loss, compute_loss, settings, batch, state.target_params
            )
        (loss, metrics), gradients = jax.value_and_grad(loss_fn, has_aux=True)(state.params)
        updates, optimizer_state = optimizer.update(gradients, state.optimiser, state.params)
        params = optax.apply_updates(state.params, updates)
        update_count = state.updates + 1
        target_params = optax.periodic_update(
            params, state.target_params, update_count, settings.target_period
        )
        return State(params, target_params, optimizer_state, update_count), {"loss": loss} | metrics

    return Algorithm(create_state, update_state, reads_context=True)


def require_valid_behavior(algorithm: object, config: ConfigDict) -> None:
    """Raises `InputError` unless `algorithm` is one, and can learn from the config's episodes."""
    if not isinstance(algorithm, Algorithm):
        raise InputError(f"the algorithm is a {type(algorithm).__name__}, not a tsc.Algorithm")
    replay = config.replay
    if algorithm.select_action and (replay.episodes or replay.path or replay.most_episodes):
        raise InputError(
            f"{config.algorithm} is on-policy, so every round must collect its own episodes; set "
            "replay.episodes and replay.most_episodes to 0 and no replay.path, as tsc/ppo does"
        )
    has_mask = resolve_protocol(config) != "paper" or config.policy.rules not in ((), ("default",))
    if algorithm.select_action and has_mask and not get_model_kind(config.model.kind).reads_zones:
        raise InputError(
            f"{config.algorithm} needs the action mask, which {config.model.kind} does not read; "
            "use model.kind shared, or protocol paper with no rules"
        )


def create_state(
    create_algorithm: AlgorithmFactory,
    q_function: QComponents,
    settings: Settings,
    key: PRNGKeyArray,
    params: Params,
) -> AlgorithmState:
    """Returns the algorithm's state before the first update, after checking its form."""
    algorithm = create_algorithm(q_function, settings)
    state = algorithm.create_state(key, params)
    if not {"params", "updates"} <= set(getattr(state, "_fields", ())):
        raise InputError(
            f"the algorithm's state is a {type(state).__name__}, but must be a NamedTuple with "
            "the fields params and updates"
        )
    return jax.tree.map(jnp.asarray, state._replace(updates=jnp.int32(0)))


def run_updates(
    create_algorithm: AlgorithmFactory,
    q_function: QComponents,
    settings: Settings,
    state: AlgorithmState,
    buffer: ReplayBuffer,
    key: PRNGKeyArray,
    update_count: int,
) -> tuple[AlgorithmState, Metrics]:
    """Returns the state after a scan of updates over sampled batches, and the mean metrics.

    Args:
        create_algorithm: Creates the algorithm. It must be static under `jax.jit`.
        q_function: The Q-function to train.
        settings: The hyperparameters.
        state: The state before the first update.
        buffer: The episodes to sample from.
        key: A batch depends only on this key and on `state.updates`, so splitting an
            off-policy run into several calls does not change its result.
        update_count: Number of updates. It must be static under `jax.jit`.
    """
    algorithm = create_algorithm(q_function, settings)
    if buffer.contexts is not None and not algorithm.reads_context:
        raise InputError(
            "this algorithm cannot train on several road networks; use one scenario, or build it "
            "with tsc.create_gradient_algorithm"
        )

    extras = None
    if algorithm.compute_extras:
        extras = jax.lax.map(partial(algorithm.compute_extras, state.params), buffer.trajectories)

    def sample_batch(update_index: Array) -> tuple[Array, PRNGKeyArray]:
        batch_key = jax.random.fold_in(key, update_index)
        indices = sample_indices(buffer, batch_key, settings.batch_size)
        return indices, jax.random.fold_in(batch_key, 1)

    def update_state(state: AlgorithmState, sample: tuple) -> tuple[AlgorithmState, Metrics]:
        indices, update_key = sample
        batch = get_transitions(buffer, indices, settings.k)._replace(
            extras=jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[indices], extras)
        )
        next_state, metrics = algorithm.update_state(state, batch, update_key)
        return next_state._replace(updates=state.updates + 1), metrics

    samples = jax.vmap(sample_batch)(state.updates + jnp.arange(update_count))
    state, metrics = jax.lax.scan(update_state, state, samples)
    return state, jax.tree.map(jnp.mean, metrics)


def run_vmapped_updates(
    create_algorithm: AlgorithmFactory,
    q_function: QComponents,
    settings: Sequence[Settings],
    states: Sequence[AlgorithmState],
    buffers: ReplayBuffer | Sequence[ReplayBuffer],
    keys: Sequence[PRNGKeyArray],
    update_count: int,
) -> list[tuple[AlgorithmState, Metrics]]:
    """Returns the result of `run_updates` for each of several runs, computed under one vmap.

    `settings`, `states` and `keys` have an item per run. `buffers` is one buffer that the runs
    share, or a buffer per run.
    """
    buffer, buffer_axis = (
        (buffers, None) if isinstance(buffers, ReplayBuffer) else (stack_trees(buffers), 0)
    )
    run = jax.vmap(
        partial(run_updates, create_algorithm, q_function, update_count=update_count),
        (0, 0, buffer_axis, 0),
    )
    results = run(stack_trees(settings), stack_trees(states), buffer, stack_trees(keys))
    return unstack_trees(results, len(states))


def stack_trees(trees: Sequence) -> Any:
    """Returns one pytree whose leaves have a leading axis over `trees`."""
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def unstack_trees(stacked: Any, tree_count: int) -> list:
    """Returns the first `tree_count` pytrees along the leading axis of `stacked`."""
    return [jax.tree.map(itemgetter(index), stacked) for index in range(tree_count)]


def _compute_mixed_loss(
    compute_loss: LossFunction,
    settings: Settings,
    batch: NStepTransition,
    target_params: Params,
    params: Params,
) -> tuple[Array, Metrics]:
    """Returns the mean loss of transitions that each have their own road network and timing."""

    def compute_transition_loss(transition: Any) -> tuple[Array, Metrics]:
        q_function, decision_s = transition.context
        single = jax.tree.map(lambda leaf: leaf[None], transition._replace(context=None))
        rescaled = settings.rescale_discount(decision_s)
        return compute_loss(q_function, rescaled, single, target_params, params)

    return jax.tree.map(jnp.mean, jax.vmap(compute_transition_loss)(batch))
