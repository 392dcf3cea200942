"""Samples the demand of a synthetic scenario: vehicle types, trips and pedestrians."""

import cmath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from xml.etree.ElementTree import Element

import numpy as np
from more_itertools import map_reduce

from tsc.scenarios.synthetic.districts import District, Edge, Junction
from tsc.scenarios.synthetic.sampling import sample_log_uniform, sample_weighted
from tsc.scenarios.xml_files import create_element

Route = tuple[Edge, ...]

_LANE_CAPACITY_PER_S = 0.35  # vehicles per second of green, net of lost time and yielding
_PERIOD_COUNT = 4  # per episode; the demand level and origin weights are sampled per period
_MAX_THROUGH_ANGLE_RAD = 0.6
_MIN_ROUTE_PROBABILITY = 0.002


def sample_routes(
    rng: np.random.Generator, districts: Sequence[District], duration_s: float
) -> Element:
    """Returns the <routes> of all `districts`, sorted by departure time in [0, duration_s]."""
    vehicle_types = _sample_vehicle_types(rng)
    trips = [trip for district in districts for trip in generate_trips(rng, district, duration_s)]
    trips.sort(key=lambda trip: float(trip.attrib["depart"]))
    for index, trip in enumerate(trips):
        trip.set("id", str(index))
    return create_element("routes", [vehicle_types, *trips])


def generate_trips(
    rng: np.random.Generator, district: District, duration_s: float
) -> Iterator[Element]:
    """Yields unsorted <trip> and <person> elements without IDs, departing in [0, duration_s].

    The degree of saturation of the critical junction is sampled from 0.1 to 1.3, and then varies
    between periods.
    """
    outgoing_edges = map_reduce(district.edges, lambda edge: edge.start)
    routes, weights = [], []
    turn_sigma = sample_weighted(rng, {0.8: 3, 1.8: 1})  # 1.8 concentrates demand on a few routes
    for entry in (edge for edge in district.edges if edge.start.node_type == "dead_end"):
        probabilities = dict(_generate_routes(rng, (entry,), outgoing_edges, turn_sigma))
        entry_weight = entry.lane_count * rng.lognormal(0, 0.8)
        routes += probabilities
        weights += list(entry_weight * np.array(list(probabilities.values())))
    origin_indices = np.unique([route[0].name for route in routes], return_inverse=True)[1]
    saturation_range = sample_weighted(rng, {(0.1, 0.35): 3.5, (0.35, 0.7): 5, (0.7, 1.3): 2.5})
    saturation = rng.uniform(*saturation_range)
    bicycle_fraction = rng.uniform(0.03, 0.25) * district.has_bike_lanes
    for period in range(_PERIOD_COUNT):
        rates_per_s = np.array(weights) * rng.lognormal(0, 0.3, len(routes))[origin_indices]
        period_saturation = saturation * rng.lognormal(0, 0.25)
        rates_per_s *= period_saturation / _estimate_max_saturation(routes, rates_per_s)
        trip_counts = rng.poisson(rates_per_s * duration_s / _PERIOD_COUNT)
        for route, trip_count in zip(routes, trip_counts, strict=True):
            for departure_s in (period + rng.random(trip_count)) * duration_s / _PERIOD_COUNT:
                yield create_element(
                    "trip",
                    depart=f"{departure_s:.1f}",
                    type="bicycle" if rng.random() < bicycle_fraction else "mixed",
                    from_=route[0].name,
                    to=route[-1].name,
                )
    if district.has_crossings:
        yield from _generate_pedestrians(rng, outgoing_edges, duration_s)


def _sample_vehicle_types(rng: np.random.Generator) -> Element:
    """Returns the <vTypeDistribution> with the ID `mixed`, in which cars have weight 1."""
    car = create_element(
        "vType",
        id="car",
        length=rng.uniform(4.2, 5),
        minGap=rng.uniform(1.5, 2.5),
        tau=1 + 0.6 * rng.random() ** 2,
        sigma=rng.uniform(0.2, 0.6),
        decel=4.5,
        accel=sample_weighted(rng, {1.8: 1.5, 2.6: 7, 3.5: 1.5}),
    )
    has_bicycles = rng.random() < 0.2
    max_weights = {"truck": 0.08, "bus": 0.04, "motorcycle": 0.05, "bicycle": 0.1 * has_bicycles}
    other_types = (
        create_element("vType", id=name, vClass=name, probability=max_weight * rng.random() ** 2)
        for name, max_weight in max_weights.items()
    )
    return create_element("vTypeDistribution", [car, *other_types], id="mixed")


def _generate_routes(
    rng: np.random.Generator,
    prefix: Route,
    outgoing_edges: dict[Junction, list[Edge]],
    turn_sigma: float,
    probability: float = 1.0,
) -> Iterator[tuple[Route, float]]:
    """Yields the acyclic routes from `prefix` to the boundary, each with its probability."""
    last_edge, visited_junctions = prefix[-1], {edge.start for edge in prefix}
    if last_edge.end.node_type == "dead_end":
        yield prefix, probability
        return
    candidates = [
        edge for edge in outgoing_edges[last_edge.end] if edge.end not in visited_junctions
    ]
    is_through = [_is_through_movement(last_edge, edge) for edge in candidates]
    weights = np.where(is_through, 4, 1) * rng.lognormal(0, turn_sigma, len(candidates))
    for edge, turn_fraction in zip(candidates, weights / weights.sum(), strict=True):
        if probability * turn_fraction > _MIN_ROUTE_PROBABILITY:
            yield from _generate_routes(
                rng, (*prefix, edge), outgoing_edges, turn_sigma, probability * turn_fraction
            )


def _is_through_movement(incoming: Edge, outgoing: Edge) -> bool:
    return abs(cmath.phase(outgoing.heading / incoming.heading)) < _MAX_THROUGH_ANGLE_RAD


def _estimate_max_saturation(routes: list[Route], rates_per_s: np.ndarray) -> float:
    """Returns the largest sum of critical flow ratios at any junction.

    Each junction has an east-west and a north-south phase, and a turn can use only one lane.
    """
    flow_ratios: dict[Edge, float] = defaultdict(float)
    for route, rate_per_s in zip(routes, rates_per_s.tolist(), strict=True):
        for edge, next_edge in pairwise(route):
            lane_count = edge.lane_count if _is_through_movement(edge, next_edge) else 1
            flow_ratios[edge] += rate_per_s / lane_count / _LANE_CAPACITY_PER_S
    critical_ratios = map_reduce(  # by (junction, whether the phase is east-west)
        flow_ratios,
        lambda edge: (edge.end, abs(edge.heading.real) > 0.7),
        flow_ratios.__getitem__,
        max,
    )
    ratio_sums = map_reduce(critical_ratios, lambda key: key[0], critical_ratios.__getitem__, sum)
    return max(ratio_sums.values())


def _generate_pedestrians(
    rng: np.random.Generator, outgoing_edges: dict[Junction, list[Edge]], duration_s: float
) -> Iterator[Element]:
    """Yields pedestrians who walk between two arms of a signalized junction, 1 m from it."""
    for junction, edges in outgoing_edges.items():
        if junction.signal_id and len(edges) > 1:
            rate_per_s = sample_log_uniform(rng, 0.003, 0.25)
            for departure_s in duration_s * rng.random(rng.poisson(rate_per_s * duration_s)):
                origin, destination = (edges[i].name for i in rng.permutation(len(edges))[:2])
                walk = create_element("walk", from_=origin, to=destination, arrivalPos=1)
                yield create_element("person", [walk], depart=f"{departure_s:.1f}", departPos=1)
