"""A replay buffer of episodes on the device, and the n-step transitions sampled from it."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray
from more_itertools import chunked, spy

type States = Any  # the pytree of arrays that a Q-function reads
_EPISODES_PER_TRANSFER = 100


class EpisodeContext(NamedTuple):
    """The road network and timing of one episode, where they differ between episodes."""

    q_function: Any  # a `QFunction` on that network, padded to the same shape in every episode
    decision_s: Float[ArrayLike, ""]


class Trajectory(NamedTuple):
    """An episode as one Q-function reads it, with a cost for each component of Q."""

    states: States  # each leaf has a leading axis of decisions + 1
    phases: Int[ArrayLike, "decisions signals"]
    costs: Float[ArrayLike, "decisions components"]
    context: EpisodeContext | None = None


class ReplayBuffer(NamedTuple):
    """Stacked trajectories. The capacity is fixed, so adding episodes causes no recompilation.

    It is a ring: episode number n is at index n modulo the capacity, and `episode_count` includes
    the episodes that were overwritten.

    A run stores a digest of this tuple, so the order of its fields is part of the run's format.
    """

    states: States
    phases: Int[Array, "capacity decisions signals"]
    costs: Float[Array, "capacity decisions components"]
    episode_count: Int[Array, ""]
    contexts: EpisodeContext | None = None

    @property
    def trajectories(self) -> Trajectory:
        """Every slot of the buffer, with a leading axis of its capacity."""
        return Trajectory(self.states, self.phases, self.costs, self.contexts)


class NStepTransition(NamedTuple):
    """Up to k consecutive decisions of one episode. A batch adds a leading axis to each field."""

    states: States
    phases: Int[Array, " signals"]
    costs: Float[Array, "k components"]  # only the first `step_count` rows are valid
    step_count: Int[Array, ""]
    final_states: States
    context: EpisodeContext | None = None
    extras: Any = None  # the decision's row of `Algorithm.compute_extras`


def create_empty_buffer(capacity: int, example: Trajectory) -> ReplayBuffer:
    """Returns a buffer for `capacity` episodes with the shapes and dtypes of `example`."""
    zeros = jax.tree.map(lambda leaf: jnp.zeros((capacity, *leaf.shape), leaf.dtype), example)
    return ReplayBuffer(zeros.states, zeros.phases, zeros.costs, jnp.int32(0), zeros.context)


def build_replay_buffer(capacity: int, trajectories: Iterable[Trajectory]) -> ReplayBuffer:
    """Returns a buffer for `capacity` episodes that holds one or more `trajectories`."""
    [example], trajectories = spy(trajectories)
    return add_episodes(create_empty_buffer(capacity, example), trajectories)


def add_episodes(buffer: ReplayBuffer, trajectories: Iterable[Trajectory]) -> ReplayBuffer:
    """Returns the buffer with `trajectories` added, as by `write_episodes`.

    Args:
        buffer: Its arrays are donated, so it must not be used again.
        trajectories: They are transferred in chunks, so the host never holds a complete dataset.
    """
    for chunk in chunked(trajectories, min(_EPISODES_PER_TRANSFER, len(buffer.costs))):
        buffer = _write_episodes_jit(buffer, jax.tree.map(lambda *leaves: np.stack(leaves), *chunk))
    return buffer


def write_episodes(buffer: ReplayBuffer, stacked: Trajectory) -> ReplayBuffer:
    """Returns the buffer with `stacked` in its next slots, which replace the oldest when full.

    Args:
        buffer: The buffer.
        stacked: Trajectories with a leading axis that is at most the buffer's capacity.
    """
    added_count = np.shape(stacked.costs)[0]
    indices = (buffer.episode_count + jnp.arange(added_count)) % len(buffer.costs)
    states, phases, costs, contexts = jax.tree.map(
        lambda stored, added: stored.at[indices].set(added), buffer.trajectories, stacked
    )
    return ReplayBuffer(states, phases, costs, buffer.episode_count + added_count, contexts)


_write_episodes_jit = jax.jit(write_episodes, donate_argnums=0)


def sample_indices(
    buffer: ReplayBuffer, key: PRNGKeyArray, batch_size: int
) -> Int[Array, " batch"]:
    """Returns uniform samples of `episode * decisions + decision` over the stored episodes."""
    capacity, decision_count, _ = buffer.costs.shape
    stored_count = jnp.minimum(buffer.episode_count, capacity)
    return jax.random.randint(key, (batch_size,), 0, stored_count * decision_count)


def get_transition(
    buffer: ReplayBuffer, episode: Int[ArrayLike, ""], start: Int[ArrayLike, ""], k: int
) -> NStepTransition:
    """Returns the `k` decisions from index `start` of an episode, or fewer at the episode's end."""
    decision_count = buffer.costs.shape[1]
    step_count = jnp.minimum(k, decision_count - start)
    rows = jnp.minimum(start + jnp.arange(k), decision_count - 1)
    return NStepTransition(
        states=jax.tree.map(lambda leaf: leaf[episode, start], buffer.states),
        phases=buffer.phases[episode, start],
        costs=buffer.costs[episode, rows],
        step_count=step_count,
        final_states=jax.tree.map(lambda leaf: leaf[episode, start + step_count], buffer.states),
        context=jax.tree.map(lambda leaf: leaf[episode], buffer.contexts),
    )


def get_transitions(buffer: ReplayBuffer, indices: Int[Array, " batch"], k: int) -> NStepTransition:
    """Returns a batch of `k`-step transitions, which start at `indices` from `sample_indices`."""
    chex.assert_rank(indices, 1)
    episodes, starts = jnp.divmod(indices, buffer.costs.shape[1])
    return jax.vmap(partial(get_transition, buffer, k=k))(episodes, starts)
