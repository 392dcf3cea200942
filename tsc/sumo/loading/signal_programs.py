"""Reads a scenario's signals from SUMO, and determines which of them can be controlled."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product, zip_longest
from typing import Any, NamedTuple

from more_itertools import chunked

from tsc.network.programs import (
    RIGHT_OF_WAY,
    Program,
    SignalInterval,
    build_yellow_state,
    extract_phases,
)
from tsc.network.road_network import Lane, Link, Network, Signal
from tsc.signals.program_warnings import describe_unserved_links
from tsc.sumo.inputs.xml_stream import Element
from tsc.sumo.runtime.session import LINK_DIRECTION, LINK_TO_LANE, Sumo

# The values of SUMO's TrafficLightType.
_STATIC_TYPE, _NEMA_TYPE = 0, 4
_RAILWAY_REASONS = {1: "it is a railway signal", 2: "it is a railway level crossing"}

_MIN_NEMA_GREEN_S = 5.0  # a shorter green could be classified as a clearance interval
_DEFAULT_PROGRAM_ID = "<unknown>"
_CROSSING_LANE_ID = re.compile(r":.*_c\d+_\d+")


class _Connection(NamedTuple):
    """A `Link` with lane IDs in place of lane indices."""

    link_index: int
    from_lane_id: str
    to_lane_id: str
    turn: str


def read_signals(sumo: Sumo, program_elements: Iterable[Element]) -> tuple[Network, dict[str, str]]:
    """Returns the network without detection zones, and by ID why each other signal is excluded.

    Args:
        sumo: A simulation at its begin time.
        program_elements: The scenario's <tlLogic> elements, in the order that SUMO loads them.
    """
    lane_indices: dict[str, int] = {}

    def register_link(connection: _Connection) -> Link:
        link_index, from_lane_id, to_lane_id, turn = connection
        from_lane = lane_indices.setdefault(from_lane_id, len(lane_indices))
        to_lane = lane_indices.setdefault(to_lane_id, len(lane_indices))
        crossing_length_m = sumo.lane.getLength(from_lane_id) if from_lane == to_lane else 0.0
        return Link(link_index, from_lane, to_lane, turn, crossing_length_m)

    # A later element of the same program can only add parameters or change the offset.
    definitions: dict[tuple, list[Element]] = defaultdict(list)
    for element in program_elements:
        key = element.get("id"), element.get("programID", _DEFAULT_PROGRAM_ID)
        definitions[key] += element.findall("param") + element.findall("phase")
    signals, uncontrolled_signals = [], {}
    for signal_id in sorted(sumo.trafficlight.getIDList()):
        logic = _get_active_logic(sumo, signal_id)
        if logic.type in _RAILWAY_REASONS:
            uncontrolled_signals[signal_id] = _RAILWAY_REASONS[logic.type]
            continue
        program = _read_program(sumo, signal_id, logic, definitions[signal_id, logic.programID])
        connections = list(_read_connections(sumo, signal_id))
        link_indices = sorted({connection.link_index for connection in connections})
        phases = extract_phases(program, link_indices)
        if len(phases) < 2:
            reason = _describe_uncontrollable_signal(program, connections, phases)
            uncontrolled_signals[signal_id] = reason + describe_other_programs(sumo, signal_id)
        else:
            signals.append(Signal(program, tuple(map(register_link, connections))))
    lanes = tuple(
        Lane(lane_id, sumo.lane.getLength(lane_id), sumo.lane.getMaxSpeed(lane_id))
        for lane_id in lane_indices
    )
    return Network(lanes, tuple(signals)), uncontrolled_signals


def describe_other_programs(sumo: Sumo, signal_id: str) -> str:
    """Returns a clause that names the signal's inactive programs, or "" if it has none."""
    active_id = sumo.trafficlight.getProgram(signal_id)
    program_ids = (logic.programID for logic in sumo.trafficlight.getAllProgramLogics(signal_id))
    other_ids = ", ".join(repr(other) for other in program_ids if other != active_id)
    if not other_ids:
        return ""
    return (
        f"; only the active program {active_id!r} is read, not {other_ids}, "
        "so put all phases in the program that is loaded last"
    )


def _describe_uncontrollable_signal(
    program: Program, connections: list[_Connection], phases: tuple[str, ...]
) -> str:
    if not connections:
        return "it controls no lane"
    if all(set(interval.state) <= set("oO") for interval in program.stages):
        return "it is switched off"
    if not phases:
        return "its program never shows green"
    links = ((connection.link_index, connection.from_lane_id) for connection in connections)
    if unserved := describe_unserved_links(program, links):
        return f"its program has only one phase, and {unserved}"
    return "one phase serves all of its links, so there is nothing to choose"


def _get_active_logic(sumo: Sumo, signal_id: str) -> Any:
    active_id = sumo.trafficlight.getProgram(signal_id)
    logics = sumo.trafficlight.getAllProgramLogics(signal_id)
    return next(logic for logic in logics if logic.programID == active_id)


def _read_connections(sumo: Sumo, signal_id: str) -> Iterator[_Connection]:
    """A link index can have any number of connections, including none."""
    for link_index, connections in enumerate(sumo.trafficlight.getControlledLinks(signal_id)):
        for from_lane_id, to_lane_id, _ in connections:
            crossing_ids = filter(_CROSSING_LANE_ID.fullmatch, (from_lane_id, to_lane_id))
            if crossing_id := next(crossing_ids, None):
                yield _Connection(link_index, crossing_id, crossing_id, "s")
            else:
                links = sumo.lane.getLinks(from_lane_id)
                turns = {link[LINK_TO_LANE]: link[LINK_DIRECTION] for link in links}
                yield _Connection(link_index, from_lane_id, to_lane_id, turns.get(to_lane_id, "s"))


def _read_program(sumo: Sumo, signal_id: str, logic: Any, definition: list[Element]) -> Program:
    """Combines SUMO's `logic` with the <param> and <phase> elements in `definition`."""
    if logic.type == _NEMA_TYPE:
        return Program(signal_id, _build_nema_intervals(definition), 0.0, actuated=True)
    # SUMO's API does not distinguish a minDur that equals the duration from an absent one.
    elements = (element for element in definition if element.tag == "phase")
    indices_with_minimum = {i for i, element in enumerate(elements) if "minDur" in element.attrib}
    intervals = tuple(
        SignalInterval(
            phase.state,
            phase.duration,
            phase.minDur,
            phase.maxDur,
            next=tuple(successor for successor in phase.next if successor >= 0),
            has_min_duration=index in indices_with_minimum,
        )
        for index, phase in enumerate(logic.phases)
    )
    durations_s = [interval.duration_s for interval in intervals]
    current_end_s = sum(durations_s[: sumo.trafficlight.getPhase(signal_id) + 1])
    offset_s = (sumo.trafficlight.getNextSwitch(signal_id) - current_end_s) % sum(durations_s)
    return Program(signal_id, intervals, offset_s, actuated=logic.type != _STATIC_TYPE)


def _build_nema_intervals(definition: list[Element]) -> tuple[SignalInterval, ...]:
    """Converts a dual-ring controller to one cycle through every pair of concurrent phases."""
    from sumolib.miscutils import parseTime

    intervals = []
    for pair in _generate_nema_pairs(definition):
        green_state = "".join(
            max(colors, key=lambda color: RIGHT_OF_WAY.get(color, 0))
            for colors in zip(*(phase.attrib["state"] for phase in pair), strict=True)
        )
        red_state = "r" * len(green_state)
        yellow_state = build_yellow_state(green_state, red_state)
        min_s, max_s, yellow_s, red_s = (
            max(parseTime(phase.get(key, "0")) for phase in pair)
            for key in ("minDur", "maxDur", "yellow", "red")
        )
        min_s = max(min_s, _MIN_NEMA_GREEN_S)
        intervals.append(
            SignalInterval(green_state, min_s, min_s, max(min_s, max_s), has_min_duration=True)
        )
        for state, duration_s in ((yellow_state, yellow_s), (red_state, red_s)):
            if duration_s:
                intervals.append(SignalInterval(state, duration_s, duration_s, duration_s))
    return tuple(intervals)


def _generate_nema_pairs(definition: list[Element]) -> Iterator[tuple[Element, ...]]:
    """Yields a phase from each ring, within each barrier group of two slots per ring."""
    parameters = {element.get("key"): element.get("value", "") for element in definition}
    phases = {int(item.attrib["name"]): item for item in definition if item.tag == "phase"}
    rings = (map(int, re.findall(r"\d+", parameters[key])) for key in ("ring1", "ring2"))
    for barrier_group in zip_longest(*(chunked(ring, 2) for ring in rings), fillvalue=list[int]()):
        # Phase number 0 denotes an empty slot.
        ring_phases = ([phases[number] for number in slots if number] for slots in barrier_group)
        yield from filter(None, product(*filter(None, ring_phases)))


def read_active_program(sumo: Sumo, signal_id: str) -> Program | None:
    """Returns the program of any traffic light, or None for a railway or NEMA controller."""
    logic = _get_active_logic(sumo, signal_id)
    if logic.type in (*_RAILWAY_REASONS, _NEMA_TYPE):
        return None
    return _read_program(sumo, signal_id, logic, [])
