"""Replaces durations that are implausibly long, as in a program that a script switches."""

import math
from dataclasses import replace
from typing import NamedTuple

from tsc.network.programs import (
    DEFAULT_YELLOW_S,
    GREEN,
    RED_AMBER,
    WALKING_SPEED_MPS,
    YELLOW,
    SignalInterval,
)
from tsc.network.road_network import Signal

# For each kind of interval: the maximum plausible duration, and the minimum replacement.
# An all-red can last minutes at a one-lane bridge or at road works.
_LIMITS_S = {
    "yellow": (15.0, DEFAULT_YELLOW_S),
    "red-amber": (10.0, 2.0),
    "all-red": (300.0, 5.0),
    "pedestrian clearance": (120.0, 5.0),
}
_MAX_GREEN_S = 120.0  # the maximum plausible minDur, or green concurrent with a yellow


class Placeholder(NamedTuple):
    """A duration that exceeds its limit."""

    kind: str  # minDur, or a key of `_LIMITS_S`
    duration_s: float
    limit_s: float
    replacement_s: float  # 0 if the value is ignored


def replace_placeholders(signal: Signal) -> tuple[Signal, tuple[Placeholder, ...]]:
    """Returns the signal with bounded interval durations, and each distinct placeholder."""
    intervals, placeholders = list(signal.program.stages), []
    kinds = {i: _classify_interval(intervals[i], signal) for i in signal.program.successors}
    yellows_s = [intervals[i].duration_s for i, kind in kinds.items() if kind == "yellow"]
    for i, kind in kinds.items():
        interval = intervals[i]
        if kind != "green" and (
            placeholder := _find_placeholder(interval, kind, signal, yellows_s)
        ):
            placeholders.append(placeholder)
            intervals[i] = interval.fix_duration(placeholder.replacement_s)
        elif kind != "all-red" and interval.declares_minimum and interval.min_s > _MAX_GREEN_S:
            placeholders.append(Placeholder("minDur", interval.min_s, _MAX_GREEN_S, 0.0))
            intervals[i] = interval.fix_duration(interval.duration_s)
    if placeholders:
        signal = replace(signal, program=replace(signal.program, stages=tuple(intervals)))
    return signal, tuple(dict.fromkeys(placeholders))


def _classify_interval(interval: SignalInterval, signal: Signal) -> str:
    """Returns a key of `_LIMITS_S`, or "green" for an interval that serves traffic."""
    colors = {interval.state[link.index] for link in signal.links}
    steady_states = [other.state for other in signal.program.stages if other.is_steady]
    # A link's only green may be concurrent with a long yellow, which models a flashing signal.
    if interval.duration_s <= _MAX_GREEN_S and any(
        interval.state[link.index] in GREEN
        and all(s[link.index] not in GREEN for s in steady_states)
        for link in signal.links
    ):
        return "green"
    if colors & YELLOW:
        return "yellow"
    if RED_AMBER in colors:
        return "red-amber"
    if not colors & GREEN:
        return "all-red"
    return "pedestrian clearance" if signal.is_pedestrian_clearance(interval.state) else "green"


def _find_placeholder(
    interval: SignalInterval, kind: str, signal: Signal, yellows_s: list[float]
) -> Placeholder | None:
    """Returns None if the duration is plausible. `yellows_s` are the signal's yellow durations."""
    limit_s, replacement_s = _LIMITS_S[kind]
    # A script's program often has one duration for all intervals, so use the yellow's limit for it.
    if interval.duration_s in yellows_s:
        limit_s = min(limit_s, _LIMITS_S["yellow"][0])
    if interval.duration_s <= limit_s:
        return None
    plausible_durations_s = [interval.min_s, *(yellows_s if kind == "yellow" else ())]
    replacement_s = max([replacement_s, *(s for s in plausible_durations_s if s <= limit_s)])
    if kind == "pedestrian clearance":
        walk_s = max(link.walk_m for link in signal.links) / WALKING_SPEED_MPS
        replacement_s = max(replacement_s, float(math.ceil(walk_s)))
    return Placeholder(kind, interval.duration_s, limit_s, replacement_s)
