from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.tsc.test_nfqi import (
    COST,
    NEXT_STATE,
    OPTIMAL_Q,
    TABULAR_Q,
    build_one_step_batch,
    build_settings,
)
from tsc import ppo
from tsc.data.replay import ReplayBuffer, Trajectory
from tsc.learning.algorithm import run_updates


def build_ppo_settings(ppo_overrides, **overrides):
    settings = build_settings(k=1, **overrides)
    return settings.replace(ppo=replace(settings.ppo, temperature=1.0, **ppo_overrides))


@pytest.mark.parametrize(
    ("gae_lambda", "expected"),
    [(0.0, [1 + 4, 2 + 8]), (1.0, [1 + 1 + 4, 2 + 8]), (0.5, [1 + (4 + 5) / 2, 2 + 8])],
)
def test_lambda_returns_interpolate_between_one_step_and_full_returns(gae_lambda, expected):
    costs, values = jnp.array([[1.0], [2.0]]), jnp.array([[99.0], [8.0], [16.0]])
    assert ppo.compute_lambda_returns(costs, values, 0.5, gae_lambda)[:, 0].tolist() == expected


def test_sampling_follows_softmax_of_negated_q_and_never_selects_masked_phase():
    q = jnp.tile(jnp.array([2 * np.log(3), np.inf, 0.0]), (4000, 1))
    counts = np.bincount(ppo.sample_phases(jax.random.key(0), q, 2.0))
    np.testing.assert_allclose(counts / 4000, [0.25, 0, 0.75], atol=0.02)
    assert counts[1] == 0


@pytest.mark.parametrize(
    ("advantage", "expected_loss", "expected_gradient"),
    [(1.0, -1.2, 0.0), (-1.0, 2.0, -1.0)],
)
def test_ratio_is_clipped_only_where_it_improves_the_objective(
    advantage, expected_loss, expected_gradient
):
    # The logged phase has probability 1/2, and had 1/4.
    targets = ppo.PpoTargets(
        jnp.log(jnp.array([[0.25]])), jnp.array([[advantage]]), jnp.zeros((1, 1))
    )
    batch, params = build_one_step_batch()._replace(extras=targets), jnp.zeros((3, 2))
    settings = build_ppo_settings({"entropy_weight": 0.0, "clip": 0.2})
    compute_loss = partial(ppo.compute_loss, TABULAR_Q, settings, batch, params)
    (loss, metrics), gradients = jax.value_and_grad(compute_loss, has_aux=True)(params)
    actual = loss, gradients[0, 1], metrics["entropy"]
    np.testing.assert_allclose(actual, [expected_loss, expected_gradient, np.log(2)], atol=1e-6)


def test_converges_to_optimal_policy_and_values_on_chain():
    settings = build_ppo_settings({}, updates=60 * 20, learning_rate=0.05)
    algorithm = ppo.create_ppo(TABULAR_Q, settings)

    def run_episode(params, key, first_state):
        def step(state, key):
            action = algorithm.select_action(key, params[state][None])[0]
            return jnp.array(NEXT_STATE)[state, action], (state, action)

        last_state, (states, actions) = jax.lax.scan(step, first_state, jax.random.split(key, 6))
        readings = 2 * jnp.eye(3)[jnp.append(states, last_state), None].repeat(2, axis=1)
        return Trajectory(readings, actions[:, None], jnp.array(COST)[states, actions, None])

    def run_round(state, key):
        run_episodes = jax.vmap(partial(run_episode, state.params))
        episodes = run_episodes(jax.random.split(key, 30), jnp.arange(30) % 3)
        buffer = ReplayBuffer(*episodes[:3], jnp.int32(30))
        return run_updates(ppo.create_ppo, TABULAR_Q, settings, state, buffer, key, 20)

    key = jax.random.key(0)
    state = algorithm.create_state(key, jnp.zeros((3, 2)))
    state, _ = jax.lax.scan(run_round, state, jax.random.split(key, 60))
    assert state.params.argmin(axis=1).tolist() == OPTIMAL_Q.argmin(axis=1).tolist()
    np.testing.assert_allclose(state.params.mean(axis=1), OPTIMAL_Q.min(axis=1), atol=0.5)
