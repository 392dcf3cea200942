from dataclasses import replace
from xml.etree import ElementTree

import chex
import numpy as np
import pytest

import tsc
from tests.helpers import (
    TIMING,
    build_config,
    build_random_controller,
    list_color_changes,
    read_signal_states,
)
from tests.tsc.sumo.in_process import open_in_process_simulator
from tsc.controllers.exploration import create_fixed_time_policy
from tsc.sumo.environment import Environment
from tsc.sumo.rollouts import record_episode
from tsc.sumo.runtime.session import open_simulation


def test_readings_costs_and_metric_match_values_from_vehicle_speeds(simulator, tmp_path):
    network, scenario = simulator.network, simulator.scenario
    controller = build_random_controller(network)
    waits_s, rows = {}, []

    def record_expected_values():
        speeds = {v: sumo.vehicle.getSpeed(v) for v in sumo.vehicle.getIDList()}
        lanes = {v: sumo.vehicle.getLaneID(v) for v in speeds}
        for v, speed in speeds.items():
            waits_s[v] = 0 if speed > 0.1 else waits_s.get(v, 0) + 1
        # A lane id has the form <from>-<to>_<index>.
        waits_by_signal_s = [
            [waits_s[v] for v in speeds if f"-{s.name}_" in lanes[v]] for s in network.signals
        ]
        speeds_by_lane = [
            [speeds[v] for v in speeds if lanes[v] == lane.name] for lane in network.lanes
        ]
        queues = [sum(speed < 0.1 for speed in lane) for lane in speeds_by_lane]
        readings = [queues, [np.mean(lane or [13.89]) for lane in speeds_by_lane]]
        rows.append(
            ([sum(w) for w in waits_by_signal_s], [len(w) for w in waits_by_signal_s], readings)
        )

    with open_simulation(scenario.launch_config, 3, tmp_path, {}) as sumo:
        environment = Environment(sumo, scenario, TIMING, record_expected_values)
        while not environment.is_done:
            environment.step(controller.policy(environment.observation))
    costs, vehicle_counts, readings = map(np.array, zip(*rows, strict=True))

    [episode] = simulator.record_episodes(controller, [3])
    [metrics] = simulator.measure_episodes(controller, [3])
    assert costs.shape == (200, 6)
    assert costs.max(axis=0).min() > 20
    np.testing.assert_array_equal(episode.costs, costs[4::5])
    np.testing.assert_allclose(episode.readings[1:], readings[4::5], rtol=1e-6)
    np.testing.assert_allclose(metrics.paper_wait_s, costs.sum(axis=0) / vehicle_counts.sum(axis=0))


def test_vehicles_within_matches_sumo_distances_to_signals(simulator, tmp_path):
    with open_simulation(simulator.scenario.launch_config, 3, tmp_path, {}) as sumo:
        environment = Environment(sumo, simulator.scenario, TIMING)
        while not environment.is_done:
            environment.step(None)
        counts = environment.observation.sensors.vehicles_within(50.0)
        names = [v for v in sumo.vehicle.getIDList() if sumo.vehicle.getLaneID(v)[0] != ":"]
        upcoming_signals = [sumo.vehicle.getNextTLS(v) for v in names]
    expected_count = sum(bool(signals) and signals[0][2] <= 50 for signals in upcoming_signals)
    assert counts.sum() == expected_count > 5


def test_episodes_do_not_depend_on_backend_or_worker_count(simulator):
    def run_episodes(simulator):
        controller = tsc.max_pressure(simulator.network, TIMING)
        episodes = list(simulator.record_episodes(controller, [1, 2, 1], 0.3))
        return episodes, simulator.measure_episodes(controller, [4])

    episodes, metrics = run_episodes(simulator)
    config = build_config(duration_s=200.0, sumo__backend="traci", sumo__workers=1)
    with tsc.Simulator(config) as traci_simulator:
        chex.assert_trees_all_equal((episodes, metrics), run_episodes(traci_simulator))
    chex.assert_trees_all_equal(episodes[0], episodes[2])
    assert not np.array_equal(episodes[0].readings, episodes[1].readings)


def test_fixed_time_policy_reproduces_episode_of_sumo_program(simulator):
    fixed = tsc.fixed(simulator.network, TIMING)
    [expected] = simulator.record_episodes(fixed, [5])
    [actual] = simulator.record_episodes(
        replace(fixed, policy=create_fixed_time_policy(simulator.network, (), 5)), [5]
    )
    chex.assert_trees_all_equal(expected, actual)
    assert expected.phases[:13, 0].tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 0]


@pytest.mark.parametrize("timing", [TIMING, tsc.Timing(1.0, 4.0)], ids=["5s", "1s"])
def test_signal_states_have_yellow_before_every_red(simulator, tmp_path, timing):
    simulator.measure_episodes(
        build_random_controller(simulator.network, timing), [0], output_directory=tmp_path
    )
    states = read_signal_states(tmp_path / "0/signals.xml")
    changes = {change for steps in states.values() for change in list_color_changes(steps)}
    assert [len(steps) for steps in states.values()] == [200] * 6
    assert {(old, new) for old, _, new in changes} == {("g", "y"), ("y", "r"), ("r", "g")}
    assert {steps for color, steps, _ in changes if color == "y"} == {3}
    assert min(steps for color, steps, _ in changes if color == "g") == timing.min_green_s


def test_sumo_does_not_advance_held_phase(simulator, tmp_path):
    controller = tsc.Controller(
        "hold", replace(TIMING, max_red_s=0), lambda observation: np.zeros(6, int)
    )
    simulator.measure_episodes(controller, [0], output_directory=tmp_path)
    states = read_signal_states(tmp_path / "0/signals.xml")
    for signal in simulator.network.signals:
        assert states[signal.name] == [signal.phases[0]] * 200


def test_episode_records_applied_phases_and_not_ignored_requests(simulator, tmp_path):
    controller = build_random_controller(simulator.network, tsc.Timing(5.0, 10.0))
    [episode] = simulator.record_episodes(controller, [0])
    simulator.measure_episodes(controller, [0], output_directory=tmp_path)
    signal = simulator.network.signals[0]
    states = read_signal_states(tmp_path / "0/signals.xml")[signal.name][4::5]
    assert [signal.phases[phase] for phase in episode.phases[:, 0]] == states


def test_demand_does_not_depend_on_controller(simulator, tmp_path):
    def read_demand(controller):
        simulator.measure_episodes(controller, [6], output_directory=tmp_path)
        trips = ElementTree.parse(tmp_path / "6/tripinfo.xml").iter("tripinfo")
        return {
            t.get("id"): (
                round(float(t.get("depart")) - float(t.get("departDelay")), 2),
                t.get("speedFactor"),
            )
            for t in trips
        }

    expected = read_demand(tsc.fixed(simulator.network, TIMING))
    assert len(expected) > 50
    assert read_demand(build_random_controller(simulator.network)) == expected


def test_decision_interval_must_be_multiple_of_step(simulator):
    with pytest.raises(tsc.InputError, match="multiple of the scenario's step"):
        simulator.measure_episodes(tsc.fixed(simulator.network, tsc.Timing(2.5, 0)), [0])


def test_episode_does_not_depend_on_heap_state(real_data, tmp_path):
    sumocfg = real_data / "resco/cologne1/cologne1.sumocfg"
    config = build_config(scenario=str(sumocfg), protocol="resco", duration_s=500.0)
    with open_in_process_simulator(config) as simulator:
        scenario, controller = simulator.scenario, tsc.max_wave(simulator.network, simulator.timing)
    rng, allocations, episodes = np.random.default_rng(0), [], set()
    for _ in range(12):
        allocations.append([bytearray(size) for size in rng.integers(520, 3000, 3000)][::2])
        # Two vehicles tie inside the junction on this seed, after 470 s.
        episodes.add(
            record_episode(scenario, controller, 0.2, False, 1_000_001, tmp_path).readings.tobytes()
        )
    assert len(episodes) == 1


def test_policy_that_modifies_its_observation_does_not_corrupt_episode(simulator, tmp_path):
    def select_next_phases(observation):
        return (observation.phases + 1) % 4

    def select_next_phases_in_place(observation):
        observation.phases[:] = select_next_phases(observation)
        observation.allowed[:] = False
        return observation.phases

    expected, actual = (
        record_episode(simulator.scenario, tsc.Controller("", TIMING, policy), 0, True, 0, tmp_path)
        for policy in (select_next_phases, select_next_phases_in_place)
    )
    chex.assert_trees_all_equal(actual, expected)
