"""Networks, observations, costs and algorithms as callables, without the CLI."""

from dataclasses import replace
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tsc
from launch.plugins import load_plugins
from tests.helpers import TIMING, build_config
from tests.tsc.models.test_shared import NETWORK, PADDING, build_episode
from tsc.learner_setup import create_model
from tsc.models.q_function import create_q_function, require_matching_params
from tsc.models.signal_graph import build_graphs
from tsc.network.road_network import SignalConnection
from tsc.tracing import trace_training

CONNECTED = replace(NETWORK, connections=(SignalConnection(0, 1, 100.0),))
EPISODE = build_episode([0, 0, 0, 5, 0], NETWORK.phase_mask)._replace(costs=np.array([[6.0, 9.0]]))


class LaneNetwork(nn.Module):
    @nn.compact
    def __call__(self, graphs, inputs, features):
        return nn.Dense(1)(inputs) * graphs.lanes.nodes.service[..., 0]


class SignalNetwork(nn.Module):
    @nn.compact
    def __call__(self, graphs, inputs, features):
        return self.param("table", nn.initializers.ones, features.allowed.shape)


class NormalizedNetwork(nn.Module):
    @nn.compact
    def __call__(self, graphs, inputs, features):
        return nn.BatchNorm(use_running_average=True)(inputs).repeat(3, axis=1)


class CountingState(NamedTuple):
    params: dict
    updates: int = 0


def create_counting_algorithm(q_function, settings):
    """Adds 1 to each parameter in every update."""

    def update_state(state, batch, key):
        params = jax.tree.map(lambda leaf: leaf + 1, state.params)
        return state._replace(params=params), {"noise": jax.random.uniform(key)}

    return tsc.Algorithm(lambda key, params: CountingState(params), update_state)


PLUGINS = {
    "lanes": LaneNetwork,
    "signals": SignalNetwork,
    "normalized": NormalizedNetwork,
    "flat": lambda: lambda graphs, inputs, features: inputs,
    "lane-index": lambda graphs, outcome: jnp.arange(graphs.lane_count),
    "scalar": lambda graphs, outcome: outcome.time_loss_s.sum(),
    "infinite": lambda graphs, outcome: 1 / (0 * outcome.outflow),
    "held": lambda graphs, features: features.held_s[graphs.lanes.nodes.signal_index, None],
    "unsorted": lambda graphs, features: features.held_s,
    "counting": create_counting_algorithm,
    "stateless": lambda q_function, settings: tsc.Algorithm(lambda key, params: params, None),
}


def build_q_function(network=CONNECTED, **settings):
    return create_model(build_config(**settings), network, TIMING, PLUGINS)[1]


@pytest.mark.parametrize(
    ("kind", "cost", "expected"),
    [
        ("lanes", "", [80, 80, 80, 20, 80]),  # lane 3 is congested, so its bonus is 4 × 20 s
        ("signals", "", [160, 180]),
        ("gcnn", "delay", [160, 180]),
        ("lanes", "waiting-time", [3, 3, 3, 3, 3]),
        ("signals", "lane-index", [0 + 1, 2 + 3 + 4]),
        ("shared", "lane-index", [0, 0, 1, 0, 2, 0, 3, 0, 4, 0]),
    ],
)
def test_cost_is_converted_to_the_components_of_each_network(kind, cost, expected):
    q_function = build_q_function(model__kind=kind, cost__kind=cost)
    assert np.asarray(q_function.build_trajectory(EPISODE).costs).tolist() == [expected]


def test_congestion_settings_change_the_bonus():
    settings = {"congestion_threshold": 1.0, "congestion_slope": 0.5, "max_congestion": 1.5}
    overrides = {f"cost__{name}": value for name, value in settings.items()}
    weights = build_q_function(model__kind="shared", **overrides).compute_weights(EPISODE.sensed)
    assert weights[1::2, 0].tolist() == [2, 2, 2, 2 * (1 + 1.5), 2]


def test_module_q_is_infinite_for_masked_phase_and_invariant_to_padding():
    q_function = build_q_function(model__kind="lanes", model__observation="held")
    params = {"params": {"Dense_0": {"kernel": np.array([[2.0]]), "bias": np.array([1.0])}}}
    features = EPISODE.sensed._replace(held_s=np.array([[1.0, 10.0]] * 2))
    episode, expected = EPISODE._replace(sensed=features), [[3, 3, np.inf], [21, 21, 21]]
    assert tsc.compute_q(q_function, params, features)[0].tolist() == expected
    padded = create_q_function(q_function.model, CONNECTED, TIMING, PADDING)
    padded_q = tsc.compute_q(padded, params, padded.build_trajectory(episode).states)
    assert padded_q[0, :2, :3].tolist() == expected


def test_signal_graph_padding_has_no_edge_to_a_real_signal():
    graph = build_graphs(CONNECTED, TIMING, PADDING).signals
    assert (graph.senders[0], graph.receivers[0], graph.edges[0]) == (0, 1, 100)
    assert min(*graph.senders[1:], *graph.receivers[1:]) == 2
    assert graph.nodes.tolist() == [2, 3, 0, 0]


def test_signal_graph_of_network_without_connections_is_refused():
    with pytest.raises(tsc.InputError, match="collect the dataset or save the network again"):
        _ = build_graphs(NETWORK, TIMING).signals


def test_parameters_for_another_network_size_are_refused():
    params = build_q_function(model__kind="signals").init_params(jax.random.key(0))
    single_signal = replace(NETWORK, signals=NETWORK.signals[:1], zones=())
    with pytest.raises(tsc.InputError, match=r"table is \(2, 3\) in run, but is \(1, 2\)"):
        require_matching_params(
            build_q_function(single_signal, model__kind="signals"), params, "run"
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model__kind": "normalized"}, "must have only params"),
        ({"model__kind": "flat"}, "must be a flax.linen.Module"),
        ({"model__kind": "gat.py:Network"}, "needs the plug-in gat.py:Network"),
        ({"model__observation": "unsorted"}, "a row for each of the 5 lanes"),
        ({"cost__kind": "scalar"}, "an array of 5 lanes or of 2 signals"),
        ({"algorithm": "stateless"}, "with the fields params and updates"),
        ({"algorithm": "counting", "scenario": "towns"}, "cannot train on several road networks"),
        ({"model__weights": "pretrained"}, "in the weights pretrained, but is"),
    ],
)
def test_tracing_rejects_unusable_plugin(settings, message):
    config = build_config(**{"model__kind": "lanes", "model__observation": "held"} | settings)
    with pytest.raises(tsc.InputError, match=message):
        trace_training(config, CONNECTED, TIMING, PLUGINS)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    with tsc.Simulator(build_config(protocol="safe", duration_s=30)) as simulator:
        controller = tsc.fixed(simulator.network, simulator.timing)
        return tsc.collect(
            simulator, controller, [1000], tmp_path_factory.mktemp("data") / "replay"
        )


def test_experiment_runs_plugin_algorithm_and_counts_its_updates(dataset):
    config = build_config(
        model__kind="signals", algorithm="counting", nfqi__updates=5, nfqi__round_updates=3
    )
    experiment = tsc.Experiment.create(config, dataset, PLUGINS)
    state, first_metrics = tsc.advance(experiment, tsc.init(experiment))
    state, second_metrics = tsc.advance(experiment, state)
    assert state.updates == 5
    assert np.unique(state.params["params"]["table"]).tolist() == [1 + 5]
    assert first_metrics["noise"] != second_metrics["noise"]


def test_infinite_cost_is_refused(dataset):
    config = build_config(model__kind="signals", cost__kind="infinite")
    with pytest.raises(tsc.InputError, match="cost infinite is not finite"):
        tsc.Experiment.create(config, dataset, PLUGINS)


def test_reference_can_name_a_q_function_class():
    config = build_config(model__kind="tsc.models.shared.q_function:SharedQFunction")
    _, q_function, _ = create_model(config, CONNECTED, TIMING, load_plugins(config))
    assert type(q_function).__name__ == "SharedQFunction"
