"""Adapts a user's Flax module, which maps one decision's lane inputs to Q-values, to `QFunction`.

The module is called as `module(graphs, inputs, features)`. It returns a row of Q-values for each
signal, or for each lane. In the second case, a signal's Q is the sum over its lanes.
"""

from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from tsc.data.episodes import Episode
from tsc.data.replay import Trajectory
from tsc.errors import InputError
from tsc.models.architecture import Params
from tsc.models.costs import compute_episode_costs
from tsc.models.model import Model
from tsc.models.observations import (
    compute_model_inputs,
    convert_to_float32,
    prepare_episode,
)
from tsc.models.padding import PaddingShape, pad_state
from tsc.models.signal_graph import Graphs, build_graphs
from tsc.network.road_network import Network
from tsc.signals.timing import Timing
from tsc.simulator import Observation, ObservationFeatures


class ModuleQFunction(struct.PyTreeNode):
    """A `QFunction` with one component for each row of the module's output."""

    model: Model = struct.field(pytree_node=False)
    graphs: Graphs
    padding: PaddingShape | None = struct.field(pytree_node=False)
    is_per_lane: bool = struct.field(pytree_node=False, default=False)

    @classmethod
    def create(
        cls, model: Model, network: Network, timing: Timing, padding: PaddingShape | None = None
    ) -> Self:
        graphs = build_graphs(network, timing, padding)
        q, variables = _init_with_constant_key.eval_shape(cls(model, graphs, padding))
        name, phase_count = model.architecture.kind, graphs.phase_count
        shapes = (graphs.lane_count, phase_count), (graphs.signal_count, phase_count)
        if (shape := getattr(q, "shape", None)) not in shapes:
            raise InputError(
                f"the network {name} returned {shape or type(q).__name__}, but must return an "
                f"array of shape {shapes[0]} for lanes and phases, or {shapes[1]} for signals"
            )
        if list(variables) != ["params"]:
            raise InputError(
                f"the network {name} has the variable collections {list(variables)}, but must "
                "have only params; replace any BatchNorm with LayerNorm"
            )
        return cls(model, graphs, padding, is_per_lane=shape == shapes[0])

    @property
    def signal_count(self) -> int:
        return self.graphs.signal_count

    @property
    def signal_indices(self) -> Int[ArrayLike, " components"]:
        if self.is_per_lane:
            return self.graphs.lanes.nodes.signal_index
        return np.arange(self.graphs.signal_count)

    def init_params(self, key: PRNGKeyArray) -> Params:
        return _init_module(self, key)[1]

    def read_state(self, observation: Observation) -> ObservationFeatures:
        state = observation.get_features()
        return pad_state(state, self.padding) if self.padding else state

    def build_trajectory(self, episode: Episode) -> Trajectory:
        prepared = prepare_episode(episode, self.padding)
        costs = compute_episode_costs(self.model, self.graphs, prepared, self.is_per_lane)
        return Trajectory(prepared.sensed, prepared.phases, costs)

    def __call__(
        self, params: Params, states: ObservationFeatures
    ) -> Float[Array, "components batch phases"]:
        def apply_module(features: ObservationFeatures) -> Array:
            q = _create_module(self.model).apply(params, *_build_arguments(self, features))
            return jnp.where(features.allowed[self.signal_indices], jnp.asarray(q), jnp.inf)

        return jax.vmap(apply_module, out_axes=1)(states)

    def compute_weights(self, states: ObservationFeatures) -> Float[np.ndarray, "1 1"]:
        return np.ones((1, 1), np.float32)

    def select_zone_q(
        self, component_q: Float[Array, "components batch phases"]
    ) -> Float[Array, "lanes batch phases"] | None:
        return component_q if self.is_per_lane else None


def _create_module(model: Model) -> nn.Module:
    if not isinstance(module := model.get_network()(), nn.Module):
        raise InputError(
            f"the network {model.architecture.kind} returned {type(module).__name__}, but must "
            "be a flax.linen.Module, or a function that returns one"
        )
    return module


def _build_arguments(q_function: ModuleQFunction, features: ObservationFeatures) -> tuple:
    """Returns the module's arguments for one decision."""
    graphs = jax.tree.map(jnp.asarray, q_function.graphs)
    inputs = compute_model_inputs(q_function.model, graphs, features)
    return graphs, inputs, convert_to_float32(features)


def _init_module(q_function: ModuleQFunction, key: PRNGKeyArray) -> tuple[Array, Params]:
    arguments = _build_arguments(q_function, q_function.graphs.create_zero_features())
    return _create_module(q_function.model).init_with_output(key, *arguments)


@jax.jit
def _init_with_constant_key(q_function: ModuleQFunction) -> tuple[Array, Params]:
    """It is only traced, and `jit` caches the trace for the episodes that follow."""
    return _init_module(q_function, jax.random.key(0))
