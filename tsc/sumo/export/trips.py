"""Records the vehicles and pedestrians that SUMO generates from a scenario's demand."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tsc.network.description import PedestrianTrip, Stop, VehicleTrip, VehicleType, WalkLeg
from tsc.network.road_network import get_edge_id
from tsc.sumo.runtime.session import Sumo

Definitions = Mapping[tuple[str, str], Mapping[str, str]]  # XML attributes by (tag, id)

_RANDOM_FLOW_SAMPLE_COUNT = 8  # simulations, from whose union an episode samples its trips
_DRAIN_TIMEOUT_S = 7200.0  # after the end time, for the vehicles that wait for insertion
_WALK_TIMEOUT_S = 600.0  # after the end time, for the pedestrians that are still walking
_DESIRED_SPEEDS_MPS = {"bicycle": 20 / 3.6, "scooter": 20 / 3.6}  # SUMO's defaults, by class
_PARKING_FLAG = 1  # of a stop


@dataclass
class _Walk:
    departure_s: float
    legs: list[WalkLeg] = field(default_factory=list)
    sidewalk_s: float = 0.0  # since the previous crossing, without waiting
    edge: str = ""


@dataclass
class TripRecorder:
    """Accumulates the trips of one or more simulations of a scenario.

    Vehicles are removed when they depart. That is fast, and routes each trip through an empty
    network rather than around the congestion of one particular controller.

    Attributes:
        definitions: The vehicles, trips, flows and vehicle types of the input files.
        crossings: The lane of each crossing, by its edge.
        end_s: Later departures are omitted.
    """

    definitions: Definitions
    crossings: Mapping[str, str]
    end_s: float
    type_indices: dict[VehicleType, int] = field(default_factory=dict)
    vehicles: list[VehicleTrip] = field(default_factory=list)
    pedestrians: list[PedestrianTrip] = field(default_factory=list)

    @property
    def sample_count(self) -> int:
        """The number of simulations to record, each with another seed."""
        flows = (attributes for (tag, _), attributes in self.definitions.items() if tag != "vType")
        return _RANDOM_FLOW_SAMPLE_COUNT if any(map(_is_random, flows)) else 1

    def record_simulation(self, sumo: Sumo, is_repetition: bool) -> None:
        """Runs `sumo` until every trip that is due before `end_s` has departed.

        If `is_repetition` is true, only the trips of random flows are added.
        """
        simulation, vehicle = sumo.simulation, sumo.vehicle
        walks: dict[str, _Walk] = {}
        while (time_s := simulation.getTime()) < self.end_s or self._has_trips_left(sumo, walks):
            sumo.simulationStep()
            for name in simulation.getDepartedIDList():
                trip = self._read_trip(sumo, name)
                if trip.departure_s < self.end_s and (trip.probability < 1 or not is_repetition):
                    self.vehicles.append(trip)
            for name in vehicle.getIDList():
                vehicle.remove(name)
            for name in sumo.person.getIDList():
                if name in walks or time_s < self.end_s:
                    self._update_walk(sumo, name, walks.setdefault(name, _Walk(time_s)))
        for name, walk in walks.items():
            flow = self.definitions.get(("personFlow", name.rpartition(".")[0]), {})
            if (probability := _get_probability(flow)) < 1 or not is_repetition:
                self.pedestrians.append(
                    PedestrianTrip(walk.departure_s, (*walk.legs,), probability)
                )

    def _has_trips_left(self, sumo: Sumo, walks: Mapping[str, _Walk]) -> bool:
        overtime_s = sumo.simulation.getTime() - self.end_s
        if overtime_s < _WALK_TIMEOUT_S and any(name in walks for name in sumo.person.getIDList()):
            return True
        delays_s = map(sumo.vehicle.getDepartDelay, sumo.simulation.getPendingVehicles())
        return overtime_s < _DRAIN_TIMEOUT_S and any(delay_s > overtime_s for delay_s in delays_s)

    def _read_trip(self, sumo: Sumo, name: str) -> VehicleTrip:
        vehicle, get_option = sumo.vehicle, sumo.simulation.getOption
        keys = ("vehicle", name), ("trip", name), ("flow", name.rpartition(".")[0])
        attributes: Mapping[str, str] = next(
            (self.definitions[key] for key in keys if key in self.definitions), {}
        )
        vehicle_type = self._read_type(sumo, vehicle.getTypeID(name))
        edges = tuple(vehicle.getRoute(name)[vehicle.getRouteIndex(name) :])
        return VehicleTrip(
            departure_s=round(vehicle.getDeparture(name) - vehicle.getDepartDelay(name), 3),
            type_index=self.type_indices.setdefault(vehicle_type, len(self.type_indices)),
            edges=edges,
            depart_lane=attributes.get("departLane", get_option("default.departlane")),
            depart_position=attributes.get("departPos", "base"),
            depart_speed=attributes.get("departSpeed", get_option("default.departspeed")),
            arrival_position=attributes.get("arrivalPos", "max"),
            stops=tuple(_read_stops(sumo, name, edges)),
            probability=_get_probability(attributes),
        )

    def _read_type(self, sumo: Sumo, name: str) -> VehicleType:
        types, attributes = sumo.vehicletype, self.definitions.get(("vType", name), {})
        vehicle_class, max_speed_mps = types.getVehicleClass(name), types.getMaxSpeed(name)
        desired_speed_mps = _DESIRED_SPEEDS_MPS.get(vehicle_class, 2 * max_speed_mps)
        if vehicle_class in _DESIRED_SPEEDS_MPS and "maxSpeed" in attributes:
            desired_speed_mps = float(attributes["maxSpeed"])
        return VehicleType(
            vehicle_class=vehicle_class,
            length_m=types.getLength(name),
            min_gap_m=types.getMinGap(name),
            acceleration_mps2=types.getAccel(name),
            deceleration_mps2=types.getDecel(name),
            imperfection=max(types.getImperfection(name), 0.0),  # negative in other models
            headway_s=types.getTau(name),
            max_speed_mps=max_speed_mps,
            desired_speed_mps=float(attributes.get("desiredMaxSpeed", desired_speed_mps)),
            speed_factor=types.getSpeedFactor(name),
            speed_deviation=max(types.getSpeedDeviation(name), 0.0),
        )

    def _update_walk(self, sumo: Sumo, name: str, walk: _Walk) -> None:
        edge = sumo.person.getRoadID(name)
        if (crossing := self.crossings.get(edge)) is None:
            walk.sidewalk_s += sumo.simulation.getDeltaT() * (not sumo.person.getWaitingTime(name))
        elif edge != walk.edge:
            is_reversed = sumo.person.getLanePosition(name) > sumo.lane.getLength(crossing) / 2
            walk.legs.append(WalkLeg(walk.sidewalk_s, crossing, is_reversed))
            walk.sidewalk_s = 0.0
        walk.edge = edge


def _is_random(attributes: Mapping[str, str]) -> bool:
    """Returns whether `attributes` define a Poisson or a binomial flow."""
    return "probability" in attributes or attributes.get("period", "").startswith("exp(")


def _get_probability(attributes: Mapping[str, str]) -> float:
    return 1 / _RANDOM_FLOW_SAMPLE_COUNT if _is_random(attributes) else 1.0


def _read_stops(sumo: Sumo, name: str, edges: tuple[str, ...]) -> Iterator[Stop]:
    route_index, position_m = 0, 0.0
    for stop in sumo.vehicle.getStops(name):
        edge = get_edge_id(stop.lane)
        first_index = route_index + (edge == edges[route_index] and stop.endPos < position_m)
        if edge in edges[first_index:]:  # a stop inside a junction is omitted
            route_index, position_m = edges.index(edge, first_index), stop.endPos
            is_parking = bool(stop.stopFlags & _PARKING_FLAG)
            duration_s, until_s = max(stop.duration, 0.0), max(stop.until, -1.0)
            yield Stop(route_index, stop.lane, position_m, duration_s, until_s, is_parking)
