import re
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest
import sumolib

from tests.helpers import read_directory_contents
from tsc.scenarios.synthetic.demand import generate_trips
from tsc.scenarios.synthetic.districts import District, Edge, Junction
from tsc.sumo.writers.synthetic import write_synthetic_scenario


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    """The scenarios of seeds 0 to 7."""
    return [
        write_synthetic_scenario(tmp_path_factory.mktemp("synthetic"), seed, 120).parent
        for seed in range(8)
    ]


@pytest.fixture(scope="module")
def networks(directories):
    paths = (directory / "town.net.xml" for directory in directories)
    return [sumolib.net.readNet(str(path), withPrograms=True) for path in paths]


def count_arms(node):
    edge_ids = " ".join(edge.getID() for edge in (*node.getIncoming(), *node.getOutgoing()))
    junction_names = set(re.findall(r"\w+(?:\.\d)?", edge_ids)) - {"pocket"}
    return len(junction_names) - 1


def test_seed_gives_same_files_in_any_directory(directories, tmp_path):
    write_synthetic_scenario(tmp_path, 0, 120)
    repeated, seed_0, seed_1 = (
        {path.name: contents for path, contents in read_directory_contents(directory).items()}
        for directory in (tmp_path, *directories[:2])
    )
    assert repeated == seed_0 != seed_1


def test_junctions_vary_in_arms_lanes_pockets_and_spacing(networks):
    nodes = (node for network in networks for node in network.getNodes())
    signalized_nodes = [node for node in nodes if "traffic_light" in node.getType()]
    edges = [edge for node in signalized_nodes for edge in node.getIncoming()]
    assert set(map(count_arms, signalized_nodes)) == {3, 4, 5}
    lane_counts = {sum(lane.allows("passenger") for lane in edge.getLanes()) for edge in edges}
    assert lane_counts == {1, 2, 3, 4}
    assert any(
        edge.getLaneNumber() > predecessor.getLaneNumber()
        for edge in edges
        if "pocket" in edge.getID()
        for predecessor in edge.getIncoming()
    )
    assert any(edge.getLength() < 20 and edge.getFromNode() in signalized_nodes for edge in edges)


def test_signals_include_joined_junctions_and_every_left_turn_phasing(networks):
    signals = [signal for network in networks for signal in network.getTrafficLights()]
    assert any(len({edge.getToNode() for edge in signal.getEdges()}) > 1 for signal in signals)
    left_turn_greens = {
        frozenset(phase.state[index] for phase in signal.getPrograms()["0"].getPhases()) & set("Gg")
        for signal in signals
        for lane, exit_lane, index in signal.getConnections()
        if lane.getConnection(exit_lane).getDirection() == "l"
    }
    assert left_turn_greens >= set(map(frozenset, ("g", "G", "Gg")))


def test_networks_include_both_driving_sides_and_crossings(directories):
    roots = [ElementTree.parse(directory / "town.net.xml").getroot() for directory in directories]
    assert {root.get("lefthand") for root in roots} == {None, "true"}
    assert any(root.find("edge[@function='crossing']") is not None for root in roots)


def test_demand_ranges_from_light_to_oversaturated_and_varies_between_periods():
    center = Junction("c", 0, 0, "c", "traffic_light")
    west, east = Junction("w", -99, 0), Junction("e", 99, 0)
    edges = [Edge(west, center, 1, 14, 0, 0), Edge(center, east, 1, 14, 0, 0)]
    district = District(edges, has_crossings=False, has_bike_lanes=False)
    hourly_rates = np.zeros((30, 4))  # by seed and 15-minute period
    for seed in range(30):
        trips = generate_trips(np.random.default_rng(seed), district, 3600)
        trip_counts = Counter(float(trip.get("depart")) // 900 for trip in trips)
        hourly_rates[seed] = [trip_counts[period] * 4 for period in range(4)]
    assert hourly_rates.mean(axis=1).min() < 300
    assert hourly_rates.max() > 1800  # the capacity of one lane
    assert np.median(hourly_rates.max(axis=1) / hourly_rates.min(axis=1)) > 1.4
