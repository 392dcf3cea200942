"""Messages about the parts of a signal program that a controller cannot follow as written."""

from collections.abc import Iterable, Mapping

from tsc.network.programs import Program, get_priorities
from tsc.network.road_network import Network
from tsc.signals.placeholders import Placeholder, replace_placeholders
from tsc.signals.timing import Timing

_ADD_PHASE_HINT = "; if traffic uses them, add a phase to its program"


def describe_timing_warnings(
    network: Network, timing: Timing, other_programs: Mapping[str, str] | None = None
) -> list[str]:
    """Returns one line for each placeholder duration, and for each signal with unserved links.

    `other_programs` holds, by signal, a clause that names its inactive programs.
    """
    messages = []
    for signal in network.signals:
        _, placeholders = replace_placeholders(signal)
        problems = [
            _describe_placeholder(placeholder)
            for placeholder in placeholders
            if placeholder.kind != "minDur" or timing.keeps_program_minimums
        ]
        connections = ((link.index, network.lanes[link.from_lane].name) for link in signal.links)
        if unserved := describe_unserved_links(signal.program, connections):
            problems.append(unserved + ((other_programs or {}).get(signal.name) or _ADD_PHASE_HINT))
        messages += (f"signal {signal.name!r}: {problem}" for problem in problems)
    return messages


def describe_unserved_links(program: Program, connections: Iterable[tuple[int, str]]) -> str:
    """Returns a message about the links that no reachable interval serves, or "" if none.

    Args:
        program: The signal's program.
        connections: The link index and incoming lane name of each connection.
    """
    states = [program.stages[i].state for i in program.successors]
    unserved = [
        (index, lane)
        for index, lane in connections
        if not any(get_priorities(state, [index])[0] for state in states)
    ]
    if not unserved:
        return ""
    indices = ", ".join(map(str, sorted({index for index, _ in unserved})))
    lanes = ", ".join(dict.fromkeys(lane for _, lane in unserved))
    return f"the links with index {indices} (from {lanes}) are never green"


def _describe_placeholder(placeholder: Placeholder) -> str:
    kind, duration_s, limit_s, replacement_s = placeholder
    action = f"use {replacement_s:g} s" if replacement_s else "ignore it"
    return (
        f"its {kind} of {duration_s:.10g} s exceeds the limit of {limit_s:g} s, so controllers "
        f"{action}; write the real duration in its program"
    )
