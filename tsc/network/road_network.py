"""The controlled part of a road network: lanes, signals and detection zones.

The field names are a stored format. In them, an `approach` is one incoming lane or crossing.
"""

from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from tsc.errors import InputError
from tsc.network.programs import Program, extract_phases, get_priorities, select_maximal_states

_QUEUE_HEAD_RANGE_M = 15.0  # the maximum distance from the stop line to a queue's first vehicle
_TURN_WEIGHTS = {"s": 1.0, "t": 0.02, "T": 0.02}
_LEFT_OR_RIGHT_WEIGHT = 0.25


@dataclass(frozen=True)
class Link:
    """A connection through a junction, between two indices into `Network.lanes`."""

    index: int  # of its character in a state; several connections can have one index
    from_lane: int
    to_lane: int  # equals `from_lane` for a pedestrian crossing
    turn: str = "s"  # SUMO's direction: s straight, l or L left, r or R right, t U-turn
    walk_m: float = 0.0  # the length of a crossing

    @property
    def is_crossing(self) -> bool:
        """Whether this is a pedestrian crossing."""
        return self.from_lane == self.to_lane


@dataclass(frozen=True)
class Signal:
    """A signalized intersection, or several joined ones, with the scenario's program."""

    program: Program
    links: tuple[Link, ...]

    @property
    def name(self) -> str:
        """SUMO's traffic light id."""
        return self.program.signal

    @property
    def link_count(self) -> int:
        """The length of a state string."""
        return len(self.program.stages[0].state)

    @cached_property
    def program_phases(self) -> tuple[str, ...]:
        """The states of the program's phases, in program order."""
        return extract_phases(self.program, sorted({link.index for link in self.links}))

    @cached_property
    def crossing_link_indices(self) -> frozenset[int]:
        """The link indices that control only crossings."""
        vehicle_indices = {link.index for link in self.links if not link.is_crossing}
        return frozenset(link.index for link in self.links) - vehicle_indices

    @cached_property
    def phases(self) -> tuple[str, ...]:
        """The action space: `program_phases`, followed by their variants with crossings red.

        A variant avoids the pedestrian clearance when no pedestrian is waiting.
        """
        crossing_indices = self.crossing_link_indices
        vehicle_indices = sorted({link.index for link in self.links} - crossing_indices)
        variants = (
            "".join("r" if i in crossing_indices else color for i, color in enumerate(state))
            for state in self.program_phases
        )
        states = self.program_phases + select_maximal_states(variants, vehicle_indices)
        return tuple(dict.fromkeys(states))

    @cached_property
    def phase_by_interval(self) -> tuple[int, ...]:
        """The index of the phase that each interval of the program shows, or leads to."""
        states, phases = [interval.state for interval in self.program.stages], self.program_phases
        return tuple(
            next((phases.index(state) for state in states[i:] + states[:i] if state in phases), 0)
            for i in range(len(states))
        )

    def is_pedestrian_clearance(self, state: str) -> bool:
        """Returns whether `state` is not a phase, but equals one on every vehicle link."""
        vehicle_indices = [link.index for link in self.links if not link.is_crossing]
        priorities = get_priorities(state, vehicle_indices)
        return state not in self.program_phases and any(
            priorities == get_priorities(phase, vehicle_indices) for phase in self.program_phases
        )


@dataclass(frozen=True)
class Lane:
    """A lane that enters or leaves a signal, with its SUMO id and its speed limit."""

    name: str
    length_m: float
    limit_mps: float

    @property
    def edge_id(self) -> str:
        """SUMO's id of the lane's edge."""
        return get_edge_id(self.name)


@dataclass(frozen=True)
class ZoneSegment:
    """A SUMO lane that is part of an incoming lane's detection zone."""

    approach: int  # an index into `Network.approaches`
    lane: str
    start_m: float  # from the lane's start to the stop line; not positive downstream of it
    share: float  # the fraction of its traffic attributed to the zone, estimated from geometry
    length_m: float = 0.0


class InternalLane(NamedTuple):
    """A lane inside a junction, on the path from a stop line to the junction's exit."""

    name: str
    approach: int  # an index into `Network.approaches`
    link: int  # the link index that admits its traffic
    limit_mps: float
    to_exit_m: float  # from the lane's start


class SignalConnection(NamedTuple):
    """Two signals such that the shortest route from the first to the second passes no other."""

    upstream: int  # an index into `Network.signals`
    downstream: int
    distance_m: float  # from the upstream junction's exit to the downstream stop line


@dataclass(frozen=True)
class Network:
    """The controllable signals, the lanes that enter or leave them, and their detection zones."""

    lanes: tuple[Lane, ...]
    signals: tuple[Signal, ...]
    zones: tuple[ZoneSegment, ...] = ()
    entrances: tuple[int, ...] = ()  # the incoming lanes that have no upstream lane
    inner_lanes: tuple[tuple[InternalLane, ...], ...] = ()  # by signal
    connections: tuple[SignalConnection, ...] | None = None  # None if stored by release 0.1

    def get_connections(self) -> tuple[SignalConnection, ...]:
        """Returns `connections`, or raises `InputError` if the network was stored without them."""
        if self.connections is None:
            raise InputError(
                "this network was stored without the connections between its signals; "
                "collect the dataset or save the network again"
            )
        return self.connections

    @cached_property
    def neighbors(self) -> tuple[tuple[int, ...], ...]:
        """For each signal, the indices of those directly upstream or downstream, nearest first."""
        neighbors: list[dict[int, None]] = [{} for _ in self.signals]
        for upstream, downstream, _ in sorted(self.get_connections(), key=itemgetter(2)):
            neighbors[upstream][downstream] = neighbors[downstream][upstream] = None
        return tuple(map(tuple, neighbors))

    @cached_property
    def phase_counts(self) -> Int[np.ndarray, " signals"]:
        """The number of phases of each signal."""
        return np.array([len(signal.phases) for signal in self.signals])

    @cached_property
    def phase_mask(self) -> Bool[np.ndarray, "signals phases"]:
        """False for the padding phases of a signal with fewer than the maximum count."""
        return np.arange(self.phase_counts.max()) < self.phase_counts[:, None]

    @cached_property
    def incoming_lane_links(self) -> tuple[tuple[int, tuple[Link, ...]], ...]:
        """The signal index and links of each incoming lane or crossing, sorted by signal."""
        links_by_lane: dict[tuple[int, int], list[Link]] = {}
        for i, signal in enumerate(self.signals):
            for link in signal.links:
                links_by_lane.setdefault((i, link.from_lane), []).append(link)
        return tuple((i, tuple(links)) for (i, _), links in sorted(links_by_lane.items()))

    @cached_property
    def approaches(self) -> Int[np.ndarray, "2 incoming_lanes"]:
        """The signal index (row 0) and lane index (row 1) of each incoming lane or crossing."""
        return np.array([(i, links[0].from_lane) for i, links in self.incoming_lane_links]).T

    @cached_property
    def service(self) -> Float[np.ndarray, "incoming_lanes phases 4"]:
        """The fractions of a lane's traffic that get G, g and s; then 1 if no link is red."""
        service = np.zeros((len(self.incoming_lane_links), self.phase_mask.shape[1], 4), np.float32)
        for incoming_lane, (i, links) in enumerate(self.incoming_lane_links):
            fractions = estimate_turn_fractions([link.turn for link in links])
            for phase, state in enumerate(self.signals[i].phases):
                colors = [state[link.index] for link in links]
                pairs = list(zip(colors, fractions, strict=True))
                totals = (sum(f for color, f in pairs if color == target) for target in "Ggs")
                service[incoming_lane, phase] = *totals, "r" not in colors
        return service

    @cached_property
    def call_detector_lanes(self) -> list[tuple[int, str]]:
        """(incoming lane index, lane id) for each lane on which a halted vehicle calls for green.

        The incoming lanes come first, followed by the upstream lanes of very short ones.
        """
        upstream_lanes = (
            (segment.approach, segment.lane)
            for segment in self.zones
            if segment.start_m > 0
            and 0.01 < segment.start_m - segment.length_m < _QUEUE_HEAD_RANGE_M
        )
        return [*enumerate(self.lanes[i].name for i in self.approaches[1]), *upstream_lanes]

    def has_same_layout(self, other: Network) -> bool:
        """Returns whether lanes, links and phases are equal, as the paper's Q-network requires."""
        return self._get_layout() == other._get_layout()

    def _get_layout(self) -> tuple:
        return (
            [lane.name for lane in self.lanes],
            [(signal.name, signal.links, signal.phases) for signal in self.signals],
        )


def get_edge_id(lane_id: str) -> str:
    """Returns a SUMO lane id without its `_INDEX` suffix."""
    return lane_id.rpartition("_")[0] or lane_id


def estimate_turn_fractions(turns: list[str]) -> list[float]:
    """Returns each turn's prior fraction of a lane's traffic, since routes are not observed."""
    weights = [_TURN_WEIGHTS.get(turn, _LEFT_OR_RIGHT_WEIGHT) for turn in turns]
    return [weight / sum(weights) for weight in weights]
