"""Combines disconnected districts into one network, as input for netconvert."""

from collections import Counter
from collections.abc import Iterator, Sequence
from string import ascii_lowercase
from xml.etree.ElementTree import Element

import numpy as np

from tsc.scenarios.synthetic.districts import District, Edge, Junction, sample_district
from tsc.scenarios.synthetic.sampling import sample_weighted
from tsc.scenarios.xml_files import create_element

MAX_INCOMING_LANE_COUNT = 124
_CANDIDATE_DISTRICT_COUNT = 12
_DISTRICT_SPACING_M = 2500.0


def sample_districts(rng: np.random.Generator) -> list[District]:
    """Returns random districts with at most about MAX_INCOMING_LANE_COUNT incoming lanes in all."""
    districts: list[District] = []
    incoming_lane_count = 0
    for name in ascii_lowercase[:_CANDIDATE_DISTRICT_COUNT]:
        candidate = sample_district(rng, name, _DISTRICT_SPACING_M * len(districts))
        if incoming_lane_count + candidate.incoming_lane_count <= MAX_INCOMING_LANE_COUNT:
            districts.append(candidate)
            incoming_lane_count += candidate.incoming_lane_count
    return districts


def sample_netconvert_options(rng: np.random.Generator) -> dict[str, object]:
    """Returns random options for the driving side, U-turns, clearances and left-turn phasing."""
    return {
        "lefthand": rng.random() < 0.2,
        "no-turnarounds": rng.random() < 0.6,
        "crossings.guess": True,  # applies where edges have sidewalks
        "tls.yellow.time": sample_weighted(rng, {3: 6, 4: 2, 5: 2}),
        "tls.allred.time": sample_weighted(rng, {0: 5, 1: 1, 2: 1.5, 3: 1.5, 5: 1}),
        # The duration of the protected left-turn phase; 0 omits it.
        "tls.left-green.time": sample_weighted(rng, {0: 1, 6: 4}),
        # Left turns are permissive only up to this speed limit.
        "tls.minor-left.max-speed": sample_weighted(rng, {0: 1, 30: 3}),
        "tls.crossing-clearance.time": sample_weighted(rng, {5: 1, 8: 1}),
    }


def build_plain_network(districts: Sequence[District]) -> dict[str, Element]:
    """Returns `districts` as netconvert's plain XML, with one root element per input file type."""
    edges = [(edge, district) for district in districts for edge in district.edges]
    junctions = dict.fromkeys(junction for edge, _ in edges for junction in (edge.start, edge.end))
    junction_counts = Counter(junction.signal_id for junction in junctions)
    node_elements = (
        _create_node_element(junction, is_joined=junction_counts[junction.signal_id] > 1)
        for junction in junctions
    )
    edge_elements = (_create_edge_element(edge, district) for edge, district in edges)
    return {
        "node": create_element("nodes", node_elements),
        "edge": create_element("edges", edge_elements),
    }


def _create_node_element(junction: Junction, is_joined: bool) -> Element:
    element = create_element(
        "node", id=junction.name, x=junction.x_m, y=junction.y_m, type=junction.node_type
    )
    if junction.signal_id:
        element.set("tl", junction.signal_id)
    if junction.signal_id and not is_joined:
        attribute = "tlType" if junction.phase_layout == "NEMA" else "tlLayout"
        element.set(attribute, junction.phase_layout)
    return element


def _create_edge_element(edge: Edge, district: District) -> Element:
    element = create_element(
        "edge",
        _generate_pocket_splits(edge, district.non_motorized_lane_count),
        id=edge.name,
        priority=edge.lane_count,
        from_=edge.start.name,
        to=edge.end.name,
        numLanes=edge.lane_count + edge.pocket_lane_count,
        speed=edge.speed_limit_mps,
    )
    if district.has_crossings:
        element.set("sidewalkWidth", "2")
    if district.has_bike_lanes:
        element.set("bikeLaneWidth", "1.5")
    return element


def _generate_pocket_splits(edge: Edge, non_motorized_lane_count: int) -> Iterator[Element]:
    """Yields the <split> elements that limit the pocket lanes to the end of `edge`."""
    if edge.pocket_lane_count:
        lane_count = non_motorized_lane_count + edge.lane_count + edge.pocket_lane_count
        lanes = [str(index) for index in range(lane_count)]
        yield create_element("split", pos=0, lanes=" ".join(lanes[: -edge.pocket_lane_count]))
        yield create_element(
            "split",
            pos=-edge.pocket_length_m,
            lanes=" ".join(lanes),
            idBefore=edge.name,
            idAfter=f"{edge.name}.pocket",
        )
