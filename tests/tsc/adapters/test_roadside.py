import math
import subprocess
import sys
from dataclasses import replace
from itertools import groupby
from operator import attrgetter, itemgetter
from types import SimpleNamespace

import numpy as np
import pytest

import tsc
from tests.helpers import build_config, run_cli, write_grid_scenario
from tests.tsc.signals.single_signal import SAFE, build_network
from tests.tsc.sumo.in_process import open_in_process_simulator
from tests.tsc.sumo.safety_audit import find_violations
from tsc.network.road_network import ZoneSegment
from tsc.sumo.outputs.trips import TRIP_OUTPUT_OPTIONS, read_trip_statistics
from tsc.sumo.runtime.session import open_simulation


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    directory = tmp_path_factory.mktemp("grid")
    flags = ["--turn-lanes=1", "--tls.allred.time=2", "--sidewalks.guess", "--crossings.guess"]
    sumocfg = write_grid_scenario(directory, *flags)
    assert run_cli("tsc", "inspect", sumocfg, f"--save={directory}/network.json").returncode == 0
    with open_in_process_simulator(build_config(scenario=str(sumocfg))) as simulator:
        delay_s = simulator.measure_mean_delay_s(
            tsc.pretrained(simulator.network, simulator.timing), [0]
        )
    return SimpleNamespace(
        scenario=simulator.scenario, path=directory / "network.json", delay_s=delay_s
    )


def test_saved_network_equals_scenario_network(grid):
    assert tsc.read_network(grid.path) == grid.scenario.network
    with pytest.raises(tsc.InputError, match="is not a network"):
        tsc.read_network(grid.path.with_name("rou.xml"))


def test_readings_from_sumo_give_safe_signals_and_similar_delay(grid, tmp_path):
    network = tsc.read_network(grid.path)
    roadside, history = tsc.Roadside(network), []
    with open_simulation(grid.scenario.launch_config, 0, tmp_path, TRIP_OUTPUT_OPTIONS) as sumo:
        vehicle, get_vehicle_ids = sumo.vehicle, sumo.lane.getLastStepVehicleIDs
        for _ in range(300):
            readings = {
                lane: [
                    (v, vehicle.getLanePosition(v), vehicle.getSpeed(v))
                    for v in get_vehicle_ids(lane)
                ]
                for lane in roadside.lanes
            }
            history.append(roadside.step(readings))
            for name, output in history[-1].items():
                sumo.trafficlight.setRedYellowGreenState(name, output.state)
            sumo.simulationStep()
    assert read_trip_statistics(tmp_path).delay_s == pytest.approx(grid.delay_s, rel=0.25)
    for signal in network.signals:
        program_timeline, time_s = [], 0
        for interval in signal.program.stages * 3:
            program_timeline.append((time_s, interval.state))
            time_s += interval.duration_s
        runs = groupby(enumerate(outputs[signal.name].state for outputs in history), itemgetter(1))
        actual_timeline = [(next(run)[0], state) for state, run in runs]
        assert len(actual_timeline) > 5
        assert list(find_violations(program_timeline, actual_timeline, signal)) == []


def test_first_green_serves_single_vehicle_on_either_approach(grid):
    network = grid.scenario.network
    for edge_id in ("left0A0", "bottom0A0"):
        roadside, signal = tsc.Roadside(network), network.signals[0]
        link = next(link for link in signal.links if edge_id in network.lanes[link.from_lane].name)
        lane = network.lanes[link.from_lane]
        readings = dict.fromkeys(roadside.lanes, ()) | {lane.name: [("car", lane.length_m - 1, 0)]}
        states = (roadside.step(readings)["A0"].state for _ in range(30))
        assert next(state for state in states if set(state) != {"r"})[link.index] in "Gg"


def test_every_link_turns_green_when_all_detectors_fail(grid):
    network, timing = grid.scenario.network, tsc.Timing(5, 5, max_red_s=120)
    controller = tsc.Controller("hold", timing, lambda observation: observation.phases)
    roadside = tsc.Roadside(network, controller)
    states = [roadside.step({})["A0"].state for _ in range(240)]
    assert set(states[0]) == {"r"}
    assert all({"G", "g"} & set(colors) for colors in zip(*states, strict=True))


def test_missing_reading_does_not_end_red_extension(grid):
    network, timing = grid.scenario.network, tsc.Timing(5, 5, max_red_s=0, extension_s=5)
    phases = network.signals[0].phases
    green_lanes = (lane for lane in network.inner_lanes[0] if phases[0][lane.link] == "G")
    internal_lane = max(green_lanes, key=attrgetter("to_exit_m"))
    target_phase = next(i for i, state in enumerate(phases) if state[internal_lane.link] == "r")
    incoming_lane = network.lanes[network.approaches[1][internal_lane.approach]]

    def switch_after_20_s(observation):
        return np.full_like(observation.phases, target_phase * (observation.time_s >= 20))

    def measure_green_start_s(omitted_lane=None, invalid_lanes=()):
        """A cyclist enters at the end of the yellow, and is not reported afterwards."""
        roadside = tsc.Roadside(network, tsc.Controller("switch", timing, switch_after_20_s))
        empty_readings, states = dict.fromkeys(roadside.lanes, ()), [phases[0]]
        before_red = empty_readings | {internal_lane.name: [("cyclist", 0, 3)]}
        after_red = {lane: () for lane in roadside.lanes if lane != omitted_lane}
        after_red |= dict.fromkeys(invalid_lanes)
        while states[-1] != phases[target_phase]:
            is_before_red = len(states) <= 20 or states[-1][internal_lane.link] != "r"
            states.append(roadside.step(before_red if is_before_red else after_red)["A0"].state)
        return len(states)

    nominal_s, extended_s = measure_green_start_s(), measure_green_start_s(incoming_lane.name)
    assert nominal_s < extended_s < nominal_s + 5
    assert measure_green_start_s(invalid_lanes=[internal_lane.name]) == extended_s


@pytest.mark.parametrize(
    "rows",
    [
        *(None, 3, "error", [None], [("a", 1)], [([], 1, 1)], [("a", "1", 1)], [("a", [1], [1])]),
        *([("a", math.nan, 1)], [("a", math.inf, 1)], [("a", None, 1)]),
        *([("a", 1, speed)] for speed in (math.nan, math.inf, None, -0.01, 65535, 10**400)),
    ],
)
def test_invalid_reading_fails_only_its_lane(grid, rows, caplog):
    network = grid.scenario.network
    roadside, reference = (
        tsc.Roadside(network, tsc.max_wave(network, tsc.Timing(5, 5))) for _ in "ab"
    )
    failed_lane, *_, occupied_lane = (
        network.lanes[i] for i in network.approaches[1] if network.lanes[i].name[0] != ":"
    )
    valid_readings = dict.fromkeys(roadside.lanes - {failed_lane.name}, ())
    valid_readings[occupied_lane.name] = [("car", occupied_lane.length_m - 1, 0.0)]
    for _ in range(20):
        assert roadside.step(valid_readings | {failed_lane.name: rows}) == reference.step(
            valid_readings
        )
        assert roadside.failed_lanes == {failed_lane.name}
    [message] = caplog.messages
    assert message.startswith(f"failed detector on {failed_lane.name}: ")
    roadside.step(valid_readings | {failed_lane.name: []})
    assert not roadside.failed_lanes


def test_unknown_lane_is_rejected_without_advancing_time(grid):
    network = grid.scenario.network
    roadside, reference = (
        tsc.Roadside(network, tsc.max_wave(network, tsc.Timing(5, 5))) for _ in "ab"
    )
    with pytest.raises(tsc.InputError, match="no detector is on lane 'nowhere'"):
        roadside.step({"nowhere": []})
    assert [roadside.step({}) for _ in range(20)] == [reference.step({}) for _ in range(20)]


def measure_red_s(read_lane):
    """Returns when a link first turns green, under a policy that only requests the other phase."""
    network = build_network([("Gr", 30), ("yr", 3), ("rG", 30), ("ry", 3)])
    roadside = tsc.Roadside(network, tsc.Controller("hold", SAFE, lambda _: [0]))
    states = (roadside.step({"lane0": [], "lane1": read_lane(t)})["S"].state for t in range(300))
    return next((t for t, state in enumerate(states) if state[1] == "G"), None)


@pytest.mark.parametrize(
    "read_lane",
    [
        lambda t, rng: [("car", 99, abs(rng.normal(0, 0.1)))],
        lambda t, rng: [(t, rng.normal(99, 1), abs(rng.normal(0, 2)))],
        lambda t, rng: [("car", 99, 0)] * (t % 60 != 30),
        lambda t, rng: [("car", 99, 0)] * (t % 60 < 15),
        lambda t, rng: [("car", 99, 0)] * (t % 5 != 0),
        lambda t, rng: [("car", 0.3 * t, 0.3)],
        lambda t, rng: [("car", 99, math.nan)],
    ],
    ids=[
        *("speed noise", "all noise", "one dropout per minute", "45 consecutive dropouts"),
        *("dropout at each decision", "creeping", "failed"),
    ],
)
def test_waiting_vehicle_is_served_within_maximum_red(read_lane):
    rng = np.random.default_rng(0)
    # The last decision that leaves 3 s of yellow and 5 s of extension is at 110 s.
    assert measure_red_s(lambda t: read_lane(t, rng)) == 113


@pytest.mark.parametrize("step_s", [0.0, -1.0, 2.0, math.nan])
def test_step_that_does_not_divide_decision_interval_is_rejected(step_s):
    network = build_network([("Gr", 30), ("rG", 30)])
    with pytest.raises(tsc.InputError, match=rf"step_s is {step_s}, .* decision_s \(5\)"):
        tsc.Roadside(network, tsc.max_wave(network, SAFE), step_s)


def test_call_of_departed_vehicle_expires():
    assert measure_red_s(lambda t: [("car", 99, 0)] * (t < 20)) is None


@pytest.mark.parametrize(
    ("first_id", "second_id", "expected_outflow"),
    [(-1, -2, 1), (0, 2**61 - 1, 1), (0, "", 1), ("a", "b", 1), (-1, -1, 0), ("a", "a", 0)],
)
def test_tracks_are_matched_between_decisions_by_equality_of_ids(
    first_id, second_id, expected_outflow
):
    network = build_network([("Gr", 30), ("yr", 3), ("rG", 30), ("ry", 3)])
    network, outflows = replace(network, zones=(ZoneSegment(0, "lane0", 100, 1),)), []

    def record_outflow(observation):
        outflows.append(observation.sensors.flows(observation.phases).passed[0])
        return observation.phases

    roadside = tsc.Roadside(network, tsc.Controller("record", SAFE, record_outflow))
    # Decisions are at 0 s and 5 s. The steps between them detect no vehicle.
    for rows in ([(first_id, 50, 5)], [], [], [], [], [(second_id, 75, 5)]):
        roadside.step({"lane0": rows, "lane1": []})
    assert outflows == [0, expected_outflow]


def test_roadside_runs_without_sumo(grid):
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['libsumo', 'traci', 'sumolib', 'sumo']));"
        f"import tsc; print(*tsc.Roadside(tsc.read_network({str(grid.path)!r})).step({{}}))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "A0 A1 B0 B1\n"
