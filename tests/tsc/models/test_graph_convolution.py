import jax
import numpy as np
import pytest

from tests.helpers import build_toy_network
from tsc.models.paper.graph_convolution import GraphLayer, build_lane_adjacency


def apply_dense_formula(adjacency, features, theta):
    with_self_loops = adjacency + np.eye(len(adjacency))
    degrees = np.diag(with_self_loops.sum(axis=1))
    return np.maximum(np.linalg.inv(degrees) @ with_self_loops @ features @ theta, 0)


@pytest.mark.parametrize("neighbors", ["upstream", "downstream", "both"])
@pytest.mark.parametrize("transform", [jax.jit, lambda function: function], ids=["jit", "eager"])
def test_graph_layer_matches_dense_formula_on_paper_grid(simulator, neighbors, transform):
    network = simulator.network
    links = np.zeros((102, 102))
    for link in (link for signal in network.signals for link in signal.links):
        links[link.from_lane, link.to_lane] = 1
    adjacency = {"downstream": links, "upstream": links.T, "both": links + links.T}[neighbors]
    rng = np.random.default_rng(0)
    features, theta = rng.normal(size=(2, 102, 3)), rng.normal(size=(2, 5))

    outputs = transform(GraphLayer(5).apply)(
        {"params": {"theta": theta}}, build_lane_adjacency(network, neighbors), features
    )

    for example in range(3):
        expected = apply_dense_formula(adjacency, features[..., example].T, theta)
        np.testing.assert_allclose(outputs[..., example].T, expected, atol=1e-5)


def test_graph_layer_averages_each_lane_with_its_upstream_lanes():
    features = np.array([6.0, 3, 0, 0, 2, 2]).reshape(1, 6, 1)
    graph = build_lane_adjacency(build_toy_network(), "upstream")
    outputs = GraphLayer(1).apply({"params": {"theta": np.ones((1, 1))}}, graph, features)
    np.testing.assert_allclose(outputs.ravel(), [6, 3, 6 / 2, 9 / 3, 2, 4 / 4])
