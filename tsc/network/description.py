"""A whole scenario as plain data, from which a simulator other than SUMO is built.

Unlike `Network`, it has every lane, the right of way at every junction, and the demand.
"""

from typing import NamedTuple

from tsc.network.programs import Program


class RoadLane(NamedTuple):
    """A lane of an edge, a lane inside a junction, or a pedestrian crossing."""

    name: str
    length_m: float
    speed_limit_mps: float
    vehicle_classes: frozenset[str] = frozenset()  # SUMO's `vClass`; empty inside a junction
    shape_m: tuple[tuple[float, float], ...] = ()  # only inside a junction


class Passage(NamedTuple):
    """A path through a junction: SUMO's <connection> between two edges, or a crossing."""

    from_lane: str  # empty for a crossing, as is `to_lane`
    to_lane: str
    internal_lanes: tuple[str, ...]  # two if vehicles wait for a gap inside the junction
    state: str  # SUMO's link state, which applies if there is no signal
    signal: str = ""
    link_indices: tuple[int, ...] = ()  # of the signal, for the entry to each internal lane
    keeps_clear: bool = False  # whether vehicles enter only if there is room behind the junction
    visibility_m: float = 4.5  # the distance from which a yielding driver sees its foes
    foes: tuple[int, ...] = ()  # indices of the passages that it crosses or merges with
    yields_to: tuple[int, ...] = ()  # the foes that have the right of way


class VehicleType(NamedTuple):
    """The parameters of SUMO's <vType> that the Krauss model uses."""

    vehicle_class: str
    length_m: float
    min_gap_m: float
    acceleration_mps2: float
    deceleration_mps2: float
    imperfection: float  # sigma
    headway_s: float  # tau
    max_speed_mps: float
    desired_speed_mps: float  # is multiplied by the speed factor, as a speed limit is
    speed_factor: float
    speed_deviation: float


class Stop(NamedTuple):
    """A scheduled stop, such as at a bus stop."""

    route_index: int
    lane: str
    position_m: float
    duration_s: float
    until_s: float  # the earliest end; negative if there is none
    is_parking: bool = False  # whether the vehicle leaves the lane


class VehicleTrip(NamedTuple):
    """A vehicle. The `depart_` strings are the values of SUMO's attributes."""

    departure_s: float
    type_index: int
    edges: tuple[str, ...]
    depart_lane: str = "first"
    depart_position: str = "base"
    depart_speed: str = "0"
    arrival_position: str = "max"
    stops: tuple[Stop, ...] = ()
    probability: float = 1.0  # that it is part of an episode; less than 1 in random demand


class WalkLeg(NamedTuple):
    """A walk along sidewalks, followed by a crossing."""

    sidewalk_s: float
    crossing: str
    is_reversed: bool  # whether the walk starts at the end of the crossing's shape


class PedestrianTrip(NamedTuple):
    """A pedestrian, reduced to the crossings that it uses."""

    departure_s: float
    legs: tuple[WalkLeg, ...]
    probability: float = 1.0


class ScenarioDescription(NamedTuple):
    """The roads, signal programs and demand of a scenario, with all routes expanded."""

    lanes: tuple[RoadLane, ...]
    edges: dict[str, tuple[str, ...]]  # the lanes of each edge, from right to left
    passages: tuple[Passage, ...]
    programs: tuple[Program, ...]  # of all traffic lights, controllable or not
    vehicle_types: tuple[VehicleType, ...]
    vehicles: tuple[VehicleTrip, ...]
    pedestrians: tuple[PedestrianTrip, ...] = ()
    teleport_timeout_s: float = -1.0  # not positive if vehicles never teleport
    departure_offset_s: float = 0.0  # SUMO's random-depart-offset
    unmodeled_features: tuple[str, ...] = ()  # what the scenario uses and this description omits
