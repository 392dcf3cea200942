from dataclasses import replace

import jax
import numpy as np
import pytest

from tests.helpers import TIMING, build_config, build_toy_network
from tsc import nfqi
from tsc.data.episodes import Episode
from tsc.data.replay import EpisodeContext, build_replay_buffer
from tsc.flows import QUEUEING, RECENT_SHAPE
from tsc.learning.algorithm import Settings, run_updates
from tsc.models.architecture import Architecture
from tsc.models.lane_graph import DOWNSTREAM, UPSTREAM, build_lane_graph
from tsc.models.model import Model
from tsc.models.padding import PaddingShape, fits_padding, pad_state
from tsc.models.shared.network import build_parameter_keys
from tsc.models.shared.q_function import SharedQFunction
from tsc.network.road_network import Network, ZoneSegment
from tsc.simulator import ObservationFeatures
from tsc.zones import CHANNELS


def add_zones(network):
    """Gives each incoming lane a zone that covers only that lane."""
    names = (network.lanes[lane].name for lane in network.approaches[1])
    segments = tuple(ZoneSegment(index, name, 100, 1) for index, name in enumerate(names))
    return replace(network, zones=segments)


ARCHITECTURE = Architecture.from_config(build_config(model__kind="shared").model)
MODEL = Model(ARCHITECTURE)
NETWORK = add_zones(build_toy_network())
PADDING = PaddingShape(lane_count=8, signal_count=4, phase_count=4, edge_count=9)
ZONES = np.random.default_rng(0).uniform(0, 3, (5, CHANNELS))


@pytest.fixture(scope="module")
def initial_params():
    q_function = SharedQFunction.create(MODEL, NETWORK, TIMING)
    return jax.device_get(jax.jit(q_function.init_params)(jax.random.key(0)))


@pytest.fixture(scope="module")
def compute_q(initial_params):
    """A function that returns the components of one state as [lanes, phases, 2]."""
    params = jax.tree.map(lambda leaf: leaf + 0.02, initial_params)  # the output layer is zero
    apply = jax.jit(lambda q_function, states: q_function(params, states))

    def compute_q(network, zones, allowed=None, padding=None):
        signal_count = len(network.signals)
        state = ObservationFeatures(
            zones,
            zones[:, :12].reshape(-1, *RECENT_SHAPE),
            np.ones(signal_count, int),
            np.full(signal_count, 7.0),
            network.phase_mask if allowed is None else np.array(allowed, bool),
        )
        state = pad_state(state, padding) if padding else state
        q_function = SharedQFunction.create(MODEL, network, TIMING, padding)
        components = np.asarray(apply(q_function, jax.tree.map(lambda leaf: leaf[None], state)))
        return components[:, 0].reshape(len(state.zones), 2, -1).swapaxes(1, 2)

    return compute_q


def build_episode(mean_queues, allowed):
    """Returns one decision for phase 0, in which each lane loses 100 s and discharges a vehicle."""
    flow_averages, zones = np.zeros((2, 5, *RECENT_SHAPE)), np.zeros((2, 5, CHANNELS))
    flow_averages[0, :, QUEUEING, -1] = mean_queues
    phases, masks = np.zeros((2, 2), int), np.array([allowed] * 2, bool)
    states = ObservationFeatures(zones, flow_averages, phases, np.zeros((2, 2)), masks)
    return Episode(
        0, None, phases[1:], np.zeros((1, 2)), states, np.full((1, 5), 100), np.ones((1, 5))
    )


def test_parameter_keys_are_those_of_stored_models(initial_params):
    keys = build_parameter_keys(round_count=1)
    kernels = {name: initial_params["params"][key].get("kernel") for name, key in keys.items()}
    assert {keys[name]: np.shape(kernel) for name, kernel in kernels.items()} == {
        "Dense_0": (97, 64),
        "Dense_1": (64, 32),
        "LayerNorm_0": (),
        "Dense_2": (128, 32),
        "Dense_3": (64, 32),
        "Dense_4": (32, 8),
        "Dense_5": (32, 32),
        "Dense_6": (32, 32),
        "Dense_7": (4, 32),
        "Dense_8": (10, 32),
        "Dense_9": (32, 14),
        "Dense_10": (32, 2),
        "Dense_11": (32, 32),
    }


def test_lane_graph_has_one_graph_per_signal_and_edges_in_both_directions():
    graph = build_lane_graph(NETWORK, TIMING)
    assert (graph.n_node.tolist(), graph.n_edge.tolist()) == ([2, 3], [3, 3])
    edges = np.stack([graph.edges, graph.senders, graph.receivers], axis=1).tolist()
    assert edges == [
        *([DOWNSTREAM, 2, 0], [DOWNSTREAM, 3, 0], [DOWNSTREAM, 3, 1]),
        *([UPSTREAM, 0, 2], [UPSTREAM, 0, 3], [UPSTREAM, 1, 3]),
    ]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (PaddingShape(6, 3, 3, 3), True),
        (PaddingShape(5, 3, 3, 3), False),
        (PaddingShape(6, 2, 3, 3), False),
        (PaddingShape(6, 3, 2, 3), False),
        (PaddingShape(6, 3, 3, 2), False),
    ],
)
def test_padding_requires_at_least_one_padding_lane_and_signal(shape, expected):
    assert fits_padding(build_lane_graph(NETWORK, TIMING), shape) == expected


@pytest.mark.parametrize("seed", range(8))
def test_q_is_equivariant_to_permutation_of_lanes_and_signals(compute_q, seed):
    rng = np.random.default_rng(seed)
    new_indices, zones = rng.permutation(6).tolist(), rng.uniform(0, 3, (6, CHANNELS))

    def renumber_lanes(signal):
        links = (
            replace(link, from_lane=new_indices[link.from_lane], to_lane=new_indices[link.to_lane])
            for link in signal.links
        )
        return replace(signal, links=tuple(links))

    signals = tuple(map(renumber_lanes, NETWORK.signals[:: 1 if seed % 2 else -1]))
    lanes = tuple(NETWORK.lanes[index] for index in np.argsort(new_indices))
    permuted = add_zones(Network(lanes, signals))
    old_indices = np.argsort(new_indices)[permuted.approaches[1]]
    expected = compute_q(NETWORK, zones[:5])[old_indices]
    np.testing.assert_allclose(compute_q(permuted, zones[old_indices]), expected, atol=1e-5)
    padded_q = compute_q(permuted, zones[old_indices], padding=PADDING)
    np.testing.assert_allclose(padded_q[:5, :3], expected, atol=1e-5)


def test_q_is_independent_of_other_signals_phase_count(compute_q):
    single_signal = add_zones(replace(NETWORK, signals=NETWORK.signals[:1]))
    # Without zones at the second signal, no message passes between the two.
    disconnected = replace(NETWORK, zones=single_signal.zones)
    q = compute_q(disconnected, ZONES)[:2]
    np.testing.assert_allclose(q[:, :2], compute_q(single_signal, ZONES[:2]), atol=1e-5)
    assert np.isinf(q[:, 2]).all()


def test_q_is_invariant_to_padding(compute_q):
    padded_q = compute_q(NETWORK, ZONES, padding=PADDING)
    np.testing.assert_allclose(padded_q[:5, :3], compute_q(NETWORK, ZONES), atol=1e-5)
    assert np.isinf(padded_q[:5, 3]).all()


def test_q_depends_on_upstream_traffic(compute_q):
    with_upstream_traffic = ZONES + (np.arange(5) == 0)[:, None]
    assert not np.allclose(
        compute_q(NETWORK, with_upstream_traffic)[2], compute_q(NETWORK, ZONES)[2]
    )


def test_masked_phase_has_infinite_q(compute_q):
    q = compute_q(NETWORK, ZONES, allowed=[[0, 1, 0], [1, 1, 1]])
    assert np.isfinite(q[..., 0]).tolist() == [[False, True, False]] * 2 + [[True] * 3] * 3


def test_throughput_bonus_grows_with_congestion_except_at_network_boundary():
    architecture = replace(ARCHITECTURE, passing_bonus_s=20)
    q_function = SharedQFunction.create(
        Model(architecture), replace(NETWORK, entrances=(0, 1)), TIMING
    )
    trajectory = q_function.build_trajectory(build_episode([0, 30, 3, 5, 30], NETWORK.phase_mask))
    weighted_costs = trajectory.costs[0] * q_function.compute_weights(trajectory.states)[:, 0]
    lane_costs = weighted_costs.reshape(5, -1).sum(axis=1)
    assert lane_costs.tolist() == [80, 80, 80, 100 - 4 * 20, 100 - 8 * 20]


def test_throughput_bonus_is_reduced_by_downstream_congestion():
    q_function = SharedQFunction.create(
        Model(replace(ARCHITECTURE, passing_bonus_s=10)), NETWORK, TIMING
    )
    states = build_episode([9, 9, 5, 0, 0], NETWORK.phase_mask).sensed  # only lane 0 leads to 2
    assert q_function.compute_weights(states)[1::2, 0].tolist() == [8 - 3, 8, 4, 1, 1]


def test_trajectory_unmasks_logged_action():
    q_function = SharedQFunction.create(MODEL, NETWORK, TIMING)
    states = q_function.build_trajectory(build_episode(0, [[0, 1, 0], [1, 1, 1]])).states
    assert states.allowed[:, 0].tolist() == [[True, True, False], [False, True, False]]


def test_mixed_buffer_uses_network_and_discount_of_each_episode(initial_params):
    settings = Settings(**build_config(nfqi__batch_size=1, nfqi__cost_scale=500.0).nfqi)
    timing, episode = replace(TIMING, decision_s=10.0), build_episode(0, NETWORK.phase_mask)
    q_function = SharedQFunction.create(MODEL, NETWORK, timing)
    padded = SharedQFunction.create(MODEL, NETWORK, timing, PADDING)
    other_network = replace(NETWORK, signals=NETWORK.signals[:1], zones=())
    unrelated = SharedQFunction.create(MODEL, other_network, TIMING)

    def compute_loss(q_function, settings, trajectory):
        buffer = build_replay_buffer(1, [jax.device_put(trajectory)])
        key = jax.random.key(0)
        state = nfqi.create_nfqi(q_function, settings).create_state(key, initial_params)
        run = jax.jit(run_updates, static_argnames=("create_algorithm", "update_count"))
        return run(nfqi.create_nfqi, q_function, settings, state, buffer, key, 1)[1]["loss"]

    per_10_s = settings.replace(discount=settings.discount**2)
    expected = compute_loss(q_function, per_10_s, q_function.build_trajectory(episode))
    context = EpisodeContext(padded, np.float32(10))
    trajectory = padded.build_trajectory(episode)._replace(context=context)
    mixed = compute_loss(unrelated, settings, trajectory)
    np.testing.assert_allclose(mixed * 8 / 5, expected, rtol=1e-3)  # 3 of 8 lanes are padding
