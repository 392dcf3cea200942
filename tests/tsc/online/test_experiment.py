import chex
import jax
import numpy as np
import pytest

import tsc
from tests.helpers import build_config
from tests.tsc.sumo.in_process import open_in_process_simulator
from tests.tsc.sumo.single_junction import write_scenario
from tests.tsc.test_learning_plugins import PLUGINS
from tsc.online import experiment as online_experiment

SETTINGS = {
    "protocol": "resco",
    "duration_s": 60,
    "model__kind": "lanes",
    "model__observation": "held",
    "policy__rules": (),
    "replay__episodes": 0,
    "replay__round_episodes": 2,
    "nfqi__updates": 15,
    "nfqi__round_updates": 3,
}


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    return str(write_scenario(tmp_path_factory.mktemp("scenario")))


@pytest.fixture(scope="module")
def config(scenario):
    """Four rounds in JAX and one in SUMO, with a buffer of one and a half rounds."""
    settings = {"replay__capacity": 3, "replay__round_exploration": 0.5, "jax__sumo_rounds": 1}
    return build_config(scenario=scenario, simulator="jax", **SETTINGS, **settings)


@pytest.fixture(scope="module")
def untrained(config):
    """Copies of this experiment share its compiled loop."""
    with open_in_process_simulator(config, PLUGINS) as simulator:
        arrays = tsc.JaxSimulator(simulator).build_training_arrays()
        yield tsc.OnlineExperiment(config, simulator, None, arrays, PLUGINS)


@pytest.fixture(scope="module")
def rounds(untrained, config):
    """The state, the metrics and the buffer after each round of an uninterrupted run."""
    run, results = untrained.copy_for_config(config), []
    state = run.create_state()
    for _ in range(5):
        state, metrics = run.advance(state)
        results.append((state, metrics, jax.device_get(run.experiment.replay_buffer)))
    return results


def test_rounds_collect_in_jax_and_then_in_sumo(rounds):
    metrics = [metrics for _, metrics, _ in rounds]
    assert [row["episodes"] for row in metrics] == [2, 4, 6, 8, 10]
    assert [row.get("jax/zone_delay_h", 0) > 0 for row in metrics] == [True] * 4 + [False]
    assert metrics[-1]["zone_delay_h"] > 0
    assert [int(state.updates) for state, _, _ in rounds] == [3, 6, 9, 12, 15]


def test_ring_buffer_replaces_its_oldest_episodes(rounds):
    before, after = (rounds[index][2].costs for index in (1, 2))
    # Episodes 4 and 5 replace 1 and 2, and episode 3 stays at index 0.
    assert [np.array_equal(*pair) for pair in zip(before, after, strict=True)] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("completed_rounds", [1, 3, 4])
def test_resumed_run_equals_uninterrupted_run(untrained, config, rounds, completed_rounds):
    resumed = untrained.copy_for_config(config)
    state, metrics = resumed.advance(rounds[completed_rounds - 1][0], round_count=99)
    chex.assert_trees_all_equal((state, metrics, resumed.experiment.replay_buffer), rounds[-1])


def test_four_rounds_in_jax_are_one_jitted_call(untrained, config, rounds):
    run, calls = untrained.copy_for_config(config), []
    run_rounds = run._run_rounds_jit
    run._run_rounds_jit = lambda *arguments: calls.append(1) or run_rounds(*arguments)
    state, _ = run.advance(run.create_state(), round_count=4)
    assert len(calls) == 1
    chex.assert_trees_all_equal(state, rounds[3][0])


@pytest.mark.slow
def test_vmapped_seeds_match_separate_runs(untrained, config, rounds, monkeypatch):
    other_config = build_config()
    other_config.update(config)
    other_config.seed = 1
    runs = [untrained.copy_for_config(item) for item in (config, other_config)]
    states = [run.create_state() for run in runs]
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    first, second = online_experiment.advance_group(runs, states, 2)
    chex.assert_trees_all_close(first[0], rounds[1][0], rtol=1e-4, atol=1e-6)
    assert second[1]["loss"] != first[1]["loss"]


def test_on_policy_algorithm_refuses_episodes_of_another_policy(scenario):
    config = build_config(scenario=scenario, algorithm="ppo", **SETTINGS | {"replay__episodes": 2})
    with (
        open_in_process_simulator(config, PLUGINS) as simulator,
        pytest.raises(tsc.InputError, match="ppo is on-policy"),
    ):
        tsc.OnlineExperiment(config, simulator, plugins=PLUGINS)


def test_ppo_in_sumo_samples_different_episodes_and_resumes_exactly(scenario):
    config = build_config(scenario=scenario, algorithm="ppo", **SETTINGS)
    with open_in_process_simulator(config, PLUGINS) as simulator:
        run = tsc.OnlineExperiment(config, simulator, plugins=PLUGINS)
        resumed = run.copy_for_config(config)
        first_state, metrics = run.advance(run.create_state())
        assert not np.array_equal(*run.experiment.replay_buffer.phases)
        assert 0 < metrics["entropy"] <= np.log(2)
        chex.assert_trees_all_equal(resumed.advance(first_state), run.advance(first_state))
