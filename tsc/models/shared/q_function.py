"""The Q-function with one set of parameters for every signal of any road network.

Each incoming lane has two components: the time loss in its zone, and the vehicles that leave it.
Fitting each component, and not only their weighted sum, gives many targets per decision, so
training needs far fewer episodes. A cost other than `delay` uses only the first component.
"""

from functools import partial
from typing import Self

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from tsc.arrays import get_namespace
from tsc.data.episodes import Episode
from tsc.data.replay import Trajectory
from tsc.models.architecture import Params
from tsc.models.costs import compute_delay_weights, compute_episode_costs
from tsc.models.model import Model
from tsc.models.observations import compute_model_inputs, prepare_episode
from tsc.models.padding import PaddingShape, pad_state
from tsc.models.shared.network import COMPONENTS_PER_LANE, SharedQNetwork
from tsc.models.signal_graph import Graphs, build_graphs
from tsc.network.road_network import Network
from tsc.signals.timing import Timing
from tsc.simulator import Observation, ObservationFeatures
from tsc.zones import CHANNELS

# The unit of the throughput component, per vehicle. It gives both components similar magnitudes.
_THROUGHPUT_SCALE_S = 10.0


class SharedQFunction(struct.PyTreeNode):
    """A `QFunction` that applies `SharedQNetwork` to the lane graph of one road network."""

    model: Model = struct.field(pytree_node=False)
    graphs: Graphs
    padding: PaddingShape | None = struct.field(pytree_node=False)

    @classmethod
    def create(
        cls, model: Model, network: Network, timing: Timing, padding: PaddingShape | None = None
    ) -> Self:
        return cls(model, build_graphs(network, timing, padding), padding)

    @property
    def signal_count(self) -> int:
        return self.graphs.signal_count

    @property
    def signal_indices(self) -> Int[Array, " components"]:
        return jnp.repeat(jnp.asarray(self.graphs.lanes.nodes.signal_index), COMPONENTS_PER_LANE)

    def init_params(self, key: PRNGKeyArray) -> Params:
        arguments = self._build_arguments(self.graphs.create_zero_features(1))
        return SharedQNetwork(self.model.architecture).init(key, *arguments)

    def read_state(self, observation: Observation) -> ObservationFeatures:
        state = observation.get_features()
        return pad_state(state, self.padding) if self.padding else state

    def build_trajectory(self, episode: Episode) -> Trajectory:
        episode = prepare_episode(episode, self.padding)
        if self.model.cost_name == "delay":
            assert episode.passed is not None
            terms = [episode.delays_s, -_THROUGHPUT_SCALE_S * episode.passed]
        else:
            costs = compute_episode_costs(self.model, self.graphs, episode, is_per_lane=True)
            terms = [costs, jnp.zeros_like(costs)]
        costs = get_namespace(*terms).stack(terms, axis=-1, dtype="float32")
        return Trajectory(episode.sensed, episode.phases, costs.reshape(len(costs), -1))

    def __call__(
        self, params: Params, states: ObservationFeatures
    ) -> Float[Array, "components batch phases"]:
        chex.assert_shape(states.zones, (None, self.graphs.lane_count, CHANNELS))
        network = SharedQNetwork(self.model.architecture)
        return jnp.asarray(network.apply(params, *self._build_arguments(states)))

    def compute_weights(self, states: ObservationFeatures) -> Float[Array, "components #batch"]:
        model = self.model
        if model.cost_name != "delay":
            return jnp.tile(jnp.array([[1.0], [0.0]]), (self.graphs.lane_count, 1))
        delay_weights, bonus_s = compute_delay_weights(
            self.graphs, states.recent, model.cost, model.architecture.passing_bonus_s
        )
        weights = jnp.stack([delay_weights, bonus_s / _THROUGHPUT_SCALE_S], axis=1)
        return weights.reshape(-1, weights.shape[-1])

    def select_zone_q(
        self, component_q: Float[Array, "components batch phases"]
    ) -> Float[Array, "lanes batch phases"]:
        return component_q[::COMPONENTS_PER_LANE]

    def _build_arguments(self, states: ObservationFeatures) -> tuple:
        compute_inputs = partial(compute_model_inputs, self.model, self.graphs)
        return self.graphs.lanes, jax.vmap(compute_inputs, out_axes=1)(states), states
