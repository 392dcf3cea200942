"""Checks the signal states that SUMO logs under random and adversarial controllers."""

import shutil
from collections import defaultdict

import numpy as np
import pytest

import tsc
from tests.helpers import (
    build_config,
    build_random_controller,
    read_directory_contents,
    read_signal_states,
    write_grid_scenario,
)
from tests.tsc.sumo.in_process import open_in_process_simulator
from tests.tsc.sumo.safety_audit import find_violations, list_state_changes
from tsc.sumo.environment import Environment
from tsc.sumo.runtime.session import open_simulation

PEDESTRIAN_FLAGS = ["--sidewalks.guess", "--crossings.guess"]


def audit_random_controller(sumocfg, output_directory, **settings):
    """Returns the safety violations in one episode."""
    config = build_config(scenario=str(sumocfg), duration_s=300.0, demand_scale=0.1, **settings)
    with open_in_process_simulator(config) as simulator:
        network, timing = simulator.network, simulator.timing
        controllers = [tsc.fixed(network, timing), build_random_controller(network, timing)]
        tsc.compare(simulator, controllers, [0], output_directory)
    program_states, random_states = (
        read_signal_states(output_directory / name / "0/signals.xml")
        for name in ("fixed", "random")
    )
    step_s, violations = simulator.scenario.step_ms / 1000, []
    for signal in network.signals:
        program_changes = list_state_changes(program_states[signal.name], step_s)
        random_changes = list_state_changes(random_states[signal.name], step_s)
        assert len(random_changes) > 10
        messages = find_violations(program_changes, random_changes, signal)
        violations += (f"{signal.name}: {message}" for message in messages)
    for name, reason in simulator.scenario.uncontrolled_signals.items():
        assert set(random_states[name]) <= set(program_states[name]) or "railway signal" in reason
    return violations


@pytest.mark.parametrize(
    "name",
    [
        "resco/cologne8/cologne8.sumocfg",
        "resco/ingolstadt21/ingolstadt21.sumocfg",
        "networks/hamburg_tavf/run_simulation.sumocfg",
        "networks/bologna_acosta/run.sumocfg",
        "networks/berlin_doerpfeldstr/all_modes.sumocfg",
        "networks/braunschweig_fokr/fokr_bs_demo.sumocfg",
    ],
)
def test_real_network_has_no_violations_and_is_not_modified(real_data, tmp_path, name):
    source = real_data / name
    directory = shutil.copytree(source.parent, tmp_path / "scenario")
    expected_contents = read_directory_contents(directory)
    assert audit_random_controller(directory / source.name, tmp_path) == []
    assert read_directory_contents(directory) == expected_contents


@pytest.mark.parametrize(
    "flags",
    [
        ["--tls.default-type=NEMA", "--turn-lanes=1", *PEDESTRIAN_FLAGS],
        ["--tls.default-type=actuated", "--lefthand", "--tls.allred.time=2", *PEDESTRIAN_FLAGS],
        ["--tls.join", "--tls.join-dist=200", "--tls.yellow.time=4"],
    ],
    ids=["NEMA", "left-hand", "joined"],
)
def test_generated_network_has_no_violations(tmp_path, flags):
    options = "<step-length value='0.3'/>"
    sumocfg = write_grid_scenario(tmp_path / "scenario", *flags, options=options)
    assert audit_random_controller(sumocfg, tmp_path) == []


def test_audit_detects_short_clearances_of_resco_protocol(tmp_path):
    flags = "--tls.allred.time=2", "--tls.yellow.time=4", *PEDESTRIAN_FLAGS
    sumocfg = write_grid_scenario(tmp_path, *flags)
    violations = " ".join(audit_random_controller(sumocfg, tmp_path, protocol="resco"))
    assert "3.0 s of yellow, not 4.0" in violations
    assert "started 3.0 s after link" in violations


@pytest.mark.parametrize(("speed_mps", "all_red_s"), [(14, 0), (1, 5)])
def test_all_red_is_extended_while_slow_vehicle_is_in_junction(tmp_path, speed_mps, all_red_s):
    routes = f'<vType id="t" maxSpeed="{speed_mps}"/>'
    routes += '<trip id="v" type="t" depart="0" departPos="-2" from="left0A0" to="A0right0"/>'
    sumocfg = write_grid_scenario(tmp_path, routes=routes, size=1, lanes=3)
    config = build_config(scenario=str(sumocfg), duration_s=30.0)
    with open_in_process_simulator(config) as simulator:
        controller = tsc.Controller(
            "switch", simulator.timing, lambda observation: [int(observation.time_s < 5)]
        )
        tsc.compare(simulator, [controller], [0], tmp_path)
    states = read_signal_states(tmp_path / "switch/0/signals.xml")["A0"]
    assert sum(set(state) == {"r"} for state in states) == all_red_s
    assert states[-1] == simulator.network.signals[0].phases[0]


def test_time_of_day_plan_does_not_override_controller(tmp_path):
    sumocfg = write_grid_scenario(tmp_path, options="<additional-files value='all.xml'/>")
    (tmp_path / "speeds.xml").write_text('<vss><step time="0" speed="9"/></vss>')
    (tmp_path / "all.xml").write_text(
        '<additional><variableSpeedSign id="v" lanes="A0B0_0" file="speeds.xml"/>'
        '<include href="plans.xml"/></additional>'
    )
    (tmp_path / "plans.xml").write_text(
        '<additional><WAUT id="w" refTime="0" startProg="0"><wautSwitch time="52" to="off"/></WAUT>'
        '<wautJunction wautID="w" junctionID="A0"/></additional>'
    )
    config = build_config(scenario=str(sumocfg), duration_s=80.0)
    with open_in_process_simulator(config) as simulator:
        network, timing = simulator.network, simulator.timing
        constant = tsc.Controller("constant", timing, lambda _: np.zeros(4, int))
        tsc.compare(simulator, [tsc.fixed(network, timing), constant], [0], tmp_path)
    assert "O" in read_signal_states(tmp_path / "fixed/0/signals.xml")["A0"][-1]
    constant_states = read_signal_states(tmp_path / "constant/0/signals.xml")["A0"]
    assert set(constant_states) == {network.signals[0].phases[0]}


@pytest.mark.parametrize(("protocol", "exceeds_max_red"), [("safe", False), ("resco", True)])
def test_max_red_bounds_waiting_time_under_constant_controller(tmp_path, protocol, exceeds_max_red):
    pedestrians = "".join(
        f'<person id="{i}" depart="0"><walk from="{origin}" to="{destination}"/></person>'
        for i, (origin, destination) in enumerate([("left0A0", "A0B0"), ("bottom0A0", "A0A1")])
    )
    sumocfg = write_grid_scenario(tmp_path, *PEDESTRIAN_FLAGS)
    routes_path = tmp_path / "rou.xml"
    routes_path.write_text(routes_path.read_text().replace("</routes>", f"{pedestrians}</routes>"))
    config = build_config(scenario=str(sumocfg), protocol=protocol, duration_s=400.0)
    with open_in_process_simulator(config) as simulator:
        scenario, timing = simulator.scenario, simulator.timing
    max_waits_s, red_waits_s = defaultdict(float), defaultdict(float)

    def update_waits():
        for name in sumo.vehicle.getIDList():
            signals = sumo.vehicle.getNextTLS(name)
            is_at_red = any(distance_m < 5 and color == "r" for *_, distance_m, color in signals)
            red_waits_s[name] = red_waits_s[name] + 1 if is_at_red else 0
            max_waits_s["car"] = max(max_waits_s["car"], red_waits_s[name])
        for name in sumo.person.getIDList():
            max_waits_s["person"] = max(max_waits_s["person"], sumo.person.getWaitingTime(name))

    with open_simulation(scenario.launch_config, 0, tmp_path, {"end": 400}) as sumo:
        environment = Environment(sumo, scenario, timing, update_waits)
        while not environment.is_done:
            environment.step(np.zeros(4, int))
    expected = {"car": exceeds_max_red, "person": exceeds_max_red}
    assert {kind: wait_s > 120 for kind, wait_s in max_waits_s.items()} == expected
    assert max_waits_s["car"] > 80
