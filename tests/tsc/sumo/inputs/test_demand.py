import subprocess
from statistics import fmean
from xml.etree import ElementTree

import pytest

from tests.tsc.sumo.single_junction import (
    EAST,
    FLOWS,
    NORTH,
    load_in_process,
    measure_trips,
    write_scenario,
)
from tsc.sumo.runtime.installation import find_executable

ROUTE = '<route id="r" edges="left0A0 A0right0"/>'
MORNING_INTERVAL = "<begin value='25200'/><end value='25400'/>"


@pytest.mark.parametrize(
    "not_due",
    [
        f'<vehicle id="t" depart="triggered" route="r"/>'
        f'<person id="p" depart="25900"><ride {EAST} lines="t"/></person>',
        '<vehicle id="t" depart="containerTriggered" route="r"/>',
        '<vehicle id="t" depart="split" route="r"/>',
        '<vehicle id="t" depart="now" route="r"/>',
        '<flow id="t" begin="triggered" number="3" route="r"/>',
        '<vehicle id="t" depart="25400" route="r"/><vehicle id="u" depart="25410" route="r"/>',
    ],
    ids=["person", "container", "split", "now", "flow", "at-end"],
)
def test_vehicle_that_is_not_due_does_not_change_metrics(tmp_path, not_due):
    due = f'{ROUTE}<vehicle id="v" depart="begin" route="r" speedFactor="1"/>'
    expected = measure_trips(write_scenario(tmp_path / "a", due, MORNING_INTERVAL))
    assert expected.throughput == 1
    assert (
        measure_trips(write_scenario(tmp_path / "b", due + not_due, MORNING_INTERVAL)) == expected
    )


@pytest.mark.parametrize(("stop_s", "never_inserted"), [(900, 2), (50, 0)])
@pytest.mark.parametrize("tag", ['vehicle depart="triggered"', 'flow begin="triggered" number="2"'])
def test_delay_of_blocked_vehicle_counts_from_departure_or_trigger(
    tmp_path, tag, stop_s, never_inserted
):
    routes = f"""{ROUTE}
        <vehicle id="blocker" depart="25200" departPos="0" departSpeed="0" route="r">
            <stop lane="left0A0_0" endPos="6" duration="{stop_s}"/>
        </vehicle>
        <{tag} id="triggered" line="L" route="r"/>
        <vehicle id="untriggered" depart="triggered" route="r"/>
        <person id="p" depart="25230"><ride {EAST} lines="L"/></person>
        <vehicle id="timed" depart="25240" route="r"/>"""
    trips = measure_trips(
        write_scenario(tmp_path / "in", routes, MORNING_INTERVAL), 100.0, tmp_path
    )
    due_s = {"blocker": 25200, "triggered": 25230, "triggered.0": 25230, "timed": 25240}
    delays_s = [
        float(row.get("timeLoss"))
        + (25300 if row.get("depart") == "-1" else float(row.get("depart")))
        - due_s[row.get("id")]
        for row in ElementTree.parse(tmp_path / "0/tripinfo.xml").iter("tripinfo")
        if row.get("id") in due_s
    ]
    assert (len(delays_s), trips.never_inserted) == (3, never_inserted)
    assert trips.delay_s == pytest.approx(fmean(delays_s))


def test_triggered_flow_does_not_extend_scenario_without_end(tmp_path):
    routes = f'<flow id="t" begin="triggered" number="2" {EAST}/>{FLOWS}'
    assert load_in_process(write_scenario(tmp_path, routes, options="")).end_ms == 60_000


def test_unsorted_routes_give_same_episode_as_sorted_routes(tmp_path):
    definitions = [
        '<vType id="slow" maxSpeed="8"/>',
        ROUTE,
        f'<flow id="early" begin="0" end="50" period="10" {EAST}/>',
        f'<person id="pedestrian" depart="5"><walk {NORTH}/></person>',
        f'<trip id="trip" depart="0:00:10" type="slow" {NORTH}/>',
        '<vehicle id="car" depart="triggered" route="r"/>'
        f'<person id="driver" depart="20"><ride {EAST} lines="car"/></person>',
        '<vehicle id="taxi" depart="30" route="r"/>'
        f'<person id="passenger" depart="triggered"><ride {EAST} lines="taxi"/></person>',
        f'<interval begin="40" end="80"><flow id="grouped" number="4" {NORTH}/></interval>',
        '<vehicle id="late" depart="300" type="slow" route="r"/>',
    ]
    options = "<end value='500'/>"
    expected = measure_trips(write_scenario(tmp_path / "a", "".join(definitions), options))
    assert (expected.throughput, expected.pedestrians) == (13, 1)

    vehicle_type, route, *demand = definitions
    routes = f'{vehicle_type}{route}{"".join(demand[:2:-1])}<include href="more/rou.xml"/>'
    sumocfg = write_scenario(tmp_path / "b", routes, options)
    (tmp_path / "b/more").mkdir()
    (tmp_path / "b/more/rou.xml").write_text(f"<routes>{''.join(demand[2::-1])}</routes>")
    assert measure_trips(sumocfg) == expected


def test_unsorted_departures_run_from_every_route_and_additional_file(tmp_path):
    def format_trips(prefix):
        return "".join(f'<trip id="{prefix}{s}" depart="{s}" {EAST}/>' for s in (300, 0, 150))

    sumocfg = write_scenario(tmp_path, format_trips("a"), "", additional=format_trips("b"))
    (tmp_path / "second.xml").write_text(f"<routes>{format_trips('c')}</routes>")
    sumocfg.write_text(sumocfg.read_text().replace("rou.xml", "rou.xml,second.xml"))
    assert measure_trips(sumocfg).throughput == 9


def test_teleport_after_waiting_at_red_counts_as_gridlock(tmp_path):
    program = (
        '<tlLogic id="A0" type="static" programID="long">'
        '<phase duration="700" state="rrrrGGggrrrrGGgg"/>'
        '<phase duration="30" state="GGggrrrrGGggrrrr"/></tlLogic>'
    )
    routes = f'<trip id="t" depart="0" {NORTH}/>'
    trips = measure_trips(write_scenario(tmp_path, routes, "<end value='400'/>", program))
    assert (trips.teleports, trips.jam_teleports, trips.stuck) == (1, 1, 0)
    assert trips.is_gridlocked


RANDOM_FLOW = f'<flow id="random" end="200" probability="0.5" {EAST}/>'


@pytest.mark.parametrize(
    ("routes", "options", "expected"),
    [
        (f'<trip id="t" depart="0" {EAST}/>', "", True),
        (FLOWS, "", True),
        (f'<flow id="f" end="60" number="5" {EAST}/>', "", True),
        (FLOWS, "<random-depart-offset value='30'/>", False),
        (RANDOM_FLOW, "", False),
        (f'<flow id="f" period="exp(0.1)" {EAST}/>', "", False),
        (f'{RANDOM_FLOW}<flow id="bus" period="100" {NORTH}/>', "", False),
        (f'{RANDOM_FLOW}<flow id="f" vehsPerHour="900" {NORTH}/>', "", True),
        (f'{RANDOM_FLOW}<flow id="f" begin="200" end="900" period="1" {NORTH}/>', "", False),
    ],
)
def test_loading_detects_fixed_departures(tmp_path, routes, options, expected):
    sumocfg = write_scenario(tmp_path, routes, f"<end value='200'/>{options}")
    assert load_in_process(sumocfg).has_fixed_departures is expected


def test_vehicles_of_loaded_state_are_measured(tmp_path):
    sumocfg = write_scenario(tmp_path)
    options = ["--save-state.times=10", "--save-state.files=state.xml"]
    subprocess.run([find_executable("sumo"), "-c", sumocfg, *options], cwd=tmp_path, check=True)
    assert ElementTree.parse(tmp_path / "state.xml").find("vehicle") is not None
    write_scenario(tmp_path, options="<load-state value='state.xml'/><end value='200'/>")
    assert measure_trips(sumocfg).throughput == 15  # none arrives within the first 10 s
