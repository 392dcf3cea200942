"""Maps each incoming lane's detection zone, and each path through a junction, to SUMO's lanes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from tsc.network.connections import find_signal_connections
from tsc.network.road_network import (
    InternalLane,
    Network,
    ZoneSegment,
    estimate_turn_fractions,
    get_edge_id,
)
from tsc.sumo.runtime.session import LINK_DIRECTION, LINK_TO_LANE, LINK_VIA_LANE, Sumo
from tsc.zones import DETECTION_RANGE_M, DOWNSTREAM_RANGE_M

_MIN_TRAFFIC_FRACTION = 0.03  # a lane with less of a zone's traffic is not part of the zone

_Segment = tuple[str, float, float]  # the `lane`, `start_m` and `share` of a ZoneSegment


def add_detection_zones(sumo: Sumo, network: Network) -> Network:
    """Returns `network` with its `zones`, `entrances`, `inner_lanes` and `connections`."""
    connectivity = _LaneConnectivity(sumo)
    segments: list[ZoneSegment] = []
    entrances, incoming_indices = [], {}
    for incoming_index, (signal_index, links) in enumerate(network.incoming_lane_links):
        lane_id = network.lanes[links[0].from_lane].name
        incoming_indices[signal_index, lane_id] = incoming_index
        if not connectivity.has_predecessor(lane_id):
            entrances.append(incoming_index)
        if not links[0].is_crossing:
            segments += (
                ZoneSegment(incoming_index, *segment, sumo.lane.getLength(segment[0]))
                for segment in chain(
                    connectivity.trace_upstream(lane_id), connectivity.trace_downstream(lane_id)
                )
            )
    internal_lanes = tuple(
        _read_internal_lanes(sumo, signal.name, signal_index, incoming_indices)
        for signal_index, signal in enumerate(network.signals)
    )
    return replace(
        network,
        zones=tuple(segments),
        entrances=tuple(entrances),
        inner_lanes=internal_lanes,
        connections=find_signal_connections(network, *connectivity.build_edge_graph()),
    )


class _LaneConnectivity:
    """The directed graph of vehicle lanes, including internal lanes, weighted by turn fraction.

    Positions are distances before the stop line, and are negative downstream of it.
    """

    def __init__(self, sumo: Sumo) -> None:
        self._get_length_m = sumo.lane.getLength
        self._signalized_connections = {
            (from_lane_id, via_lane_id or to_lane_id)
            for signal_id in sumo.trafficlight.getIDList()
            for connections in sumo.trafficlight.getControlledLinks(signal_id)
            for from_lane_id, to_lane_id, via_lane_id in connections
        }
        self._successors: dict[str, list[tuple[str, float]]] = defaultdict(list)
        self._predecessors: dict[str, list[tuple[str, float]]] = defaultdict(list)
        for lane_id in sumo.lane.getIDList():
            if sumo.lane.getAllowed(lane_id) == ("pedestrian",):
                continue
            links = sumo.lane.getLinks(lane_id)
            turn_fractions = estimate_turn_fractions([link[LINK_DIRECTION] for link in links])
            for link, turn_fraction in zip(links, turn_fractions, strict=True):
                successor_id = link[LINK_VIA_LANE] or link[LINK_TO_LANE]
                self._successors[lane_id].append((successor_id, turn_fraction))
                if link[LINK_DIRECTION] not in "tT":  # at a dead end, few vehicles make a U-turn
                    self._predecessors[successor_id].append((lane_id, turn_fraction))

    def has_predecessor(self, lane_id: str) -> bool:
        return bool(self._predecessors.get(lane_id))

    def build_edge_graph(self) -> tuple[dict[str, set[str]], dict[str, float]]:
        """Returns each edge's successors, without U-turns, and each edge's length in meters."""
        successors, lengths_m = defaultdict(set), {}
        for lane_id, predecessors in self._predecessors.items():
            lengths_m[get_edge_id(lane_id)] = self._get_length_m(lane_id)
            for predecessor_id, _ in predecessors:
                successors[get_edge_id(predecessor_id)].add(get_edge_id(lane_id))
        return successors, lengths_m

    def trace_upstream(
        self, lane_id: str, end_m: float = 0.0, fraction: float = 1.0
    ) -> Iterator[_Segment]:
        """Yields a lane and its predecessors, up to DETECTION_RANGE_M or the upstream signal."""
        start_m = end_m + self._get_length_m(lane_id)
        yield lane_id, start_m, fraction
        if start_m >= DETECTION_RANGE_M:
            return
        for predecessor_id, turn_fraction in self._predecessors.get(lane_id, ()):
            is_signalized = (predecessor_id, lane_id) in self._signalized_connections
            if not is_signalized and fraction * turn_fraction >= _MIN_TRAFFIC_FRACTION:
                yield from self.trace_upstream(predecessor_id, start_m, fraction * turn_fraction)

    def trace_downstream(
        self, lane_id: str, end_m: float = 0.0, fraction: float = 1.0
    ) -> Iterator[_Segment]:
        """Yields a lane's successors, up to DOWNSTREAM_RANGE_M or the downstream signal."""
        if end_m <= -DOWNSTREAM_RANGE_M:
            return
        for successor_id, turn_fraction in self._successors.get(lane_id, ()):
            is_next_signal = end_m < 0 and (lane_id, successor_id) in self._signalized_connections
            successor_fraction = fraction * turn_fraction
            if not is_next_signal and successor_fraction >= _MIN_TRAFFIC_FRACTION:
                # An internal lane has one predecessor, so all of its traffic is in this zone.
                is_exclusive = fraction == 1 and successor_id.startswith(":")
                yield successor_id, end_m, 1.0 if is_exclusive else successor_fraction
                successor_end_m = end_m - self._get_length_m(successor_id)
                yield from self.trace_downstream(successor_id, successor_end_m, successor_fraction)


def _read_internal_lanes(
    sumo: Sumo, signal_id: str, signal_index: int, incoming_indices: dict[tuple[int, str], int]
) -> tuple[InternalLane, ...]:
    """`incoming_indices` maps (signal index, lane ID) to an index into `Network.approaches`."""
    links = sumo.trafficlight.getControlledLinks(signal_id)
    stop_line_lane_ids = {lane_id for connections in links for lane_id, _, _ in connections}

    def trace_link(from_lane_id: str, lane_id: str, link_index: int) -> list[InternalLane]:
        if not lane_id or lane_id in stop_line_lane_ids:  # a two-stage turn has a second stop line
            return []
        successor_id = sumo.lane.getLinks(lane_id)[0][LINK_VIA_LANE]
        successors = trace_link(from_lane_id, successor_id, link_index)
        to_exit_m = sumo.lane.getLength(lane_id) + (successors[0].to_exit_m if successors else 0.0)
        incoming_index = incoming_indices[signal_index, from_lane_id]
        speed_limit_mps = sumo.lane.getMaxSpeed(lane_id)
        lane = InternalLane(lane_id, incoming_index, link_index, speed_limit_mps, to_exit_m)
        return [lane, *successors]

    return tuple(
        lane
        for link_index, connections in enumerate(links)
        for from_lane_id, _, via_lane_id in connections
        for lane in trace_link(from_lane_id, via_lane_id, link_index)
    )
