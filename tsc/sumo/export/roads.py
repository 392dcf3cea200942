"""Reads the lanes of a network file, and the passages through its junctions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from tsc.network.description import Passage, RoadLane
from tsc.sumo.inputs.xml_stream import read_definitions
from tsc.sumo.runtime.session import Sumo

_SUBSTITUTE_LENGTH_M = 0.1  # of the internal lane of a connection that has none
_Attributes = dict[str, str]


class Roads(NamedTuple):
    """The fields of `ScenarioDescription` with the same names."""

    lanes: tuple[RoadLane, ...]
    edges: dict[str, tuple[str, ...]]
    passages: tuple[Passage, ...]


class _Junction(NamedTuple):
    incoming_lanes: list[str]
    internal_lanes: list[str]
    requests: list[_Attributes]


def read_roads(sumo: Sumo, network_files: Iterable[Path]) -> Roads:
    """Returns the roads of `network_files`, which `sumo` has loaded."""
    lanes: dict[str, RoadLane] = {}
    edges, crossings, junctions = {}, set(), {}
    connections: dict[str, list[_Attributes]] = defaultdict(list)  # by the lane that they leave
    for element in (element for path in network_files for element in read_definitions(path)):
        if element.tag == "edge" and element.get("function") != "walkingarea":
            names = tuple(lane.attrib["id"] for lane in element.iterfind("lane"))
            is_road = element.get("function", "normal") in ("normal", "connector")
            lanes |= {name: _read_lane(sumo, name, is_road) for name in names}
            if is_road:
                edges[element.attrib["id"]] = names
            elif element.get("function") == "crossing":
                crossings.update(names)
        elif element.tag == "junction":
            junctions[element.attrib["id"]] = _Junction(
                element.get("incLanes", "").split(),
                element.get("intLanes", "").split(),
                [dict(request.attrib) for request in element.iterfind("request")],
            )
        elif element.tag == "connection":
            from_lane = f"{element.get('from')}_{element.get('fromLane')}"
            to_lane = f"{element.get('to')}_{element.get('toLane')}"
            connections[from_lane].append(dict(element.attrib) | {"target": to_lane})

    passages: list[Passage] = []
    for name, junction in junctions.items():
        local = [
            passage
            for lane in junction.incoming_lanes
            if not name.startswith(":")  # a waiting point inside another junction
            for passage in _read_passages(lane, connections, lanes, crossings)
        ]
        passages += _add_right_of_way(local, junction, junctions, first_index=len(passages))
    for passage in passages:
        if (name := passage.internal_lanes[0]) not in lanes:
            speed_limit_mps = lanes[passage.to_lane].speed_limit_mps
            lanes[name] = RoadLane(name, _SUBSTITUTE_LENGTH_M, speed_limit_mps)
    return Roads(tuple(lanes.values()), edges, tuple(passages))


def _read_lane(sumo: Sumo, name: str, is_road: bool) -> RoadLane:
    lane = RoadLane(name, sumo.lane.getLength(name), sumo.lane.getMaxSpeed(name))
    if not is_road:
        return lane._replace(shape_m=tuple(sumo.lane.getShape(name)))
    return lane._replace(vehicle_classes=frozenset(sumo.lane.getAllowed(name)))


def _read_passages(
    lane: str,
    connections: dict[str, list[_Attributes]],
    lanes: dict[str, RoadLane],
    crossings: set[str],
) -> Iterator[Passage]:
    """Yields the passages from `lane`, without their foes. Walking areas are not in `lanes`."""
    for connection in connections.get(lane, ()):
        target, stages = connection["target"], [connection]
        if target in crossings:
            passage = Passage("", "", (target,), connection["state"])
        elif lane in lanes and target in lanes:
            while (via := stages[-1].get("via")) and connections[via][0].get("via"):
                stages.append(connections[via][0])
            internal_lanes = tuple(stage.get("via", f":{lane}>{target}") for stage in stages)
            passage = Passage(lane, target, internal_lanes, connection["state"])
        else:
            continue
        default_visibility_m = Passage._field_defaults["visibility_m"]
        yield passage._replace(
            signal=connection.get("tl", ""),
            link_indices=tuple(int(stage["linkIndex"]) for stage in stages if "tl" in stage),
            keeps_clear=connection.get("keepClear", "1") in ("1", "true"),
            visibility_m=float(connection.get("visibility", default_visibility_m)),
        )


def _add_right_of_way(
    passages: list[Passage], junction: _Junction, junctions: dict[str, _Junction], first_index: int
) -> Iterator[Passage]:
    """Yields one junction's `passages` with foes, whose indices start at `first_index`."""
    request_by_lane = {lane: index for index, lane in enumerate(junction.internal_lanes)}
    request_indices = [
        request_by_lane.get(passage.internal_lanes[-1], index)
        for index, passage in enumerate(passages)
    ]

    def decode_foes(bits: str) -> list[int]:
        marked = {index for index, bit in enumerate(reversed(bits)) if bit == "1"}
        return [index for index, request in enumerate(request_indices) if request in marked]

    for passage, request_index in zip(passages, request_indices, strict=True):
        request = junction.requests[request_index] if request_index < len(junction.requests) else {}
        foes, yields_to = (decode_foes(request.get(key, "")) for key in ("foes", "response"))
        if waiting_point := junctions.get(passage.internal_lanes[-1]):
            watched_lanes = {"", *waiting_point.incoming_lanes}
            yields_to = [i for i in yields_to if passages[i].from_lane in watched_lanes]
        yield passage._replace(
            keeps_clear=passage.keeps_clear and bool(foes and passage.from_lane),
            foes=tuple(first_index + index for index in foes),
            yields_to=tuple(first_index + index for index in yields_to),
        )
