"""The paper's lane adjacency graph and graph convolution."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from tsc.network.road_network import Network


def build_lane_adjacency(network: Network, neighbors: str) -> jraph.GraphsTuple:
    """Returns a graph without features that has a node for each of `network.lanes`.

    Args:
        network: The road network, whose links are the edges.
        neighbors: The lanes that a lane receives from: `upstream`, `downstream` or `both`.
    """
    links = {(link.from_lane, link.to_lane) for signal in network.signals for link in signal.links}
    reversed_links = {(to_lane, from_lane) for from_lane, to_lane in links}
    pairs = {"downstream": links, "upstream": reversed_links, "both": links | reversed_links}
    receivers, senders = np.array(sorted(pairs[neighbors]), np.int32).reshape(-1, 2).T
    return jraph.GraphsTuple(
        nodes=None,
        edges=None,
        senders=senders,
        receivers=receivers,
        globals=None,
        n_node=np.array([len(network.lanes)], np.int32),
        n_edge=np.array([len(senders)], np.int32),
    )


class GraphLayer(nn.Module):
    """H' = ReLU(D̃⁻¹ Ã H θ), with Ã = A + I.

    The channel axis is first and the batch axis last, so that a message is a contiguous row. On a
    CPU that is twice as fast as a vmap over examples with a few channels innermost.
    """

    channel_count: int

    @nn.compact
    def __call__(
        self, graph: jraph.GraphsTuple, features: Float[ArrayLike, "inputs lanes batch"]
    ) -> Float[Array, "channels lanes batch"]:
        chex.assert_rank(features, 3)
        input_count, lane_count, batch_size = np.shape(features)
        theta = self.param("theta", _init_positive, (input_count, self.channel_count))
        means = jax.vmap(_average_neighborhood, (None, 0))(graph, jnp.asarray(features))
        outputs = theta.T @ means.reshape(input_count, -1)
        return nn.relu(outputs).reshape(self.channel_count, lane_count, batch_size)


def _average_neighborhood(
    graph: jraph.GraphsTuple, values: Float[Array, "lanes batch"]
) -> Float[Array, "lanes batch"]:
    """Returns D̃⁻¹ Ã values. jraph's built-in normalization is the symmetric one."""
    sum_senders = jraph.GraphConvolution(lambda nodes: nodes, symmetric_normalization=False)
    sums, degrees = sum_senders(graph._replace(nodes=(values, jnp.ones((len(values), 1))))).nodes
    return (values + sums) / (1 + degrees)


def _init_positive(key: PRNGKeyArray, shape: tuple[int, int]) -> Array:
    """Inputs are non-negative and there is no bias, so a negative column would be a dead ReLU."""
    return jax.random.uniform(key, shape, maxval=2 / np.sqrt(shape[0]))
