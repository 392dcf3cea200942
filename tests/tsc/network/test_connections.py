from dataclasses import replace

import pytest

from tests.helpers import build_signal
from tsc.network.connections import find_signal_connections
from tsc.network.road_network import Lane, Network

# Signals A, B and C are on one road, and each has a 100 m edge in and a 100 m edge out.
NETWORK = Network(
    tuple(Lane(f"{name}{side}_0", 100.0, 10.0) for name in "ABC" for side in ("in", "out")),
    tuple(
        build_signal(name, [("G", 5), ("r", 5)], [(0, 2 * index, 2 * index + 1)])
        for index, name in enumerate("ABC")
    ),
)
SUCCESSORS = {"Aout": ["Bin", "bypass"], "Bin": ["Bout"], "Bout": ["Cin"], "bypass": ["Cin"]}


@pytest.mark.parametrize(
    ("bypass_m", "expected", "expected_neighbors"),
    [
        (201, [(0, 1, 200), (1, 2, 200)], ((1,), (0, 2), (1,))),
        (150, [(0, 1, 200), (0, 2, 350), (1, 2, 200)], ((1, 2), (0, 2), (1, 0))),
    ],
)
def test_bypass_connects_signals_only_if_it_is_the_shortest_route(
    bypass_m, expected, expected_neighbors
):
    lengths_m = {lane.edge_id: 100 for lane in NETWORK.lanes} | {"bypass": bypass_m}
    connections = find_signal_connections(NETWORK, SUCCESSORS, lengths_m)
    assert list(connections) == expected
    assert replace(NETWORK, connections=connections).neighbors == expected_neighbors


def test_paper_grid_has_seven_two_way_roads_between_its_six_signals(simulator):
    network = simulator.network
    assert sorted(map(len, network.neighbors)) == [2, 2, 2, 2, 3, 3]
    assert [round(pair.distance_m, -2) for pair in network.connections] == [400] * 14
