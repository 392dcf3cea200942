"""Checks the signal states that SUMO logs against the timing of explicit programs."""

from itertools import groupby
from pathlib import Path

import pytest

import tsc
from tests.helpers import (
    build_config,
    build_random_controller,
    read_signal_states,
    write_grid_scenario,
)
from tests.tsc.sumo.in_process import open_in_process_simulator
from tests.tsc.sumo.single_junction import load_in_process
from tsc.evaluation.inspection import describe_scenario
from tsc.evaluation.tuning import create_tuned_controller
from tsc.signals.timing import PROTOCOLS

# Links 0-2 and 6-8 are north-south, 3-5 and 9-11 are east-west, and 12-15 are crossings.
NORTH_SOUTH, EAST_WEST = "GGgrrrGGgrrr", "rrrGGgrrrGGg"


def format_phase(state, duration_s, attributes="", color=None):
    """Returns a <phase> element. `color` replaces every green in `state`."""
    if color:
        state = state.replace("g", color).replace("G", color)
    return f'<phase duration="{duration_s}" state="{state}" {attributes}/>'


def format_cycle(attributes):
    """Returns two phases with crossings and red-amber. Only the first takes `attributes`."""
    return "".join(
        format_phase(f"{vehicle_state}rrrr", 2, color="u")
        + format_phase(vehicle_state + crossing_state, 20, phase_attributes)
        + format_phase(f"{vehicle_state}rrrr", 5)
        + format_phase(f"{vehicle_state}rrrr", 3, color="y")
        + format_phase("r" * 16, 2)
        for vehicle_state, crossing_state, phase_attributes in [
            (NORTH_SOUTH, "rGrG", attributes),
            (EAST_WEST, "GrGr", ""),
        ]
    )


def write_scenario(directory, *programs, kind="static", step_s=1, has_crossings=True):
    """Writes one junction with these programs. The last is active."""
    flags = ["--no-turnarounds", *["--sidewalks.guess", "--crossings.guess"] * has_crossings]
    options = f"<additional-files value='add.xml'/><step-length value='{step_s}'/>"
    routes = '<flow id="f" from="left0A0" to="A0right0" end="300" period="9"/>'
    routes += '<flow id="g" from="top0A0" to="A0bottom0" end="300" period="11"/>'
    sumocfg = write_grid_scenario(
        directory, *flags, routes=routes, options=options, size=1, lanes=1
    )
    logics = (
        f'<tlLogic id="A0" type="{kind}" programID="p{i}"><!-- comment -->{phases}</tlLogic>'
        for i, phases in enumerate(programs)
    )
    (directory / "add.xml").write_text(f"<additional>{''.join(logics)}</additional>")
    return build_config(scenario=str(sumocfg), duration_s=400.0, sumo__workers=1)


def record_color_runs(simulator, controller, directory):
    """Returns (color, duration_s) of each link's complete runs of one color, from SUMO's log."""
    simulator.measure_episodes(controller, [0], output_directory=directory)
    states = read_signal_states(directory / "0/signals.xml")["A0"]
    step_s = simulator.scenario.step_ms / 1000
    return [
        [(color, len(list(run)) * step_s) for color, run in groupby(map(str.upper, colors))][1:-1]
        for colors in zip(*states, strict=True)
    ]


def get_durations_s(runs, color):
    return [duration_s for run_color, duration_s in runs if run_color == color]


@pytest.mark.parametrize(
    ("kind", "attributes", "step_s", "min_s"),
    [("actuated", 'minDur="15"', 0.5, 15), ("static", 'minDur="20" maxDur="20"', 1, 20)],
)
def test_random_controller_respects_min_duration_walk_and_red_amber(
    tmp_path, kind, attributes, step_s, min_s
):
    config = write_scenario(tmp_path, format_cycle(attributes), kind=kind, step_s=step_s)
    config.timing.decision_s = 1.0
    with open_in_process_simulator(config) as simulator:
        controller = build_random_controller(simulator.network, simulator.timing)
        runs = record_color_runs(simulator, controller, tmp_path)
        summary = describe_scenario(simulator.scenario, simulator.timing)["signals"]["A0"]
    shortest_s = {link: min(get_durations_s(runs[link], "G")) for link in (1, 13, 4, 12)}
    assert shortest_s == {1: min_s, 13: min_s, 4: 5, 12: 7}
    for link in (1, 4):
        assert "".join(color for color, _ in runs[link]) in "RUGY" * 99
        assert set(get_durations_s(runs[link], "U")) == {2}
    assert (summary["min_green_s"], summary["red_amber_s"]) == ([min_s, 7, min_s, 5], [2])


def test_action_mask_allows_no_change_before_min_duration(tmp_path):
    environment = tsc.ParallelEnv(write_scenario(tmp_path, format_cycle('minDur="20"')))
    environment.reset(seed=0)
    masks = [environment.step({"A0": 0})[-1]["A0"]["action_mask"].tolist() for _ in range(4)]
    environment.close()
    assert masks == [[1, 0, 0, 0]] * 3 + [[1, 1, 1, 1]]


def test_nema_min_duration_is_respected(tmp_path):
    attributes = 'minDur="{}" maxDur="50" vehext="2" yellow="3" red="2" name="{}"'
    phases = [("GGgrrrrrrrrr", 18, 2), ("rrrrrrGGgrrr", 12, 6)]
    phases += [("rrrGGgrrrrrr", 9, 4), ("rrrrrrrrrGGg", 9, 8)]
    program = "".join(format_phase(state, 90, attributes.format(*rest)) for state, *rest in phases)
    parameters = {"ring1": "0,2,0,4", "ring2": "0,6,0,8"}
    parameters |= {"barrierPhases": "4,8", "barrier2Phases": "2,6"}
    program += "".join(f'<param key="{key}" value="{value}"/>' for key, value in parameters.items())
    config = write_scenario(tmp_path, program, kind="NEMA", has_crossings=False)
    config.timing.decision_s = 1.0
    with open_in_process_simulator(config) as simulator:
        controller = build_random_controller(simulator.network, simulator.timing)
        runs = record_color_runs(simulator, controller, tmp_path)
    assert [min(get_durations_s(runs[link], "G")) for link in (1, 4)] == [18, 9]


def test_tuning_stops_at_min_duration_and_minimum_walk(tmp_path, monkeypatch):
    monkeypatch.setattr(
        tsc.Simulator,
        "measure_mean_delay_s",
        lambda _, controller, seeds: controller.programs[0].cycle_s,
    )
    with open_in_process_simulator(
        write_scenario(tmp_path, format_cycle('minDur="20"'))
    ) as simulator:
        safe = create_tuned_controller(simulator, simulator.timing, [1], tmp_path)
        paper = create_tuned_controller(simulator, tsc.Timing(5, 2), [1], tmp_path)
    greens_s = [[c.programs[0].stages[i].duration_s for i in (1, 6)] for c in (safe, paper)]
    assert greens_s == [[20, 7], [2, 2]]


def test_placeholder_yellow_is_bounded_and_reported(tmp_path):
    program = "".join(
        format_phase(state, 5000) + format_phase(state, 5000, color="y")
        for state in (NORTH_SOUTH, EAST_WEST)
    )
    with open_in_process_simulator(
        write_scenario(tmp_path, program, has_crossings=False)
    ) as simulator:
        controller = build_random_controller(simulator.network, simulator.timing)
        runs = record_color_runs(simulator, controller, tmp_path)
        [warning] = describe_scenario(simulator.scenario, simulator.timing)["warnings"]
    assert set(get_durations_s(runs[1], "Y")) == {3}
    assert warning.startswith("signal 'A0': its yellow of 5000 s exceeds the limit of 15 s")


def test_program_per_phase_names_unserved_links_and_other_programs(tmp_path):
    programs = (
        format_phase(state, 30) + format_phase(state, 3, color="y")
        for state in (NORTH_SOUTH, EAST_WEST)
    )
    with pytest.raises(tsc.InputError) as error:
        open_in_process_simulator(write_scenario(tmp_path, *programs, has_crossings=False))
    message = str(error.value)
    assert "index 0, 1, 2, 6, 7, 8 (from top0A0_0, bottom0A0_0) are never green" in message
    assert "only the active program 'p1' is read, not '0', 'p0'" in message


def test_warning_for_unserved_links_of_controlled_signal_names_other_programs(tmp_path):
    program = "".join(
        format_phase(state, 30) + format_phase(state, 3, color="y")
        for state in ("GGGrrrrrrrrr", "rrrrrrGGGrrr")
    )
    scenario = load_in_process(
        Path(write_scenario(tmp_path, program, has_crossings=False).scenario)
    )
    [warning] = describe_scenario(scenario, PROTOCOLS["safe"])["warnings"]
    assert "index 3, 4, 5, 9, 10, 11" in warning
    assert "only the active program 'p0' is read, not '0'" in warning
