"""The minimum green and minimum walk of each link, read from its signal's program."""

import numpy as np
from jaxtyping import Float, Int

from tsc.network.program_graph import ProgramGraph
from tsc.network.programs import GREEN, Program, dominates, get_priorities
from tsc.network.road_network import Signal
from tsc.signals.colors import encode_states, is_green
from tsc.signals.placeholders import replace_placeholders
from tsc.signals.timing import Timing, compute_base_min_green_ms, count_steps

_MIN_WALK_S = 7.0  # unless the program's walk is shorter


def compute_min_greens_ms(
    signal: Signal, timing: Timing, step_ms: int
) -> Int[np.ndarray, "previous_phases phases"]:
    """Returns the minimum green by (previous phase, phase), rounded up to steps of `step_ms`.

    A link that has the same color in both phases has had its minimum. The last row is for no
    previous phase.
    """
    colors = encode_states((*signal.phases, ""), signal.link_count)
    is_starting = is_green(colors[:-1]) & (colors[:-1] != colors[:, None])
    minimums_s = (is_starting * _compute_link_minimums_s(signal, timing)).max(axis=-1)
    minimums_ms = step_ms * count_steps(minimums_s, step_ms)
    return np.maximum(minimums_ms, compute_base_min_green_ms(timing, step_ms))


def compute_initial_hold_s(signal: Signal, timing: Timing, state: str) -> float:
    """Returns the minimum green of any `state` whose green links may all just have started."""
    minimums_s = _compute_link_minimums_s(signal, timing)
    if state in signal.phases:
        minimums_s = minimums_s[[signal.phases.index(state)]]
    is_starting = [color in GREEN for color in state]
    return float(minimums_s[:, is_starting].max(initial=timing.min_green_s))


def compute_interval_minimums_s(signal: Signal, timing: Timing) -> list[float]:
    """Returns the duration to which a retimed program may shorten each interval of `signal`."""
    intervals = signal.program.stages
    if not timing.keeps_program_minimums:
        return [0.0] * len(intervals)
    minimums_s = _compute_declared_minimums_s(signal.program)
    walk_indices = [
        link.index
        for link in signal.links
        if link.is_crossing and any(i.state[link.index] not in GREEN for i in intervals)
    ]
    for i, interval in enumerate(intervals):
        if any(interval.state[index] in GREEN for index in walk_indices):
            minimums_s[i] = max(minimums_s[i], min(interval.shortest_s, _MIN_WALK_S))
    return minimums_s


def _compute_declared_minimums_s(program: Program) -> list[float]:
    """Returns each interval's `minDur`, or 0.

    Consecutive intervals with one state are one green. If any of them has a `minDur`, the others
    are the fixed part of that green, and count with their full duration.
    """
    intervals = program.stages
    same_state_pairs = [
        {i, j}
        for i, successors in program.successors.items()
        for j in successors
        if intervals[i].state == intervals[j].state
    ]
    indices = {
        i
        for i, interval in enumerate(intervals)
        if interval.declares_minimum and (interval.is_steady or interval.min_s < interval.max_s)
    }
    for _ in same_state_pairs:
        indices = indices.union(*(pair for pair in same_state_pairs if pair & indices))
    return [interval.shortest_s if i in indices else 0.0 for i, interval in enumerate(intervals)]


def _compute_link_minimums_s(signal: Signal, timing: Timing) -> Float[np.ndarray, "phases links"]:
    """Returns each link's minimum green in each phase, or 0 where the program sets none.

    A phase replaces all the intervals that it dominates, such as a leading green, so a link's
    minimum is the sum over its consecutive green intervals among those.
    """
    minimums_s = np.zeros((len(signal.phases), signal.link_count))
    if not timing.keeps_program_minimums:
        return minimums_s
    signal, _ = replace_placeholders(signal)
    reachable_indices = list(signal.program.successors)
    declared_s = np.array(_compute_declared_minimums_s(signal.program), float)[reachable_indices]
    link_indices = sorted({link.index for link in signal.links})
    crossing_indices = sorted({link.index for link in signal.links if link.is_crossing})
    if not (declared_s.any() or crossing_indices):
        return minimums_s

    graph = ProgramGraph(signal.program)
    intervals, has_green = graph.intervals, graph.find_color(GREEN)
    # The other intervals are fixed parts of a transition, so their minDur is counted separately.
    service_states = {*signal.program_phases, *(i.state for i in intervals if i.min_s < i.max_s)}
    is_service = np.array([interval.state in service_states for interval in intervals])
    interval_priorities = [get_priorities(interval.state, link_indices) for interval in intervals]
    for phase, state in enumerate(signal.program_phases if declared_s.any() else ()):
        priorities = get_priorities(state, link_indices)
        is_dominated = np.array([[dominates(priorities, other)] for other in interval_priorities])
        runs_s = [
            graph.compute_longest_runs_s(has_green & is_dominated, declared_s * mask)
            for mask in (is_service, ~is_service)
        ]
        minimums_s[phase, link_indices] = np.max(runs_s, axis=0)[link_indices]
    shortest_s = np.array([interval.shortest_s for interval in intervals], float)
    walks_s = np.minimum(graph.compute_longest_runs_s(has_green, shortest_s), _MIN_WALK_S)
    minimums_s[:, crossing_indices] = np.maximum(minimums_s, walks_s)[:, crossing_indices]

    # A phase with its crossings red inherits the minimums of the phases that it is derived from.
    vehicle_indices = [i for i in link_indices if i not in signal.crossing_link_indices]
    vehicle_priorities = [get_priorities(state, vehicle_indices) for state in signal.phases]
    for phase in range(len(signal.program_phases), len(signal.phases)):
        is_source = [other == vehicle_priorities[phase] for other in vehicle_priorities]
        minimums_s[phase] = minimums_s[is_source].max(axis=0)
    return minimums_s
