"""The checkpointed state of online training. It determines the replay buffer, which it omits."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from tsc.learning.algorithm import AlgorithmState
from tsc.models.architecture import Params


class OnlineState(NamedTuple):
    """The field names are the keys of a checkpoint.

    Attributes:
        params: The same as `learner.params`, where every checkpoint has them.
        updates: The same as `learner.updates`.
        learner: The algorithm's state.
        behavior_params: The parameters that collected the buffer's episodes, with a leading axis
            of rounds. A resumed run collects those episodes again, since they are far larger.
    """

    params: Params
    updates: Int[Array, ""]
    learner: AlgorithmState
    behavior_params: Params

    def replace_learner(self, learner: AlgorithmState) -> OnlineState:
        """Returns the state after the algorithm's updates."""
        return self._replace(params=learner.params, updates=learner.updates, learner=learner)

    def record_behavior_params(self, round_index: Int[Array, ""] | int) -> OnlineState:
        """Returns the state with `params` stored as the behavior policy of a round."""

        def write_leaf(history: Array, leaf: Array) -> Array:
            return history.at[round_index % len(history)].set(leaf)

        history = jax.tree.map(write_leaf, self.behavior_params, self.params)
        return self._replace(behavior_params=history)

    def get_behavior_params(self, round_index: int) -> Params:
        """Returns what `record_behavior_params` stored for one of the latest rounds."""
        return jax.tree.map(
            lambda history: history[round_index % len(history)], self.behavior_params
        )


def create_online_state(learner: AlgorithmState, buffered_round_count: int) -> OnlineState:
    """Returns the state before the first round."""
    history = jax.tree.map(
        lambda leaf: jnp.zeros((max(buffered_round_count, 1), *leaf.shape), leaf.dtype),
        learner.params,
    )
    return OnlineState(learner.params, learner.updates, learner, history)
