"""Builds the arrays of the trips, of their insertion queues and of the vehicle types."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tsc.jaxsim.building.routes import WALKING_SPEED_MPS, PathGraph, parse_position_m
from tsc.jaxsim.records import OriginArrays, SpeedRule, TripArrays, TypeArrays
from tsc.network.description import ScenarioDescription, VehicleTrip, VehicleType

MAX_ORIGIN_RATE_PER_S = 2.0  # of any insertion queue
_MAX_LANE_RATE_PER_S = 0.7  # of insertions on one lane
_BASE_MARGIN_M = 0.1  # from the lane's start to the rear of a vehicle with departPos="base"
_DESIRED_SPEED_MPS = 1000.0  # a departure speed that the desired speed always limits
_RANDOM_POSITIONS = ("random", "random_free", "free", "random_location")
_ANY_LANE = ("random", "free")
_SPEED_RULES = {"desired": SpeedRule.EXACT, "speedLimit": SpeedRule.EXACT}
_SPEED_RULES |= {"avg": SpeedRule.LANE_MEAN, "last": SpeedRule.LANE_MEAN}
_PEDESTRIAN = VehicleType(
    vehicle_class="pedestrian",
    length_m=0.2,
    min_gap_m=0.0,
    acceleration_mps2=50.0,  # pedestrians start and stop within one step
    deceleration_mps2=50.0,
    imperfection=0.0,
    headway_s=1.0,
    max_speed_mps=2 * WALKING_SPEED_MPS,
    desired_speed_mps=WALKING_SPEED_MPS,
    speed_factor=1.0,
    speed_deviation=0.1,
)


class _Trip(NamedTuple):
    """A row of `TripArrays`."""

    origin_index: int
    departure_s: float
    probability: float
    copy_index: int
    type_index: int
    first_path: int
    path_count: int = 1
    depart_position_m: float = 0.0
    depart_speed_mps: float = _DESIRED_SPEED_MPS
    speed_rule: int = SpeedRule.AT_MOST


def build_type_arrays(vehicle_types: Sequence[VehicleType]) -> TypeArrays:
    """Returns the arrays of `vehicle_types`, followed by the type of all pedestrians."""
    parameters = np.array([row[1:] for row in (*vehicle_types, _PEDESTRIAN)], float)
    return TypeArrays._make((*parameters.T, np.arange(len(parameters)) == len(vehicle_types)))


def build_trip_arrays(
    description: ScenarioDescription,
    graph: PathGraph,
    begin_s: float,
    decision_s: float,
    max_demand_scale: float,
) -> tuple[TripArrays, OriginArrays]:
    """Returns the trips and their queues, and adds their routes to `graph`.

    Each trip has as many copies as `max_demand_scale` can need.
    """
    origin_indices: dict[str, int] = {"": 0}
    rates_per_s = {0: MAX_ORIGIN_RATE_PER_S}
    trips = [_Trip(0, 0.0, 0.0, 0, 0, 0)]  # never takes place; no array is empty
    lanes_by_origin: dict[int, set[int]] = {}
    for vehicle in description.vehicles:
        origin_index = origin_indices.setdefault(vehicle.edges[0], len(origin_indices))
        trip = _build_vehicle_trip(description, graph, vehicle, origin_index)
        paths = graph.paths[trip.first_path : trip.first_path + trip.path_count]
        lanes_by_origin.setdefault(origin_index, set()).update(path.lane for path in paths)
        trips.append(trip)
    for origin_index, lanes in lanes_by_origin.items():
        rates_per_s[origin_index] = min(len(lanes) * _MAX_LANE_RATE_PER_S, MAX_ORIGIN_RATE_PER_S)
    for departure_s, legs, probability in description.pedestrians:
        origin_index = origin_indices.setdefault(
            legs[0].crossing if legs else "", len(origin_indices)
        )
        rates_per_s[origin_index] = MAX_ORIGIN_RATE_PER_S
        departure_s += legs[0].sidewalk_s if legs else 0.0
        type_index, path = len(description.vehicle_types), graph.add_walk(legs)
        trips.append(_Trip(origin_index, departure_s, probability, 0, type_index, path))

    copies = sorted(
        trip._replace(departure_s=trip.departure_s - begin_s, copy_index=copy_index)
        for trip in trips
        for copy_index in range(max(math.ceil(trip.probability * max_demand_scale), 1))
    )
    arrays = TripArrays(*map(np.array, zip(*copies, strict=True)))
    boundaries = arrays.origin_index.searchsorted(np.arange(len(origin_indices) + 1))
    max_counts = [count_max_insertions(rates_per_s[i], decision_s) for i in range(len(rates_per_s))]
    return arrays, OriginArrays(boundaries[:-1], boundaries[1:], np.array(max_counts))


def count_max_insertions(rate_per_s: float, decision_s: float) -> int:
    """Returns how many vehicles of a queue must have a slot at the start of a decision interval."""
    return math.ceil(rate_per_s * decision_s) + 1


def _build_vehicle_trip(
    description: ScenarioDescription, graph: PathGraph, vehicle: VehicleTrip, origin_index: int
) -> _Trip:
    group = graph.add_route(vehicle)
    paths = list(group.values())
    if vehicle.depart_lane == "first":
        paths = paths[:1]
    elif vehicle.depart_lane.isdigit():
        paths = [group.get(f"{vehicle.edges[0]}_{vehicle.depart_lane}", paths[0])]
    elif vehicle.depart_lane not in _ANY_LANE:
        paths = [path for path in paths if not graph.paths[path].best_offset]

    lane_length_m = graph.paths[paths[0]].length_m
    vehicle_length_m = description.vehicle_types[vehicle.type_index].length_m
    base_m = min(vehicle_length_m + _BASE_MARGIN_M, lane_length_m)
    position_m = parse_position_m(vehicle.depart_position, lane_length_m, default_m=base_m)
    if vehicle.depart_position == "stop" and vehicle.stops and not vehicle.stops[0].route_index:
        position_m = vehicle.stops[0].position_m
    try:
        speed_mps, speed_rule = float(vehicle.depart_speed), SpeedRule.EXACT
    except ValueError:
        speed_mps = _DESIRED_SPEED_MPS
        speed_rule = _SPEED_RULES.get(vehicle.depart_speed, SpeedRule.AT_MOST)
    return _Trip(
        origin_index=origin_index,
        departure_s=vehicle.departure_s,
        probability=vehicle.probability,
        copy_index=0,
        type_index=vehicle.type_index,
        first_path=paths[0],
        path_count=paths[-1] - paths[0] + 1,
        depart_position_m=-1.0 if vehicle.depart_position in _RANDOM_POSITIONS else position_m,
        depart_speed_mps=speed_mps,
        speed_rule=speed_rule,
    )
