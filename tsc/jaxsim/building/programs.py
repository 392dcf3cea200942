"""Builds the arrays of the signal programs, with the detectors of the actuated ones."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tsc.arrays import stack_padded
from tsc.jaxsim.building.routes import LaneKey
from tsc.jaxsim.records import ProgramArrays
from tsc.network.description import Passage
from tsc.network.programs import GREEN, Program
from tsc.network.road_network import Signal
from tsc.signals.colors import encode_states


def build_program_arrays(
    programs: Sequence[Program],
    signals: Sequence[Signal],
    passages: Iterable[Passage],
    lane_indices: Mapping[LaneKey, int],
    begin_s: float,
) -> ProgramArrays:
    """Returns the arrays of `programs`, of which the first control `signals`."""
    links: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for passage in passages:
        if passage.signal and (lane := lane_indices.get(LaneKey(passage.from_lane))):
            links[passage.signal][lane].append(passage.link_indices[0])
    rows = [
        _build_program(
            program, signals[i] if i < len(signals) else None, links[program.signal], begin_s
        )
        for i, program in enumerate(programs)
    ]
    return ProgramArrays(*map(stack_padded, zip(*rows, strict=True)))


def _build_program(
    program: Program, signal: Signal | None, links: Mapping[int, list[int]], begin_s: float
) -> ProgramArrays:
    """Returns one program's rows. `links` are the link indices of each incoming lane."""
    intervals, states = program.stages, [interval.state for interval in program.stages]
    durations_s = np.array([interval.duration_s for interval in intervals], float)
    min_s, max_s = np.array([(interval.min_s, interval.max_s) for interval in intervals], float).T
    is_actuated = program.actuated & (min_s >= 0) & (max_s > min_s)
    links = links if is_actuated.any() else {}
    phase_by_state = {}
    if signal:
        signal_states = (interval.state for interval in signal.program.stages)
        phase_by_state = dict(zip(signal_states, signal.phase_by_interval, strict=True))
    ends_s = durations_s.cumsum() - (begin_s - program.offset_s) % program.cycle_s
    first_interval = np.argmax(ends_s > 0)
    return ProgramArrays(
        colors=encode_states(states, max(map(len, states))),
        duration_s=np.where(is_actuated, min_s, durations_s),
        max_extension_s=is_actuated * (max_s - min_s),
        detector_lane=np.array(list(links), int),
        is_detector_active=np.array(
            [
                [_is_served(state, states, indices) for indices in links.values()]
                for state in states
            ],
            bool,
        ),
        successor=np.array(
            [(*item.next, (i + 1) % len(states))[0] for i, item in enumerate(intervals)]
        ),
        phase=np.array([phase_by_state.get(state, -1 if signal else 0) for state in states]),
        first_interval=np.array(first_interval),
        first_end_s=np.array(ends_s[first_interval]),
    )


def _is_served(state: str, states: Sequence[str], link_indices: Sequence[int]) -> bool:
    """Returns whether a lane's links are all green, and one has the best green that it gets."""
    return all(state[i] in GREEN for i in link_indices) and any(
        state[i] == "G" or all(other[i] != "G" for other in states) for i in link_indices
    )
