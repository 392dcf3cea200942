"""The paper's Q-networks: a separate network for each signal, each of which reads every lane."""

from typing import ClassVar, Self

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from tsc.data.episodes import Episode
from tsc.data.replay import Trajectory
from tsc.models.architecture import Architecture, Params
from tsc.models.costs import compute_episode_costs
from tsc.models.model import Model
from tsc.models.padding import PaddingShape
from tsc.models.paper.graph_convolution import GraphLayer, build_lane_adjacency
from tsc.models.signal_graph import Graphs, build_graphs
from tsc.network.road_network import Network
from tsc.signals.timing import Timing
from tsc.simulator import QUEUE, SPEED, Observation


def compute_dueling_q(
    value: Float[Array, "1 batch"],
    advantages: Float[Array, "phases batch"],
    phase_mask: Bool[ArrayLike, " phases"],
) -> Float[Array, "phases batch"]:
    """Returns value + advantages - mean(advantages).

    Args:
        value: Output of the value branch.
        advantages: Output of the advantage branch.
        phase_mask: True for the phases that the signal has. The mean is over these only.
    """
    chex.assert_rank([value, advantages, phase_mask], [2, 2, 1])
    return value + advantages - advantages.mean(axis=0, where=jnp.asarray(phase_mask)[:, None])


class BatchLastDense(nn.Module):
    """A dense layer with the batch axis last. Transposing for `nn.Dense` is slower on a CPU."""

    unit_count: int

    @nn.compact
    def __call__(self, x: Float[Array, "inputs batch"]) -> Float[Array, "units batch"]:
        init_kernel = nn.initializers.lecun_uniform(in_axis=1, out_axis=0)
        kernel = self.param("kernel", init_kernel, (self.unit_count, len(x)))
        return kernel @ x + self.param("bias", nn.initializers.zeros, (self.unit_count, 1))


class QHead(nn.Module):
    """An advantage branch and, if `is_dueling`, a value branch: ReLU layers, then a softplus."""

    hidden_sizes: tuple[int, ...]
    is_dueling: bool

    @nn.compact
    def __call__(
        self, x: Float[Array, "features batch"], phase_mask: Bool[Array, " phases"]
    ) -> Float[Array, "phases batch"]:
        def apply_branch(x: Array, output_count: int, name: str) -> Array:
            for depth, unit_count in enumerate(self.hidden_sizes[1:], start=1):
                x = nn.relu(BatchLastDense(unit_count, name=f"{name}_{depth}")(x))
            return nn.softplus(BatchLastDense(output_count, name=name)(x))

        # The branches' first layers hold most of the weights, and run faster as one product.
        width = self.hidden_sizes[0]
        hidden = nn.relu(BatchLastDense(width * (1 + self.is_dueling), name="first")(x))
        advantages = apply_branch(hidden[:width], phase_mask.size, "advantage")
        if not self.is_dueling:
            return advantages
        return compute_dueling_q(apply_branch(hidden[width:], 1, "value"), advantages, phase_mask)


class SignalQNetwork(nn.Module):
    """The network of one signal: graph convolutions or dense layers, then a `QHead`."""

    architecture: Architecture
    uses_graph: bool

    @nn.compact
    def __call__(
        self,
        graph: jraph.GraphsTuple,
        x: Float[Array, "2 lanes batch"],
        phase_mask: Bool[Array, " phases"],
    ) -> Float[Array, "batch phases"]:
        _, lane_count, batch_size = x.shape
        for depth, channel_count in enumerate(self.architecture.channels):
            if self.uses_graph:
                x = GraphLayer(channel_count, name=f"graph_{depth}")(graph, x)
            else:
                dense = BatchLastDense(lane_count, name=f"dense_{depth}")
                x = nn.relu(dense(x.reshape(-1, batch_size)))
        head = QHead(self.architecture.hidden, self.architecture.dueling, name="head")
        return jnp.where(phase_mask, head(x.reshape(-1, batch_size), phase_mask).T, jnp.inf)


class GcnnQFunction(struct.PyTreeNode):
    """A `QFunction` with one component per signal: a `SignalQNetwork`, vmapped over signals.

    Every leaf of its parameters has a leading axis of signals.
    """

    uses_graph: ClassVar[bool] = True

    model: Model = struct.field(pytree_node=False)
    graph: jraph.GraphsTuple
    cost_graphs: Graphs | None  # None for the paper's cost, which a dataset stores as it is
    speed_limits_mps: Float[ArrayLike, " lanes"]
    phase_mask: Bool[ArrayLike, "signals phases"]

    @classmethod
    def create(
        cls, model: Model, network: Network, timing: Timing, padding: PaddingShape | None = None
    ) -> Self:
        architecture = model.architecture
        if padding:
            raise ValueError(f"model kind {architecture.kind} is tied to one network; omit padding")
        speed_limits_mps = np.array([lane.limit_mps for lane in network.lanes], np.float32)
        graph = build_lane_adjacency(network, architecture.neighbours)
        cost_graphs = None if model.cost_name == "waiting-time" else build_graphs(network, timing)
        return cls(model, graph, cost_graphs, speed_limits_mps, network.phase_mask)

    @property
    def signal_count(self) -> int:
        return np.shape(self.phase_mask)[0]

    @property
    def signal_indices(self) -> Int[np.ndarray, " signals"]:
        return np.arange(self.signal_count)

    def init_params(self, key: PRNGKeyArray) -> Params:
        keys = jax.random.split(key, self.signal_count)
        features = jnp.zeros((2, np.size(self.speed_limits_mps), 1))
        init = jax.vmap(
            SignalQNetwork(self.model.architecture, self.uses_graph).init, (0, None, None, 0)
        )
        return init(keys, self.graph, features, self.phase_mask)

    def read_state(self, observation: Observation) -> Float[ArrayLike, "2 lanes"]:
        return observation.sensors.readings()

    def build_trajectory(self, episode: Episode) -> Trajectory:
        costs = episode.costs
        if self.cost_graphs:
            costs = compute_episode_costs(self.model, self.cost_graphs, episode, is_per_lane=False)
        return Trajectory(episode.readings, episode.phases, costs)

    def __call__(
        self, params: Params, readings: Float[Array | np.ndarray, "batch 2 lanes"]
    ) -> Float[Array, "signals batch phases"]:
        chex.assert_shape(readings, (None, 2, np.size(self.speed_limits_mps)))
        # SUMO reports the speed limit for an empty lane, so both features are zero there.
        queues = readings[:, QUEUE] / self.model.architecture.queue_scale
        speed_deficits = jnp.maximum(1 - readings[:, SPEED] / self.speed_limits_mps, 0)
        features = jnp.stack([queues.T, speed_deficits.T])
        network = SignalQNetwork(self.model.architecture, self.uses_graph)
        apply = jax.vmap(network.apply, (0, None, None, 0))
        return jnp.asarray(apply(params, self.graph, features, self.phase_mask))

    def compute_weights(self, readings: object) -> Float[np.ndarray, "1 1"]:
        return np.ones((1, 1), np.float32)

    def select_zone_q(self, component_q: Float[Array, "signals batch phases"]) -> None:
        return None


class FcnnQFunction(GcnnQFunction):
    """The paper's ablation, with a dense layer in place of each graph convolution."""

    uses_graph: ClassVar[bool] = False
