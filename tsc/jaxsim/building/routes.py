"""Expands routes into paths, which say for each lane how the route continues from it.

Routes that end alike share their paths, so the count grows more slowly than the demand.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tsc.jaxsim.records import FAR_M
from tsc.network.description import Passage, ScenarioDescription, Stop, VehicleTrip, WalkLeg

WALKING_SPEED_MPS = 1.25  # SUMO's 1.39 m/s, less its pedestrians' mean random slowdown
CURB_DISTANCE_M = 1.0  # from where a pedestrian appears to its first crossing
_MAX_REACH_M = 3000.0  # lanes that continue at least this far are equally good
_REACH_TOLERANCE_M = 0.5
_JUNCTION_REACH_M = 2.0  # so that a lane that continues is better, however short the next one is


class LaneKey(NamedTuple):
    """A lane of the simulator. A crossing is one lane for each direction."""

    name: str
    is_reversed: bool = False


class Path(NamedTuple):
    """The fields of `PathArrays` that do not depend on the paths ahead."""

    lane: int
    length_m: float
    successor: int = 0
    end_m: float = FAR_M
    arrival_m: float = FAR_M
    left_path: int = 0
    right_path: int = 0
    best_offset: int = 0
    reach_m: float = FAR_M
    teleport_path: int = 0
    stop_index: int = 0


class PathGraph:
    """Accumulates the paths of routes, and the lanes that they use.

    Attributes:
        paths: Index 0 is a placeholder, as in `PathArrays`.
        stops: The rows of `StopArrays`.
        lane_indices: The index of each lane, starting at 1.
    """

    def __init__(self, description: ScenarioDescription, begin_s: float) -> None:
        self.paths = [Path(0, FAR_M)]
        self.stops = [(0, 0.0, 0.0, False)]
        self.lane_indices: dict[LaneKey, int] = {}
        self._description, self._begin_s = description, begin_s
        self._lanes = {lane.name: lane for lane in description.lanes}
        self._passages: dict[str, list[Passage]] = defaultdict(list)
        for passage in description.passages:
            self._passages[passage.from_lane].append(passage)
        self._internal_lanes: set[int] = set()
        self._groups: dict[tuple, dict[str, int]] = {}
        self._walks: dict[tuple[WalkLeg, ...], int] = {}
        # Vehicle classes that may use the same lanes share their paths.
        self._allowed_lanes = {
            vehicle_class: frozenset(
                lane.name
                for lane in description.lanes
                if vehicle_class in lane.vehicle_classes or vehicle_class == "ignoring"
            )
            for vehicle_class in {item.vehicle_class for item in description.vehicle_types}
        }

    def add_route(self, trip: VehicleTrip) -> dict[str, int]:
        """Returns the path of each lane of the first edge, by lane name and from right to left."""
        vehicle_class = self._description.vehicle_types[trip.type_index].vehicle_class
        group: dict[str, int] = {}
        for route_index, edge in reversed(list(enumerate(trip.edges))):
            all_lanes = self._description.edges[edge]
            lanes = tuple(filter(self._allowed_lanes[vehicle_class].__contains__, all_lanes))
            lanes = lanes or all_lanes
            key = lanes, next(iter(group.values()), trip.arrival_position)
            if key not in self._groups:
                paths = self._connect_lanes(lanes, group, trip.arrival_position)
                self._groups[key] = self._add_group(all_lanes, paths, group)
            group = self._groups[key]
            for stop in reversed(trip.stops):
                if stop.route_index == route_index and stop.lane in group:
                    group = self._add_group(all_lanes, self._lead_to_stop(stop, group), group)
        return group

    def add_walk(self, legs: tuple[WalkLeg, ...]) -> int:
        """Returns the path of a pedestrian who is `CURB_DISTANCE_M` from the first crossing."""
        if legs not in self._walks:
            path = self._add_path(Path(0, FAR_M, arrival_m=CURB_DISTANCE_M))
            for index, leg in reversed(list(enumerate(legs))):
                path = self._add_lane_path(LaneKey(leg.crossing, leg.is_reversed), path)
                length_m = CURB_DISTANCE_M + bool(index) * leg.sidewalk_s * WALKING_SPEED_MPS
                path = self._add_path(Path(0, length_m, path))
            self._walks[legs] = path
        return self._walks[legs]

    def _connect_lanes(
        self, lanes: Sequence[str], next_group: dict[str, int], arrival_position: str
    ) -> dict[str, Path]:
        """Connects each lane to the lane of `next_group` from which the route goes farthest."""

        def rank_passage(passage: Passage) -> tuple[float, int]:
            path = self.paths[next_group[passage.to_lane]]
            return round(path.reach_m), -abs(path.best_offset)

        paths = {}
        for name in lanes:
            lane, length_m = self._index_lane(LaneKey(name)), self._lanes[name].length_m
            passages = [item for item in self._passages[name] if item.to_lane in next_group]
            if not next_group:
                arrival_m = parse_position_m(arrival_position, length_m, default_m=length_m)
                paths[name] = Path(lane, length_m, arrival_m=arrival_m, reach_m=arrival_m)
            elif not passages:
                paths[name] = Path(lane, length_m, end_m=length_m, reach_m=length_m)
            else:
                passage = max(passages, key=rank_passage)
                successor = next_group[passage.to_lane]
                reach_m = (
                    length_m + _JUNCTION_REACH_M + min(self.paths[successor].reach_m, _MAX_REACH_M)
                )
                for internal_lane in reversed(passage.internal_lanes):
                    successor = self._add_lane_path(LaneKey(internal_lane), successor)
                paths[name] = Path(lane, length_m, successor, reach_m=reach_m)
        return paths

    def _lead_to_stop(self, stop: Stop, after_stop: dict[str, int]) -> dict[str, Path]:
        """Returns paths that end at `stop`. Only the one on the stop's lane continues from it."""
        paths = {
            name: Path(*self.paths[index][:2], end_m=stop.position_m, reach_m=stop.position_m)
            for name, index in after_stop.items()
        }
        paths[stop.lane] = paths[stop.lane]._replace(
            reach_m=stop.position_m + _MAX_REACH_M,
            stop_index=len(self.stops),
        )
        until_s = stop.until_s - self._begin_s
        self.stops.append((after_stop[stop.lane], stop.duration_s, until_s, stop.is_parking))
        return paths

    def _add_group(
        self, all_lanes: Sequence[str], paths: dict[str, Path], next_group: dict[str, int]
    ) -> dict[str, int]:
        """Adds the `paths` of one edge with consecutive indices, and links the adjacent ones."""
        group = {name: len(self.paths) + offset for offset, name in enumerate(paths)}
        min_reach_m = max(path.reach_m for path in paths.values()) - _REACH_TOLERANCE_M
        best_indices = [all_lanes.index(n) for n in paths if paths[n].reach_m >= min_reach_m]
        padded_lanes = ("", *all_lanes, "")
        teleport_path = min(
            next_group.values(), key=lambda path: abs(self.paths[path].best_offset), default=0
        )
        for name, path in paths.items():
            index = all_lanes.index(name)
            self._add_path(
                path._replace(
                    right_path=group.get(padded_lanes[index], 0),
                    left_path=group.get(padded_lanes[index + 2], 0),
                    best_offset=min((best - index for best in best_indices), key=abs),
                    teleport_path=teleport_path,
                )
            )
        return group

    def _add_lane_path(self, key: LaneKey, successor: int) -> int:
        length_m = self._lanes[key.name].length_m
        is_internal = self.paths[successor].lane in self._internal_lanes
        teleport_path = self.paths[successor].teleport_path if is_internal else successor
        self._internal_lanes.add(lane := self._index_lane(key))
        return self._add_path(Path(lane, length_m, successor, teleport_path=teleport_path))

    def _add_path(self, path: Path) -> int:
        self.paths.append(path)
        return len(self.paths) - 1

    def _index_lane(self, key: LaneKey) -> int:
        return self.lane_indices.setdefault(key, len(self.lane_indices) + 1)


def parse_position_m(text: str, length_m: float, default_m: float) -> float:
    """Returns SUMO's `departPos` or `arrivalPos` on a lane, or `default_m` for a keyword."""
    try:
        position_m = float(text)
    except ValueError:
        return default_m
    return min(max(position_m + length_m * (position_m < 0), 0.0), length_m)
