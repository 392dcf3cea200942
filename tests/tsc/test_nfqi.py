from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import TIMING, build_config, build_toy_network
from tsc import nfqi
from tsc.data.replay import NStepTransition, Trajectory, build_replay_buffer
from tsc.learning import algorithm, targets
from tsc.models.architecture import Architecture
from tsc.models.model import Model
from tsc.models.q_function import compute_signal_q, create_q_function

# A chain of three states. Action 0 keeps the state. Action 1 has a higher cost and moves to the
# next state, in which action 0 has a lower cost.
NEXT_STATE = np.array([[0, 1], [1, 2], [2, 0]])
COST = np.array([[4.0, 5.0], [3.0, 4.0], [0.5, 1.0]])
# With a discount of 0.5: V2 = 0.5 / (1 − 0.5) = 1, V1 = 4 + V2 / 2, V0 = 5 + V1 / 2.
OPTIMAL_Q = COST + 0.5 * np.array([7.25, 4.5, 1.0])[NEXT_STATE]

run_updates = jax.jit(
    partial(algorithm.run_updates, nfqi.create_nfqi), static_argnames="update_count"
)


class TabularQ(NamedTuple):
    """The components of one signal. The parameters are a table of Q for each."""

    signal_indices: np.ndarray
    weights: tuple = (1.0,)

    @property
    def signal_count(self):
        return 1

    def compute_weights(self, readings):
        return jnp.array(self.weights)[:, None]

    def __call__(self, params, readings):
        return readings[:, 0] / 2 @ params.reshape(-1, 3, 2)


TABULAR_Q = TabularQ(np.array([0]))


def select_random_action(state, rng):
    return rng.integers(2)


def build_chain_buffer(behavior_policy, decision_count, signal_count=1, lane_count=3):
    """Returns 90 episodes on the chain. The state is the lane that has a queue."""
    rng = np.random.default_rng(0)
    trajectories = []
    for seed in range(90):
        states, actions = [seed % 3], []
        for _ in range(decision_count):
            actions.append(behavior_policy(states[-1], rng))
            states.append(NEXT_STATE[states[-1], actions[-1]])
        readings = np.zeros((decision_count + 1, 2, lane_count), np.float32)
        readings[np.arange(decision_count + 1), 0, states] = 2
        phases = np.tile(np.array(actions, np.int32)[:, None], signal_count)
        costs = np.tile(COST[states[:-1], actions].astype(np.float32)[:, None], signal_count)
        trajectories.append(Trajectory(readings, phases, costs))
    return build_replay_buffer(90, trajectories)


def build_settings(**overrides):
    defaults = {"updates": 2000, "discount": 0.5, "target_period": 50, "cost_scale": 1.0}
    return algorithm.Settings(**build_config().nfqi.to_dict() | defaults | overrides)


def build_gcnn():
    architecture = Architecture.from_config(build_config().model)
    return create_q_function(Model(architecture), build_toy_network(), TIMING)


def create_state(params, settings):
    return nfqi.create_nfqi(TABULAR_Q, settings).create_state(jax.random.key(0), params)


def run_all_updates(q_function, params, buffer, settings):
    state = create_state(params, settings)
    return run_updates(q_function, settings, state, buffer, jax.random.key(0), settings.updates)[0]


@pytest.mark.parametrize("transform", [jax.jit, lambda function: function], ids=["jit", "eager"])
@pytest.mark.parametrize(
    ("step_count", "expected"), [(3, 4 + 1 + 3 + 1), (2, 4 + 1 + 2), (1, 4 + 4)]
)
def test_n_step_target_bootstraps_after_last_valid_step(transform, step_count, expected):
    costs, bootstrap_q = jnp.array([4.0, 2.0, 12.0]), jnp.array(8.0)
    compute_target = transform(targets.compute_n_step_target)
    assert compute_target(costs, jnp.int32(step_count), bootstrap_q, 0.5) == expected


def test_converges_to_optimal_q_on_truncated_episodes():
    buffer = build_chain_buffer(select_random_action, decision_count=2)
    settings = build_settings(k=1, learning_rate=0.1)
    state = run_all_updates(TABULAR_Q, jnp.zeros((3, 2)), buffer, settings)
    np.testing.assert_allclose(state.params, OPTIMAL_Q, atol=0.01)


def test_n_step_targets_converge_to_optimal_values_under_optimal_behavior_policy():
    optimal_actions = OPTIMAL_Q.argmin(axis=1)
    buffer = build_chain_buffer(lambda state, rng: optimal_actions[state], decision_count=4)
    settings = build_settings(k=3, learning_rate=0.1)
    state = run_all_updates(TABULAR_Q, jnp.full((3, 2), 9.0), buffer, settings)
    values = state.params[np.arange(3), optimal_actions]
    np.testing.assert_allclose(values, OPTIMAL_Q.min(axis=1), atol=0.01)


def test_greedy_action_minimizes_weighted_sum_and_excludes_masked_phase():
    component_q = jnp.array([[[1.0, 4.0, jnp.inf]], [[2.0, 0.0, jnp.inf]]])
    q_functions = (TabularQ(np.array([0, 0]), (1.0, weight)) for weight in (0.0, 1.0, 2.0))
    actions = [compute_signal_q(q, None, component_q).argmin() for q in q_functions]
    assert actions == [0, 0, 1]


def test_components_fit_separate_costs_under_greedy_action_of_their_sum():
    buffer = build_chain_buffer(select_random_action, decision_count=2)
    move_costs = 3.0 * buffer.phases  # minimized alone, this component would have a value of 0
    buffer = buffer._replace(costs=jnp.concatenate([move_costs, buffer.costs - move_costs], -1))
    settings = build_settings(k=1, learning_rate=0.1)
    state = run_all_updates(TabularQ(np.array([0, 0])), jnp.zeros((2, 3, 2)), buffer, settings)
    np.testing.assert_allclose(state.params.sum(axis=0), OPTIMAL_Q, atol=0.02)
    # The optimal policy moves in states 0 and 1, so that component's values are 4.5, 3 and 0.
    np.testing.assert_allclose(state.params[0, :, 0], [2.25, 1.5, 0], atol=0.02)


def test_gcnn_converges_to_optimal_q_at_signal_with_padded_phases():
    q_function = build_gcnn()
    buffer = build_chain_buffer(select_random_action, 2, signal_count=2, lane_count=6)
    params = jax.jit(q_function.init_params)(jax.random.key(0))
    state = run_all_updates(q_function, params, buffer, build_settings(k=1, learning_rate=0.01))
    q = jax.jit(q_function.__call__)(state.params, buffer.states[:3, 0])[0]
    np.testing.assert_allclose(q[:, :2], OPTIMAL_Q, atol=0.05)


def build_one_step_batch():
    """Returns one transition from state 0 to state 1, with action 1 and a cost of 5."""
    states = 2 * jnp.eye(3)[:2, None, None].repeat(2, axis=2)
    return NStepTransition(
        states[0], jnp.array([[1]]), jnp.array([[[5.0]]]), jnp.array([1]), states[1]
    )


@pytest.mark.parametrize(("double_q", "bootstrap_q"), [(False, 2.0), (True, 8.0)])
def test_double_q_evaluates_online_greedy_phase_with_target_network(double_q, bootstrap_q):
    params = jnp.array([[0.0, 0.0], [9.0, 1.0], [0.0, 0.0]])  # prefers action 1 in state 1
    target_params = jnp.array([[0.0, 0.0], [2.0, 8.0], [0.0, 0.0]])  # prefers action 0
    settings = build_settings(k=1, double_q=double_q)
    loss, _ = nfqi.compute_loss(TABULAR_Q, settings, build_one_step_batch(), target_params, params)
    assert loss == (5 + 0.5 * bootstrap_q) - 0.5  # the Huber loss of an error above 1


def test_cql_gradient_lowers_logged_phase_and_raises_the_other():
    params = jnp.array([[5 + np.log(3), 5.0], [0.0, 0.0], [0.0, 0.0]])  # the TD error is 0
    settings = build_settings(k=1, cql_weight=2.0)
    compute_loss = partial(nfqi.compute_loss, TABULAR_Q, settings, build_one_step_batch(), params)
    (loss, _), gradients = jax.value_and_grad(compute_loss, has_aux=True)(params)
    np.testing.assert_allclose(loss, 2 * np.log(4 / 3), rtol=1e-5)  # softmax(-q) is (1/4, 3/4)
    np.testing.assert_allclose(gradients[0], [-0.5, 0.5], rtol=1e-5)


def test_cql_penalty_ignores_masked_phase():
    q = jnp.array([1.0, jnp.inf, 1.0])
    penalty, gradient = jax.value_and_grad(nfqi.compute_cql_penalty)(q, jnp.array(0))
    np.testing.assert_allclose([penalty, *gradient], [np.log(2), 0.5, 0, -0.5], atol=1e-6)


def test_cql_prevents_choice_of_action_that_dataset_lacks():
    buffer = build_chain_buffer(lambda state, rng: 0, decision_count=2)
    for cql_weight, expected_action in [(0.0, 1), (1.0, 0)]:
        settings = build_settings(k=1, learning_rate=0.1, cql_weight=cql_weight)
        state = run_all_updates(TABULAR_Q, jnp.zeros((3, 2)), buffer, settings)
        assert state.params.argmin(axis=1).tolist() == [expected_action] * 3


def test_returns_sum_weighted_component_costs_by_signal():
    batch = build_one_step_batch()._replace(
        costs=jnp.array([[[4.0, 1.0], [2.0, 3.0]]]), step_count=jnp.array([2])
    )
    q_function, settings = TabularQ(np.array([0, 0]), (1.0, 2.0)), build_settings(cost_scale=2.0)
    returns = targets.compute_returns(q_function, settings, batch, jnp.array([[20.0]]))
    assert returns.tolist() == [[(6 + 0.5 * 8) / 2 + 0.25 * 20]]


def test_step_moves_logged_q_toward_its_target():
    settings = build_settings(k=1, learning_rate=0.1)
    state, _ = nfqi.step(
        TABULAR_Q, settings, create_state(jnp.zeros((3, 2)), settings), build_one_step_batch()
    )
    np.testing.assert_allclose(state.params.ravel(), [0, 0.1, 0, 0, 0, 0], rtol=1e-4)


def test_split_run_equals_uninterrupted_run():
    buffer = build_chain_buffer(select_random_action, decision_count=4)
    settings, params = build_settings(updates=120), jnp.zeros((3, 2))
    state = create_state(params, settings)
    for _ in range(3):
        state, _ = run_updates(TABULAR_Q, settings, state, buffer, jax.random.key(0), 40)
    chex.assert_trees_all_equal(state, run_all_updates(TABULAR_Q, params, buffer, settings))


@pytest.mark.accelerator
@jax.default_matmul_precision("float32")  # a GPU's default rounds products to 10 bits
@pytest.mark.parametrize("shares_buffer", [True, False], ids=["shared buffer", "separate buffers"])
def test_vmapped_runs_match_separate_runs_after_ten_updates(shares_buffer):
    q_function = build_gcnn()
    buffer = build_chain_buffer(select_random_action, 4, signal_count=2, lane_count=6)
    cost_factors = [1] * 4 if shares_buffer else [1, 2, 3, 4]
    buffers = [buffer._replace(costs=buffer.costs * factor) for factor in cost_factors]
    settings = [
        build_settings(target_period=3),
        build_settings(target_period=4, learning_rate=0.003, weight_decay=0.5),
        build_settings(discount=0.9, cost_scale=3.0),
        build_settings(target_period=3),
    ]
    keys = list(jax.random.split(jax.random.key(0), 4))
    init_params = jax.jit(q_function.init_params)
    states = [create_state(init_params(key), settings[0]) for key in keys]
    actual = jax.jit(
        partial(algorithm.run_vmapped_updates, nfqi.create_nfqi), static_argnames="update_count"
    )(q_function, settings, states, buffer if shares_buffer else buffers, keys, 10)
    runs = zip(settings, states, buffers, keys, strict=True)
    expected = [run_updates(q_function, *run, 10) for run in runs]
    chex.assert_trees_all_close(actual, expected, rtol=1e-5, atol=1e-6)
