import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

import tsc
from tests.helpers import build_config, write_grid_scenario
from tests.tsc.sumo.in_process import open_in_process_simulator
from tsc.sumo.environment import Environment
from tsc.sumo.runtime.installation import find_executable
from tsc.sumo.runtime.session import open_simulation
from tsc.zones import AT_LINE, QUEUED


def test_zone_extends_upstream_of_short_lane_until_previous_signal(tmp_path):
    sumocfg = write_grid_scenario(
        tmp_path, "--turn-lanes=1", "--turn-lanes.length=20", "--no-turnarounds"
    )
    with open_in_process_simulator(build_config(scenario=str(sumocfg))) as simulator:
        network, scenario = simulator.network, simulator.scenario
    assert not network.entrances
    assert max(network.lanes[lane].length_m for lane in network.approaches[1]) < 20

    with open_simulation(scenario.launch_config, 0, tmp_path, {}) as sumo:
        environment = Environment(sumo, scenario, tsc.Timing(5, 5, max_red_s=0))
        for _ in range(20):
            environment.step(np.zeros(4, int))
        queue_length = environment.observation.sensors.zones()[:, QUEUED].sum()
        halted_names = [v for v in sumo.vehicle.getIDList() if sumo.vehicle.getSpeed(v) < 0.1]
        distances_m = [sumo.vehicle.getNextTLS(v)[0][2] for v in halted_names]
    assert max(distances_m) > 40
    assert queue_length == pytest.approx(len(halted_names))


def test_zone_delays_sum_to_sumo_time_loss(tmp_path):
    vehicle_count = 10
    flow = f'<flow id="f" from="left0A0" to="A0right0" number="{vehicle_count}" period="3"/>'
    sumocfg = write_grid_scenario(tmp_path, routes=flow, size=1, lanes=1)
    config = build_config(scenario=str(sumocfg), protocol="resco")
    with open_in_process_simulator(config) as simulator:
        controller = tsc.Controller(
            "delayed", simulator.timing, lambda observation: [int(observation.time_s >= 200)]
        )
        [episode] = simulator.record_episodes(controller, [0])
        [metrics] = simulator.measure_episodes(controller, [0])
    assert episode.delays_s[15].sum() == pytest.approx(10 * vehicle_count, rel=0.01)
    assert episode.passed.sum() == vehicle_count
    assert simulator.network.entrances == (0, 1, 2, 3)
    # The remainder is lost downstream of the junction.
    assert 0.97 < episode.delays_s.sum() / (vehicle_count * metrics.trips.delay_s) < 1


def test_waiting_pedestrian_is_detected_at_crossing_and_reported(tmp_path):
    routes = (
        '<person id="p" depart="0" departPos="130"><walk from="left0A0" to="A0right0"/></person>'
    )
    routes += '<trip id="car" depart="0" from="left0A0" to="A0right0"/>'
    flags = ["--sidewalks.guess", "--crossings.guess"]
    sumocfg = write_grid_scenario(tmp_path, *flags, routes=routes, size=1)
    with open_in_process_simulator(build_config(scenario=str(sumocfg))) as simulator:
        controller = tsc.Controller(
            "delayed", simulator.timing, lambda observation: [int(observation.time_s >= 60)]
        )
        [episode] = simulator.record_episodes(controller, [0])
        [metrics] = simulator.measure_episodes(controller, [0])
    is_crossing = [links[0].is_crossing for _, links in simulator.network.incoming_lane_links]
    assert episode.sensed.zones[11, is_crossing, AT_LINE].sum() == 1
    assert metrics.trips.pedestrian_wait_s == pytest.approx(
        episode.delays_s[:, is_crossing].sum(), abs=6
    )
    assert 30 < metrics.trips.pedestrian_wait_s < 70


def test_resco_protocol_matches_sumo_with_benchmark_options(real_data, tmp_path):
    sumocfg = real_data / "resco/ingolstadt1/ingolstadt1.sumocfg"
    flags = "--seed 4 --time-to-teleport -1 --default.departlane first --default.departspeed 0"
    flags += " --tripinfo-output t.xml --tripinfo-output.write-undeparted"
    subprocess.run(
        [find_executable("sumo"), "-c", sumocfg, *flags.split()], cwd=tmp_path, check=True
    )
    trips = ElementTree.parse(tmp_path / "t.xml").iter("tripinfo")
    expected_s = np.mean([float(t.get("timeLoss")) + float(t.get("departDelay")) for t in trips])
    config = build_config(scenario=str(sumocfg), protocol="resco")
    with open_in_process_simulator(config) as simulator:
        controller = tsc.fixed(simulator.network, simulator.timing)
        assert simulator.measure_mean_delay_s(controller, [4]) == pytest.approx(expected_s)


def test_time_loss_of_teleported_vehicle_is_counted_once(tmp_path):
    flow = '<flow id="f" from="left0A0" to="B0right0" number="40" period="2"/>'
    options = "<end value='400'/><time-to-teleport value='30'/>"
    sumocfg = write_grid_scenario(tmp_path, routes=flow, options=options, lanes=1)
    with open_in_process_simulator(build_config(scenario=str(sumocfg))) as simulator:
        # The first signal admits vehicles into a road that the second signal blocks.
        controller = tsc.Controller("block", tsc.Timing(5, 5, 0), lambda _: [1, 0, 0, 0])
        [episode] = simulator.record_episodes(controller, [0])
        [metrics] = simulator.measure_episodes(controller, [0])
    assert metrics.trips.teleports > 5
    assert episode.delays_s.sum(axis=1).max() <= 5 * 40
