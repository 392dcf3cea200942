"""The yellow, all-red, red-amber and pedestrian clearance of each link, read from its program.

Each link has two grants of right of way: any green, and protected green. Arrays over grants hold
all links' first grants and then their second. Two grants conflict if the program never shows them
together.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from tsc.network.program_graph import ProgramGraph
from tsc.network.programs import (
    DEFAULT_YELLOW_S,
    RED_AMBER,
    RIGHT_OF_WAY,
    UNSIGNALIZED,
    WALKING_SPEED_MPS,
    YELLOW,
    SignalInterval,
    get_priorities,
)
from tsc.network.road_network import Signal
from tsc.signals.placeholders import replace_placeholders
from tsc.signals.timing import Timing

_MIN_PEDESTRIAN_CLEARANCE_S = 5.0  # from the end of a crossing's green to a conflicting green
_MIN_RED_S = 1.0  # between a link's yellow and its red-amber
_MIN_PHASE_SERVICE_S = 5.0  # a phase that lasts this long is not part of a clearance
_MIN_OTHER_SERVICE_S = 10.0  # the same, for a steady state that is not a phase


@dataclass(frozen=True)
class Clearances:
    """The intervals that a transition between phases must include."""

    yellow_s: Float[np.ndarray, " links"]
    red_s: Float[np.ndarray, "phases links"]  # from the end of a link's yellow to a phase's green
    red_amber_s: Float[np.ndarray, " links"]  # overlaps the end of the other links' `red_s`
    clears_before_yielding: Bool[np.ndarray, " links"]  # whether G needs a yellow before g
    clears_unsignalized: Bool[np.ndarray, " links"]  # whether s, o and O need a yellow before red
    min_intergreen_s: float = 0.0


def compute_clearances(signal: Signal, timing: Timing) -> Clearances:
    """Returns the clearances of `signal`: its program's, unless `timing.yellow_s` is set."""
    if not timing.yellow_s:
        return compute_program_clearances(signal, bool(timing.keeps_program_minimums))
    link_count = signal.link_count
    return Clearances(
        yellow_s=np.full(link_count, timing.yellow_s, float),
        red_s=np.zeros((len(signal.phases), link_count)),
        red_amber_s=np.zeros(link_count),
        clears_before_yielding=np.zeros(link_count, bool),
        clears_unsignalized=np.zeros(link_count, bool),
        min_intergreen_s=timing.yellow_s,
    )


def compute_program_clearances(signal: Signal, keeps_red_amber: bool) -> Clearances:
    """Returns clearances no shorter than the program's, also for transitions that it omits."""
    signal, _ = replace_placeholders(signal)
    graph = ProgramGraph(signal.program)
    # A path through an interval that serves traffic is not a clearance.
    durations_s = np.array(
        [np.inf if _serves_traffic(i, signal) else i.duration_s for i in graph.intervals], float
    )
    yellow_s = _compute_yellows_s(signal, graph, durations_s)
    red_matrix_s = _compute_red_matrix_s(signal, graph, durations_s, np.tile(yellow_s, 2))
    phase_grants = _encode_grants(signal.phases)
    grant_red_s = np.where(phase_grants[:, None], red_matrix_s, 0).max(axis=2)
    red_s = np.maximum(*np.hsplit(np.where(phase_grants, 0, grant_red_s), 2))

    red_amber_s = graph.compute_longest_runs_s(graph.find_color(RED_AMBER), durations_s)
    red_amber_s *= keeps_red_amber
    has_red_amber = np.hsplit(phase_grants, 2)[0] & (red_amber_s > 0)
    is_green, is_protected = np.hsplit(_encode_grants([i.state for i in graph.intervals]), 2)
    yields_directly = graph.find_in_predecessor(is_protected) & is_green & ~is_protected
    follows_unsignalized = graph.find_in_predecessor(graph.find_color(UNSIGNALIZED))
    return Clearances(
        yellow_s=yellow_s,
        red_s=np.maximum(red_s, has_red_amber * (red_amber_s + _MIN_RED_S)),
        red_amber_s=red_amber_s,
        clears_before_yielding=~yields_directly.any(axis=0),
        clears_unsignalized=(follows_unsignalized & graph.find_color(YELLOW)).any(axis=0),
    )


def _compute_yellows_s(
    signal: Signal, graph: ProgramGraph, durations_s: Float[np.ndarray, " intervals"]
) -> Float[np.ndarray, " links"]:
    """Returns each link's longest yellow. A vehicle link with none gets the signal's longest."""
    yellow_s = graph.compute_longest_runs_s(graph.find_color(YELLOW), durations_s)
    is_connected, is_crossing = _classify_links(signal)
    is_missing = is_connected & ~is_crossing & (yellow_s == 0)
    return np.where(is_missing, yellow_s.max() or DEFAULT_YELLOW_S, yellow_s)


def _compute_red_matrix_s(
    signal: Signal,
    graph: ProgramGraph,
    durations_s: Float[np.ndarray, " intervals"],
    yellow_s: Float[np.ndarray, " grants"],
) -> Float[np.ndarray, "grants grants"]:
    """Returns the red between the end of a grant's yellow (the row) and another grant's start."""
    grants = _encode_grants([interval.state for interval in graph.intervals])
    is_active = grants | np.tile(graph.find_color(YELLOW), 2)
    has_ended = graph.find_in_predecessor(is_active) & ~is_active

    def compute_gaps_s(durations_s: np.ndarray) -> np.ndarray:
        times_s = graph.compute_times_until_s(grants, durations_s)
        return np.where(has_ended[:, :, None], times_s[:, None], np.inf).min(axis=0)

    gaps_s = compute_gaps_s(durations_s)
    is_connected, is_crossing = np.tile(_classify_links(signal), 2)
    is_used = grants.any(axis=0) & is_connected
    conflicts = ~(grants.T @ grants) & is_used & is_used[:, None]
    min_gap_s = gaps_s.min(axis=1, where=conflicts, initial=np.inf, keepdims=True)
    # A conflicting grant that starts much later than the first is delayed by the phase order.
    is_clearance = conflicts & (gaps_s < min_gap_s + _MIN_PHASE_SERVICE_S)
    max_gap_s = gaps_s.max(axis=1, where=is_clearance, initial=0)
    max_gap_s[is_crossing & ~is_clearance.any(axis=1)] = max_gap_s.max(where=is_crossing, initial=0)
    all_reds_s = _list_all_reds_s(graph, grants, durations_s)
    red_s = np.minimum(gaps_s, np.maximum(max_gap_s, all_reds_s.max(initial=0))[:, None])

    # Pedestrians keep the time that the program gives them, up to the time needed to cross.
    walk_s = np.zeros(signal.link_count)
    for link in signal.links:
        walk_s[link.index] = max(walk_s[link.index], link.walk_m / WALKING_SPEED_MPS)
    min_durations_s = np.array([min(i.duration_s, i.min_s) for i in graph.intervals], float)
    remaining_walk_s = (np.tile(walk_s, 2) - yellow_s)[:, None]
    red_s = np.maximum(red_s, np.minimum(compute_gaps_s(min_durations_s), remaining_walk_s))
    red_s = np.maximum(red_s, (is_crossing * (_MIN_PEDESTRIAN_CLEARANCE_S - yellow_s))[:, None])
    return np.maximum(np.where(conflicts, red_s, 0), min(all_reds_s, default=0))


def _list_all_reds_s(
    graph: ProgramGraph,
    grants: Bool[np.ndarray, "intervals grants"],
    durations_s: Float[np.ndarray, " intervals"],
) -> Float[np.ndarray, " all_reds"]:
    """Returns each time from the end of a transition's last yellow to the next green."""
    has_yellow = graph.find_color(YELLOW).sum(axis=1) > 0
    starts_grant = (grants & graph.find_in_predecessor(~grants)).any(axis=1)
    paths_s = graph.compute_shortest_paths_s(np.where(has_yellow, np.inf, durations_s))
    follows_yellow = graph.find_in_predecessor(has_yellow) & ~has_yellow
    all_reds_s = paths_s[follows_yellow].min(axis=1, where=starts_grant, initial=np.inf)
    return all_reds_s[np.isfinite(all_reds_s)]


def _encode_grants(states: Sequence[str]) -> Bool[np.ndarray, "states grants"]:
    priorities = np.array([get_priorities(state, range(len(state))) for state in states])
    return np.hstack([priorities >= RIGHT_OF_WAY["g"], priorities >= RIGHT_OF_WAY["G"]])


def _classify_links(signal: Signal) -> Bool[np.ndarray, "2 links"]:
    """Returns which links have a connection, and which have a crossing."""
    flags = np.zeros((2, signal.link_count), bool)
    for link in signal.links:
        flags[:, link.index] |= [True, link.is_crossing]
    return flags


def _serves_traffic(interval: SignalInterval, signal: Signal) -> bool:
    """Returns whether an interval is a service green, and not part of a clearance."""
    is_extensible = interval.min_s < interval.max_s
    if interval.state in signal.program_phases:
        return is_extensible or interval.duration_s >= _MIN_PHASE_SERVICE_S
    if not interval.is_steady or signal.is_pedestrian_clearance(interval.state):
        return False
    return is_extensible or interval.duration_s >= _MIN_OTHER_SERVICE_S
