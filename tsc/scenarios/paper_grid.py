"""The network and demand of Nishi et al. (2018): a 3×2 grid of signals."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple
from xml.etree.ElementTree import Element

from tsc.network.programs import Program, SignalInterval, build_yellow_state
from tsc.scenarios.xml_files import create_element, create_program_element

COLUMN_COUNT, ROW_COUNT = 3, 2
EDGE_LENGTH_M = 400
LANE_COUNT = 3
SPEED_LIMIT_MPS = 50 / 3.6
VEHICLES_PER_S = 0.5
EPISODE_DURATION_S = 500
_DEMAND_DURATION_S = 86_400  # so that an episode longer than the paper's still has traffic
_PHASE_COUNT = 4

Node = tuple[int, int]  # (column, row); boundary nodes are one step outside the grid
_SIGNAL_NODES = tuple(product(range(COLUMN_COUNT), range(ROW_COUNT)))
_HEADINGS = ((0, -1), (-1, 0), (0, 1), (1, 0))


@dataclass(frozen=True)
class PaperPlan:
    """The timing of the fixed-time plan, which the paper does not specify."""

    phase_s: float  # including its yellow
    yellow_s: float


class _Movement(NamedTuple):
    origin: Node
    destination: Node
    lane_index: int
    phase_index: int


def build_plain_network(plan: PaperPlan) -> dict[str, Element]:
    """Returns the grid as netconvert's plain XML, with one root element per input file type."""
    nodes = [*_SIGNAL_NODES, *_list_boundary_nodes()]
    edges = (_create_edge_element(start, end) for start in nodes for end in _list_neighbors(start))
    connections, controlled_connections = [], []
    for signal in _SIGNAL_NODES:
        for link_index, movement in enumerate(_generate_movements(signal)):
            attributes: dict = {
                "from": _format_edge_id(movement.origin, signal),
                "to": _format_edge_id(signal, movement.destination),
                "fromLane": movement.lane_index,
                "toLane": movement.lane_index,
            }
            connections.append(create_element("connection", **attributes))
            attributes |= {"tl": _format_node_id(signal), "linkIndex": link_index}
            controlled_connections.append(create_element("connection", **attributes))
    programs = [create_program_element(_build_program(node, plan), "0") for node in _SIGNAL_NODES]
    return {
        "node": create_element("nodes", map(_create_node_element, nodes)),
        "edge": create_element("edges", edges),
        "connection": create_element("connections", connections),
        "tllogic": create_element("tlLogics", programs + controlled_connections),
    }


def build_routes(vehicles_per_s: float) -> Element:
    """Returns the <routes> of Poisson arrivals at every boundary node.

    Each vehicle takes a shortest route to a uniformly sampled other boundary node.

    Args:
        vehicles_per_s: The arrival rate, summed over the boundary nodes.
    """
    origins = _list_boundary_nodes()
    vehicle_type = create_element("vType", id="car", length=5, minGap=2.5)
    distributions = (_create_route_distribution(origin, origins) for origin in origins)
    flows = (
        create_element(
            "flow",
            id=_format_node_id(origin),
            route=_format_node_id(origin),
            type="car",
            begin=0,
            end=_DEMAND_DURATION_S,
            period=f"exp({vehicles_per_s / len(origins)})",
            departLane="best",
            departSpeed="max",
        )
        for origin in origins
    )
    return create_element("routes", [vehicle_type, *distributions, *flows])


def _format_node_id(node: Node) -> str:
    x, y = node
    if node in _SIGNAL_NODES:
        return f"{'ABC'[x]}{y}"
    if 0 <= x < COLUMN_COUNT:
        return f"{'south' if y < 0 else 'north'}{x}"
    return f"{'west' if x < 0 else 'east'}{y}"


def _format_edge_id(start: Node, end: Node) -> str:
    return f"{_format_node_id(start)}-{_format_node_id(end)}"


def _list_neighbors(node: Node) -> list[Node]:
    adjacent_nodes = [(node[0] + dx, node[1] + dy) for dx, dy in _HEADINGS]
    if node in _SIGNAL_NODES:
        return adjacent_nodes
    return [neighbor for neighbor in adjacent_nodes if neighbor in _SIGNAL_NODES]


def _list_boundary_nodes() -> list[Node]:
    neighbors = (node for signal in _SIGNAL_NODES for node in _list_neighbors(signal))
    return [node for node in neighbors if node not in _SIGNAL_NODES]


def _generate_movements(signal: Node) -> Iterator[_Movement]:
    """Lane 0 turns right or goes through, lane 1 goes through, and lane 2 turns left."""
    x, y = signal
    for dx, dy in _HEADINGS:
        origin = (x - dx, y - dy)
        through_phase = 0 if dx == 0 else 2
        yield _Movement(origin, (x + dy, y - dx), 0, through_phase)
        yield _Movement(origin, (x + dx, y + dy), 0, through_phase)
        yield _Movement(origin, (x + dx, y + dy), 1, through_phase)
        yield _Movement(origin, (x - dy, y + dx), 2, through_phase + 1)


def _build_program(signal: Node, plan: PaperPlan) -> Program:
    movements = list(_generate_movements(signal))
    green_states = [
        "".join("G" if movement.phase_index == phase_index else "r" for movement in movements)
        for phase_index in range(_PHASE_COUNT)
    ]
    intervals = tuple(
        SignalInterval(state, duration_s, duration_s, duration_s)
        for green_state, next_state in pairwise([*green_states, green_states[0]])
        for state, duration_s in (
            (green_state, plan.phase_s - plan.yellow_s),
            (build_yellow_state(green_state, next_state), plan.yellow_s),
        )
    )
    # The offset starts each yellow at a multiple of phase_s, which is a possible decision time.
    return Program(_format_node_id(signal), intervals, offset_s=plan.yellow_s, actuated=False)


def _create_node_element(node: Node) -> Element:
    return create_element(
        "node",
        id=_format_node_id(node),
        x=node[0] * EDGE_LENGTH_M,
        y=node[1] * EDGE_LENGTH_M,
        type="traffic_light" if node in _SIGNAL_NODES else "dead_end",
    )


def _create_edge_element(start: Node, end: Node) -> Element:
    return create_element(
        "edge",
        id=_format_edge_id(start, end),
        from_=_format_node_id(start),
        to=_format_node_id(end),
        numLanes=LANE_COUNT,
        speed=SPEED_LIMIT_MPS,
        length=EDGE_LENGTH_M,
    )


def _create_route_distribution(origin: Node, destinations: list[Node]) -> Element:
    """The routes to each destination have a total weight of 1."""
    routes_by_destination = (
        _find_shortest_routes(origin, node) for node in destinations if node != origin
    )
    elements = (
        create_element(
            "route",
            id="-".join(map(_format_node_id, route)),
            edges=" ".join(_format_edge_id(start, end) for start, end in pairwise(route)),
            probability=1 / len(routes),
        )
        for routes in routes_by_destination
        for route in routes
    )
    return create_element("routeDistribution", elements, id=_format_node_id(origin))


def _find_shortest_routes(origin: Node, destination: Node) -> list[list[Node]]:
    """Uses breadth-first search, since all edges have the same length."""
    routes = [[origin]]
    while not (complete_routes := [route for route in routes if route[-1] == destination]):
        routes = [
            [*route, node]
            for route in routes
            for node in _list_neighbors(route[-1])
            if node not in route
        ]
    return complete_routes
