import contextlib
import copy
import gc
import importlib.util
import json
import multiprocessing
import os
import pickle
import subprocess
import sys

import numpy as np
import psutil
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

import tsc
from tests.helpers import build_config, run_cli_subprocess, write_grid_scenario
from tests.manual.pages import PAGES, ROOT, find_code_blocks
from tests.tsc.sumo.in_process import open_in_process_simulator
from tsc.adapters.agents import create_agent_controller
from tsc.sumo.runtime import subprocess_worker

CONFIG = build_config(protocol="safe", duration_s=100.0)


@pytest.fixture(scope="module")
def env():
    with contextlib.closing(tsc.ParallelEnv(CONFIG, render_mode="rgb_array")) as env:
        yield env


def run_episode(env, seed, select_actions=lambda observations, _: dict.fromkeys(observations, 1)):
    """Returns the observations that `select_actions` received, the rewards and the trips."""
    observations, infos = env.reset(seed=seed)
    history, rewards = [], []
    while env.agents:
        history.append({agent: array.tolist() for agent, array in observations.items()})
        observations, reward, _, _, infos = env.step(select_actions(observations, infos))
        rewards.append(list(reward.values()))
    return history, rewards, infos[env.possible_agents[0]]["trips"]


def get_worker(env):
    """Returns the SUMO process of `env`, and its scratch directory."""
    worker = env._simulation.worker
    return psutil.Process(worker._process.pid), worker.scratch_directory


def create_observation(network):
    """Returns an observation without timing or sensors."""
    zeros = np.zeros(len(network.signals), int)
    return tsc.Observation(0.0, network, None, zeros, zeros * 0.0, network.phase_mask, None)


def write_irregular_scenario(directory):
    """Returns a config whose signals differ in their lane and phase counts."""
    flags = "--remove-edges.explicit=left1A1,A1left1", "--tls.layout=incoming"
    path = write_grid_scenario(directory, *flags, lanes=1)
    return build_config(scenario=str(path), duration_s=60.0)


def test_environment_passes_pettingzoo_api_and_seed_tests(env):
    parallel_api_test(env, num_cycles=50)
    parallel_seed_test(lambda: tsc.ParallelEnv(CONFIG), num_cycles=10)


def test_observations_and_rewards_match_recorded_and_measured_episode(env):
    def rotate_phases(observation):
        return np.full(6, int(observation.time_s // 15) % 4)

    env.reset(seed=1)
    env.step(dict.fromkeys(env.agents, 2))  # this episode is abandoned
    env.reset(seed=3)
    rewards = []
    while env.agents:
        actions = dict.fromkeys(env.agents, len(rewards) // 3 % 4)
        observations, reward, _, truncated, infos = env.step(actions)
        rewards.append(sum(reward.values()))

    with open_in_process_simulator(CONFIG) as simulator:
        controller = tsc.Controller("rotate", simulator.timing, rotate_phases)
        [episode] = simulator.record_episodes(controller, [3])
        [metrics] = simulator.measure_episodes(controller, [3])
    assert all(truncated.values())
    assert infos["A0"]["trips"] == metrics.trips._asdict()
    np.testing.assert_allclose(rewards, -episode.delays_s.sum(axis=1), rtol=1e-5)
    assert min(rewards) < -10
    assert env.observation_space("A0").contains(observations["A0"])
    zone_features, flow_averages = np.split(observations["A0"][:-5].reshape(12, -1), [37], axis=1)
    np.testing.assert_array_equal(zone_features, episode.sensed.zones[-1, :12])
    np.testing.assert_array_equal(flow_averages.reshape(12, 4, 3), episode.sensed.recent[-1, :12])


def test_missing_action_error_names_agent(env):
    env.reset()
    with pytest.raises(tsc.InputError, match="'A1' is None"):
        env.step({"A0": 0})


@pytest.mark.parametrize("action", [-1, 4, 1.0, "1", np.array([0, 1])])
def test_invalid_action_is_refused_and_episode_continues(env, action):
    env.reset()
    with pytest.raises(tsc.InputError, match=r"'A0' is .*, not in Discrete\(4\)"):
        env.step(dict.fromkeys(env.agents, action))
    env.step(dict.fromkeys(env.agents, np.array(1)))


def test_state_concatenates_observations(env):
    env.reset(seed=0)
    for _ in range(5):
        observations, *_ = env.step(dict.fromkeys(env.agents, 1))
    expected = np.concatenate([observations[agent] for agent in env.possible_agents])
    observations["A0"][:] = -1
    np.testing.assert_array_equal(env.state(), expected)
    assert env.state_space.contains(env.state())


def test_neighbors_are_adjacent_signals_of_grid(env):
    neighbors = {agent: set(names) for agent, names in env.neighbors.items()}
    assert neighbors["A0"] == {"A1", "B0"}
    assert neighbors["B1"] == {"A1", "B0", "C1"}


def test_render_shows_vehicles_once_they_have_departed(env):
    def count_moving_vehicle_pixels(frame):
        return (frame == (0x1F, 0x5F, 0xBF)).all(axis=2).sum()

    env.reset(seed=0)
    first_frame = env.render()
    run_episode(env, 0)
    last_frame = env.render()
    assert (last_frame.dtype, last_frame.shape) == (np.uint8, (*first_frame.shape[:2], 3))
    assert count_moving_vehicle_pixels(first_frame) == 0 < count_moving_vehicle_pixels(last_frame)


def test_unknown_render_mode_is_refused():
    with pytest.raises(tsc.InputError, match="render_mode is 'human'"):
        tsc.ParallelEnv(CONFIG, render_mode="human")


def test_copy_has_no_episode_and_runs_beside_original(env):
    expected_history, *_ = run_episode(env, 5)
    env.reset(seed=5)
    with contextlib.closing(copy.deepcopy(env)) as duplicate:
        assert duplicate.agents == duplicate.episode_seeds == []
        with pytest.raises(tsc.InputError, match="call reset"):
            duplicate.state()
        duplicate.reset()
        observations, *_ = env.step(dict.fromkeys(env.agents, 1))
        assert run_episode(duplicate, 5)[0] == expected_history
    assert observations["A0"].tolist() == expected_history[1]["A0"]
    env.reset()
    assert env.episode_seeds[-1] != duplicate.episode_seeds[0]


def test_seeds_after_adjacent_seeds_are_repeatable_and_disjoint(env):
    def list_following_seeds(seed):
        for reset_seed in seed, None, None:
            env.reset(seed=reset_seed)
        return env.episode_seeds[-2:]

    seeds = list_following_seeds(0)
    assert list_following_seeds(0) == seeds
    assert len({*seeds, *list_following_seeds(1)}) == 4
    assert min(seeds) >= CONFIG.replay.seed


def run_episode_and_block(env, connection):
    env.reset()
    trips = run_episode(env, 5)[2]
    env.reset()
    process, directory = get_worker(env)
    connection.send((env.episode_seeds[0], trips, process.pid, directory))
    connection.recv()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_daemon_process_has_own_worker_that_exits_after_sigkill(env):
    expected_trips = run_episode(env, 5)[2]
    env.reset(seed=5)
    connection, child_connection = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(
        target=run_episode_and_block, args=(env, child_connection), daemon=True
    )
    child.start()
    child_connection.close()
    seed, trips, worker_pid, directory = connection.recv()
    worker = psutil.Process(worker_pid)
    child.kill()
    child.join()
    assert psutil.wait_procs([worker], timeout=30)[1] == []
    assert not directory.exists()
    assert trips == expected_trips
    env.step(dict.fromkeys(env.agents, 1))
    env.reset()
    assert env.episode_seeds[-1] != seed


def test_worker_is_replaced_after_crash_or_leak_and_ends_on_garbage_collection(env, monkeypatch):
    env = pickle.loads(pickle.dumps(env))
    env.reset()
    get_worker(env)[0].kill()
    with pytest.raises(tsc.SimulationError, match=r"killed \(exit status -9\)"):
        env.step(dict.fromkeys(env.agents, 1))
    assert env.agents == []
    env.reset()
    leaking_process, _ = get_worker(env)
    monkeypatch.setattr(subprocess_worker, "_MAX_MEMORY_GROWTH_BYTES", -1)
    env.reset()
    process, directory = get_worker(env)
    assert (leaking_process.is_running(), process.is_running()) == (False, True)
    del env
    gc.collect()
    assert not process.is_running()
    assert not directory.exists()


def test_controller_reproduces_episode_on_irregular_network(tmp_path):
    def compute_observations(observation):
        counts, network = observation.sensors.vehicles_within(100), observation.network
        return [counts[network.approaches[0] == i] for i in range(len(network.signals))]

    def select_actions(observations, infos):
        return {
            agent: int(array.sum() + 1) % len(infos[agent]["action_mask"])
            for agent, array in observations.items()
        }

    def record_and_select_actions(observations, infos):
        controller_history.append({agent: array.tolist() for agent, array in observations.items()})
        return select_actions(observations, infos)

    config, controller_history = write_irregular_scenario(tmp_path), []
    original = tsc.ParallelEnv(
        config,
        compute_observations=compute_observations,
        compute_rewards=lambda observation, costs: -costs.waiting_times_s,
        seed_log_path=tmp_path / "seeds.txt",
    )
    original.close()
    with contextlib.closing(pickle.loads(pickle.dumps(original))) as env:
        history, rewards, trips = run_episode(env, 7, select_actions)
    assert {space.shape for space in env.observation_spaces.values()} == {(3,), (4,)}
    assert len({space.n for space in env.action_spaces.values()}) > 1

    controller = original.create_controller("agents", record_and_select_actions)
    with open_in_process_simulator(config) as simulator:
        [metrics] = simulator.measure_episodes(controller, [7])
        assert controller_history == history
        [episode] = simulator.record_episodes(controller, [7])
        with pytest.raises(tsc.InputError, match="seed 7 was used for training"):
            tsc.compare(simulator, [controller], [7])
    assert metrics.trips._asdict() == trips
    np.testing.assert_allclose(rewards, -episode.costs)
    assert np.min(rewards) < 0


def test_padded_controller_pads_observations_and_replaces_excess_actions(tmp_path):
    def select_actions(observations, infos):
        received.update(observations)
        return dict.fromkeys(observations, 3)

    def compute_observations(observation):
        return [np.ones((count, 2)) for count in observation.network.phase_counts]

    with open_in_process_simulator(write_irregular_scenario(tmp_path)) as simulator:
        network, timing, received = simulator.network, simulator.timing, {}
    controller = create_agent_controller(
        "padded", timing, select_actions, compute_observations, is_padded=True
    )
    phases = controller.select_phases(create_observation(network))
    phases = dict(zip(received, phases, strict=True))
    assert (phases["A1"], phases["B1"]) == (0, 3)  # three and four phases
    assert received["A1"].tolist() == [[1, 1], [1, 1], [1, 1], [0, 0]]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (np.zeros((5, 2)), "returned type ndarray of length 5; .* each of the 6 signals"),
        ({"A0": [0.0]}, "returned type dict; it must return a list"),
        (np.full((6, 2), np.nan), "returned NaN or infinity at 0 s"),
    ],
)
def test_invalid_observations_are_refused(env, result, message):
    controller = create_agent_controller("invalid", env.timing, None, lambda _: result)
    with pytest.raises(tsc.InputError, match=message):
        controller.select_phases(create_observation(env.network))


def test_changed_observation_shape_and_failing_reward_end_episode():
    def compute_rewards(observation, costs):
        return [1 / (2 - int(observation.phases[0]))] * 6

    env = tsc.ParallelEnv(
        build_config(protocol="resco", duration_s=60.0),
        compute_observations=lambda observation: np.zeros((6, 1 + observation.phases[0])),
        compute_rewards=compute_rewards,
    )
    with contextlib.closing(env):
        env.reset()
        with pytest.raises(tsc.InputError, match=r"shape of 'A0' from \(1,\) to \(2,\)"):
            env.step(dict.fromkeys(env.agents, 1))
        env.reset()
        with pytest.raises(ZeroDivisionError, match="in compute_rewards"):
            env.step(dict.fromkeys(env.agents, 2))
        assert env.agents == []


def test_scalar_reward_is_refused():
    with pytest.raises(tsc.InputError, match=r"compute_rewards returned 1\.0 at 0 s"):
        tsc.ParallelEnv(CONFIG, compute_rewards=lambda observation, costs: 1.0)


@pytest.mark.slow
def test_padded_controller_reproduces_episode_through_supersuit(tmp_path):
    def select_actions(observations, infos):
        histories[-1].append({agent: array.tolist() for agent, array in observations.items()})
        return dict.fromkeys(observations, len(histories[-1]) // 2 % 4)

    supersuit = pytest.importorskip("supersuit")
    config, histories = write_irregular_scenario(tmp_path), [[]]
    with contextlib.closing(tsc.ParallelEnv(config)) as env:
        controller = env.create_controller("padded", select_actions, is_padded=True)
        padded_env = supersuit.pad_action_space_v0(supersuit.pad_observations_v0(env))
        trips = run_episode(padded_env, 7, select_actions)[2]
    histories.append([])
    with open_in_process_simulator(config) as simulator:
        [metrics] = simulator.measure_episodes(controller, [7])
    assert histories[0] == histories[1]
    assert metrics.trips._asdict() == trips


@pytest.mark.slow
@pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["stable_baselines3", "supersuit"])),
    reason="needs stable-baselines3 and supersuit",
)
@pytest.mark.parametrize("cpu_count", [0, 2])
def test_manual_ppo_script_trains_policy_that_evaluate_scores(tmp_path, cpu_count):
    [source] = find_code_blocks(PAGES["pettingzoo"], "python")
    (tmp_path / "ppo.py").write_text(source)
    scenario = write_irregular_scenario(tmp_path).scenario
    command = [sys.executable, "ppo.py", scenario, "--steps=1", f"--cpus={cpu_count}"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
    seeds = (tmp_path / "ppo-seeds.txt").read_text().split()
    assert len(set(seeds)) == len(seeds) > 2

    arguments = "tsc", "evaluate", scenario, "--controller=ppo.py:create_controller", "--episodes=1"
    process = run_cli_subprocess(*arguments, "--json", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    [summary] = json.loads(process.stdout)["controllers"].values()
    assert summary["delay_s"]["mean"] > 0
    process = run_cli_subprocess(*arguments, f"--seed={seeds[0]}", cwd=tmp_path)
    assert "was used for training" in process.stderr
