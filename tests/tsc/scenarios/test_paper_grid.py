from collections import Counter, defaultdict
from xml.etree import ElementTree

import pytest
import sumolib

import tsc
from tests.helpers import TIMING, build_config, write_paper_files
from tests.tsc.sumo.in_process import open_in_process_simulator
from tsc.signals.clearances import compute_program_clearances


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_paper_files(tmp_path_factory.mktemp("paper")).parent


@pytest.fixture(scope="module")
def network(directory):
    return sumolib.net.readNet(str(directory / "paper.net.xml"))


def test_network_has_dimensions_of_paper(simulator):
    lanes, signals = simulator.network.lanes, simulator.network.signals
    assert len(lanes) == 102
    assert {(lane.length_m, lane.limit_mps) for lane in lanes} == {(400, 13.89)}
    assert [(len(signal.phases), signal.program.cycle_s) for signal in signals] == [(4, 60)] * 6
    for signal in signals:
        assert set(compute_program_clearances(signal, False).yellow_s) == {3}


def test_phases_serve_through_and_right_then_left_without_conflict(simulator, network):
    for signal in simulator.network.signals:
        junction = network.getNode(signal.name)
        for state, turns in zip(signal.phases, ["rrssss", "ll"] * 2, strict=True):
            links = junction.getConnections()
            green_links = [link for link in links if state[link.getTLLinkIndex()] == "G"]
            assert "".join(sorted(link.getDirection() for link in green_links)) == turns
            indices = [link.getJunctionIndex() for link in green_links]
            assert not any(junction.areFoes(a, b) for a in indices for b in indices)


def test_origin_destination_pairs_are_uniform_and_use_shortest_routes(directory, network):
    weights, route_counts = defaultdict(float), Counter()
    for route in ElementTree.parse(directory / "paper.rou.xml").iter("route"):
        edges = route.get("edges").split()
        endpoints = edges[0], edges[-1]
        assert len(edges) == len(network.getShortestPath(*map(network.getEdge, endpoints))[0])
        weights[endpoints] += float(route.get("probability"))
        route_counts[endpoints] += 1
    assert list(weights.values()) == pytest.approx([1] * 90)
    assert route_counts["west0-A0", "C1-east1"] == 3


@pytest.mark.parametrize(("scale", "duration_s"), [(1.0, 500.0), (4.0, 125.0), (0.25, 2000.0)])
def test_arrival_rate_is_proportional_to_demand_scale(scale, duration_s):
    config = build_config(demand_scale=scale, duration_s=duration_s)
    with open_in_process_simulator(config) as simulator:
        episodes = simulator.measure_episodes(tsc.fixed(simulator.network, TIMING), range(16))
    trips = (episode.trips for episode in episodes)
    vehicle_count = sum(row.throughput + row.unfinished + row.never_inserted for row in trips)
    assert vehicle_count == pytest.approx(4000, abs=200)  # 0.5 per second, ± 3 standard deviations
