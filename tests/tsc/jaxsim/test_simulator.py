"""`tsc.JaxSimulator` as a substitute for `tsc.Simulator`."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest

import tsc
from launch.tasks.tsc.commands.tables import format_comparison
from tests.helpers import build_config, run_cli
from tests.tsc.sumo.in_process import open_in_process_simulator
from tests.tsc.sumo.single_junction import write_scenario
from tsc.data.episodes import create_empty_episode
from tsc.episode_sources.host_policy import is_traceable


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    return str(write_scenario(tmp_path_factory.mktemp("scenario")))


@pytest.fixture(scope="module")
def simulator(scenario):
    config = build_config(scenario=scenario, protocol="resco", duration_s=60)
    config.jax.departure_jitter_s = 3.0
    with open_in_process_simulator(config) as sumo:
        yield tsc.JaxSimulator(sumo)


class CountingPolicy:
    """Changes phase at every second decision, which only a call at each decision can count."""

    def __init__(self):
        self.call_count = 0

    def __call__(self, observation):
        assert isinstance(observation.sensors.zones(), np.ndarray)
        assert np.isfinite(observation.get_features().recent).all()
        self.call_count += 1
        return np.array([self.call_count // 2 % 2])


def test_only_built_in_or_declared_policies_are_traced(simulator):
    max_wave = tsc.max_wave(simulator.network, simulator.timing)
    declared = CountingPolicy()
    declared.is_traceable = True
    with_user_rule = tsc.replace_rules(max_wave, [lambda observation, costs: costs])
    policies = max_wave.policy, declared, CountingPolicy(), with_user_rule.policy
    assert list(map(is_traceable, policies)) == [True, True, False, False]


def test_dataset_records_stateful_policy_and_names_the_simulator(simulator, tmp_path):
    controller = tsc.Controller("counting", simulator.timing, CountingPolicy())
    dataset = tsc.collect(simulator, controller, [7, 8], tmp_path / "replay")
    first, second = dataset
    assert dataset.provenance.jax.variation["departure_jitter_s"] == 3
    assert (first.seed, second.seed) == (7, 8)
    assert first.phases[:, 0].tolist() == second.phases[:, 0].tolist() == [0, 1, 1, 0, 0, 1]
    assert not np.array_equal(first.delays_s, second.delays_s)
    expected = create_empty_episode(simulator.network, 6, has_zones=True)
    assert jax.tree.map(np.shape, first) == jax.tree.map(np.shape, expected)
    np.testing.assert_array_equal(first.sensed.phases[1:], first.phases)
    assert 5 <= first.passed.sum() <= 15  # 15 vehicles depart


@pytest.mark.slow
def test_exception_of_a_policy_on_the_host_keeps_its_type(simulator):
    controller = tsc.Controller("faulty", simulator.timing, lambda observation: 1 // 0)
    with pytest.raises(ZeroDivisionError):
        simulator.measure_episodes(controller, [0])


@pytest.mark.slow
@pytest.mark.parametrize("create_controller", [tsc.max_wave, tsc.pretrained])
def test_traced_policy_equals_the_same_policy_on_the_host(simulator, create_controller):
    traced = create_controller(simulator.network, simulator.timing)
    on_host = replace(traced, policy=lambda observation: traced.policy(observation))
    expected, actual = (simulator.measure_episodes(item, [0, 1]) for item in (traced, on_host))
    assert [episode.trips for episode in actual] == [episode.trips for episode in expected]


def test_evaluate_shows_both_simulators_side_by_side(scenario, single_worker):
    command = "tsc", "evaluate", scenario, "--controller=fixed", "--episodes=4", "--json"
    result = json.loads(run_cli(*command, "--simulator=sumo,jax").stdout)
    sumo, in_jax = (result[key]["fixed"] for key in ("controllers", "jax_controllers"))
    assert result["simulator"] == "sumo"
    assert sumo["throughput"]["values"] == in_jax["throughput"]["values"] == [15] * 4
    assert in_jax["delay_s"]["mean"] == pytest.approx(sumo["delay_s"]["mean"], rel=0.15)
    assert in_jax["delay_s"]["values"] != sumo["delay_s"]["values"]
    assert "JAX delay (s)" in format_comparison(result)
    assert "from the JAX simulator" in format_comparison(result | {"simulator": "jax"})


@pytest.mark.slow
def test_batch_sharded_over_two_devices_equals_one_device(scenario):
    def evaluate(device_count):
        command = f"tsc evaluate {scenario} --controller=max-wave --episodes=4 --simulator=jax"
        process = subprocess.run(
            [sys.executable, "-m", "launch", *command.split(), "--json"],
            env=os.environ | {"JAX_NUM_CPU_DEVICES": str(device_count)},
            capture_output=True,
            check=True,
        )
        return json.loads(process.stdout)["controllers"]["max-wave"]["delay_s"]["values"]

    assert evaluate(2) == pytest.approx(evaluate(1), rel=1e-5)
