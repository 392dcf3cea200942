import gzip
import re
import subprocess

import chex
import pytest

import tsc
from tests.helpers import (
    TIMING,
    build_config,
    read_directory_contents,
    write_grid_scenario,
    write_paper_files,
)
from tests.tsc.sumo.in_process import open_in_process_simulator
from tsc.sumo.inputs.demand import read_demand
from tsc.sumo.loading.scenario import load_scenario
from tsc.sumo.runtime.installation import find_executable
from tsc.sumo.runtime.session import LaunchConfig


def replace_in_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_output_options_change_neither_scenario_directory_nor_metrics(simulator, tmp_path):
    sumocfg = write_paper_files(tmp_path / "my city 城")
    sumocfg.with_name("trips.xml").write_text("an earlier result")
    sumocfg.with_name("loops.xml").write_text(
        '<additional><inductionLoop id="d" lane="A0-B0_0" pos="9" file="loop.xml"/></additional>'
    )
    sumocfg.with_name("no more.xml").write_text("<additional/>")
    options = {
        "additional-files": "loops.xml, no%20more.xml",
        "tripinfo-output": "trips.xml",
        "summary-output": tmp_path / "summary.xml",
        "log": "log.txt",
        "output-prefix": "TIME",
        "output-suffix": "_a",
        "output.format": "csv",
        "precision": 0,
        "random": "true",
        "human-readable-time": "true",
        "device.tripinfo.probability": 0.1,
    }
    elements = "".join(f'<{name} value="{value}"/>' for name, value in options.items())
    replace_in_file(sumocfg, "</configuration>", f"{elements}</configuration>")
    expected_contents = read_directory_contents(tmp_path)

    controller = tsc.actuated(simulator.network, TIMING)
    config = build_config(scenario=str(sumocfg), duration_s=200.0)
    with open_in_process_simulator(config) as configured_simulator:
        chex.assert_trees_all_equal(
            configured_simulator.measure_episodes(controller, [1]),
            simulator.measure_episodes(controller, [1]),
        )
    assert read_directory_contents(tmp_path) == expected_contents


@pytest.mark.parametrize("backend", ["libsumo", "traci"])
@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("paper.sumocfg", "paper.net.xml", "missing.net.xml", "missing.net.xml"),
        ("paper.sumocfg", "<begin", "<bigin", "bigin"),
        ("paper.rou.xml", 'edges="west0-A0 ', 'edges="nowhere ', "nowhere"),
    ],
)
def test_invalid_scenario_raises_one_line_error(tmp_path, backend, name, old, new, message):
    sumocfg = write_paper_files(tmp_path)
    replace_in_file(tmp_path / name, old, new)
    config = build_config(scenario=str(sumocfg), sumo__backend=backend)
    with pytest.raises(tsc.InputError, match=message) as error, tsc.Simulator(config) as simulator:
        simulator.measure_episodes(tsc.fixed(simulator.network, TIMING), [0])
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("directory_name", "name", "message"),
    [("a", "paper.net.xml", "give the .sumocfg"), ("a,b", "paper.sumocfg", "no comma")],
)
def test_unsupported_scenario_path_is_rejected(tmp_path, directory_name, name, message):
    path = write_paper_files(tmp_path / directory_name).with_name(name)
    with pytest.raises(tsc.InputError, match=message):
        tsc.Simulator(build_config(scenario=str(path)))


def test_simulator_validates_config():
    with pytest.raises(tsc.InputError, match="one of gcnn, fcnn"):
        tsc.Simulator(build_config(model__kind="GCNN"))


@pytest.mark.parametrize(
    ("is_switched_off", "message"),
    [(False, "no traffic signal; add some"), (True, "'A0': it is switched off")],
)
def test_scenario_without_controllable_signal_is_rejected(tmp_path, is_switched_off, message):
    sumocfg = write_grid_scenario(tmp_path)
    network = gzip.decompress((tmp_path / "net.xml.gz").read_bytes()).decode()
    if is_switched_off:
        network = re.sub(r'(<phase [^>]*state=")([^"]*)', lambda m: m[1] + "o" * len(m[2]), network)
    else:
        network = re.sub(r"(?s)<tlLogic.*</tlLogic>| tl=\S+ linkIndex=\S+", "", network)
        network = network.replace('"traffic_light"', '"priority"')
    (tmp_path / "net.xml.gz").write_bytes(gzip.compress(network.encode()))
    with pytest.raises(tsc.InputError, match=message):
        open_in_process_simulator(build_config(scenario=str(sumocfg)))


def test_scenario_without_end_runs_until_all_vehicles_arrive(tmp_path):
    trip = 'fromJunction="left0" toJunction="right1"'
    routes = f'<flow id="f" begin="0:00:10" number="20" period="5" {trip}/>'
    routes += f'<trip id="t" depart="50" {trip}/>'
    sumocfg = write_grid_scenario(tmp_path, routes=routes, options="")
    with open_in_process_simulator(build_config(scenario=str(sumocfg))) as simulator:
        controller = tsc.fixed(simulator.network, simulator.timing)
        [metrics] = simulator.measure_episodes(controller, [0])
        [episode] = simulator.record_episodes(controller, [0])
    assert (metrics.trips.throughput, metrics.trips.unfinished) == (21, 0)
    assert len(episode.phases) == 120 / 5


@pytest.mark.parametrize(
    ("demand", "expected_s"),
    [
        ('<vehicle depart="1:00:05"/><person depart="triggered"/>', 3605),
        ('<flow begin="10" end="90" number="3"/>', 90),
        ('<flow begin="10" number="30" vehsPerHour="360"/>', 310),
        ('<personFlow number="4" period="exp(0.5)"/>', 15),
        ('<interval begin="0" end="500"><flow probability="0.1"/></interval>', 500),
        ('<flow period="5"/>', 7 + 86_400),
    ],
)
def test_last_departure_for_each_form_of_demand(tmp_path, demand, expected_s):
    (tmp_path / "rou.xml").write_text(f"<routes>{demand}</routes>")
    assert read_demand([tmp_path / "rou.xml"], begin_s=7).last_departure_s == expected_s


def test_scenario_with_all_departures_at_begin_needs_no_end(tmp_path):
    trip = '<trip id="t" depart="0" from="left0A0" to="A0B0"/>'
    sumocfg = write_grid_scenario(tmp_path, routes=trip, options="")
    with open_in_process_simulator(build_config(scenario=str(sumocfg))) as simulator:
        [metrics] = simulator.measure_episodes(tsc.fixed(simulator.network, simulator.timing), [0])
    assert metrics.trips.throughput == 1


def test_mesoscopic_scenario_is_rejected(tmp_path):
    sumocfg = write_grid_scenario(tmp_path, options="<mesosim value='true'/>")
    # In a worker, because libsumo retains mesoscopic lane permissions in later simulations.
    with pytest.raises(tsc.InputError, match="remove mesosim"):
        tsc.Simulator(build_config(scenario=str(sumocfg)))


def test_nema_phases_pair_within_barrier_group_with_lagging_turn(tmp_path):
    options = "<end value='9'/><additional-files value='more.xml'/>"
    sumocfg = write_grid_scenario(
        tmp_path, "--tls.default-type=NEMA", "--turn-lanes=1", size=1, routes="", options=options
    )
    (tmp_path / "more.xml").write_text(
        '<additional><tlLogic id="A0" programID="0" offset="10"/></additional>'
    )
    network = gzip.decompress((tmp_path / "net.xml.gz").read_bytes()).decode()
    lagging_network = network.replace('"1,2,3,4"', '"2,1,3,4"').replace(
        "barrier2Phases", "coordinatePhases"
    )
    (tmp_path / "net.xml.gz").write_bytes(gzip.compress(lagging_network.encode()))
    with open_in_process_simulator(build_config(scenario=str(sumocfg))) as simulator:
        [signal] = simulator.network.signals

    def select_green_links(state):
        return frozenset(i for i, color in enumerate(state) if color in "Gg")

    green_links = {
        int(number): select_green_links(state)
        for state, number in re.findall(r'state="(\w+)"[^>]*name="(\d)"', network)
    }
    pairs = [(1, 5), (1, 6), (2, 5), (2, 6), (3, 7), (3, 8), (4, 7), (4, 8)]
    expected = {green_links[ring_1] | green_links[ring_2] for ring_1, ring_2 in pairs}
    assert set(map(select_green_links, signal.phases)) == expected


def test_loaded_state_does_not_disable_actuation(tmp_path):
    sumocfg = write_grid_scenario(tmp_path)
    arguments = ["-c", sumocfg, "--end=50", "--save-state.times=40", "--save-state.files=state.xml"]
    subprocess.run(
        [find_executable("sumo"), *arguments], cwd=tmp_path, check=True, capture_output=True
    )
    replace_in_file(sumocfg, "<end", "<load-state value='state.xml'/><begin value='40'/><end")
    with open_in_process_simulator(build_config(scenario=str(sumocfg))) as simulator:
        fixed_s, actuated_s = (
            simulator.measure_mean_delay_s(factory(simulator.network, simulator.timing), [0])
            for factory in (tsc.fixed, tsc.actuated)
        )
    assert actuated_s < 0.9 * fixed_s


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("paper.sumocfg", str.encode),
        ("paper.rou.xml", lambda text: text.encode("utf-8-sig")),
        ("paper.rou.xml", lambda text: text.encode("utf-16")),
        ("paper.net.xml", lambda text: gzip.compress(text.encode())),
        ("included.xml", str.encode),
    ],
)
def test_xml_entities_are_rejected_before_sumo_starts(tmp_path, name, encode):
    sumocfg = write_paper_files(tmp_path)
    replace_in_file(
        tmp_path / "paper.rou.xml", "<routes>", '<routes><include href="included.xml"/>'
    )
    (tmp_path / "included.xml").write_text("<routes/>")
    load_scenario(LaunchConfig(sumocfg), 1, 0, tmp_path)
    text = re.sub(r"<\?xml.*", "", (tmp_path / name).read_text())
    (tmp_path / name).write_bytes(encode(f'<!DOCTYPE a [<!ENTITY x "y">]>{text}'))
    with pytest.raises(tsc.InputError, match=f"{name} has a DTD"):
        load_scenario(LaunchConfig(sumocfg), 1, 0, tmp_path)


def test_cyclic_include_is_rejected(tmp_path):
    sumocfg = write_paper_files(tmp_path)
    replace_in_file(
        tmp_path / "paper.rou.xml", "<routes>", '<routes><include href="paper.rou.xml"/>'
    )
    with pytest.raises(tsc.InputError, match="includes itself"):
        load_scenario(LaunchConfig(sumocfg), 1, 0, tmp_path)
