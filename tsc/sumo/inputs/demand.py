"""The departure times that a scenario's route and additional files define."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tsc.errors import InputError
from tsc.sumo.inputs.input_files import find_elements
from tsc.sumo.inputs.xml_stream import Element

SINGLE_TAGS = ("vehicle", "trip", "person", "container")
FLOW_TAGS = ("flow", "personFlow", "containerFlow")
_HOURLY_RATE_ATTRIBUTES = ("vehsPerHour", "personsPerHour", "containersPerHour", "perHour")
_DEFAULT_FLOW_DURATION_S = 86_400.0  # SUMO's duration for a flow without `end`
_MIN_FIXED_FRACTION = 0.1  # so that a few scheduled buses do not make random demand count as fixed


class _Departures(NamedTuple):
    """The departures of one vehicle, person, container or flow."""

    begin_s: float
    end_s: float
    expected_count: float
    is_random: bool

    def count_in_interval(self, begin_s: float, end_s: float) -> float:
        if self.end_s <= self.begin_s:
            return self.expected_count * (begin_s <= self.begin_s < end_s)
        overlap_s = max(min(end_s, self.end_s) - max(begin_s, self.begin_s), 0)
        return self.expected_count * overlap_s / (self.end_s - self.begin_s)


def parse_time_s(text: str) -> float:
    """Returns the seconds in a number or in a clock time such as 7:30:00."""
    from sumolib.miscutils import parseTime

    try:
        return float(parseTime(text))
    except ValueError, TypeError:
        raise InputError(f"{text!r} is not a time; give seconds or HH:MM:SS") from None


def _get_time_attribute(element: Element, name: str) -> str | None:
    """A flow inherits `begin` and `end` from an enclosing <interval>."""
    parent = element.getparent()
    inherited = parent.get(name) if parent is not None and parent.tag == "interval" else None
    return element.get(name, inherited)


def get_departure_s(element: Element, begin_s: float) -> float | None:
    """Returns the time of the first departure, or None if an event triggers it.

    Args:
        element: An element with one of SINGLE_TAGS or FLOW_TAGS.
        begin_s: The begin time of the simulation.
    """
    text = (
        _get_time_attribute(element, "begin") if element.tag in FLOW_TAGS else element.get("depart")
    )
    if not text or text == "begin":
        return begin_s
    try:
        return None if text[0].isalpha() else parse_time_s(text)
    except InputError as error:
        raise InputError(f"departure of {element.tag} {element.get('id')!r}: {error}") from None


def _parse_flow(flow: Element, start_s: float) -> _Departures:
    period, probability = flow.get("period", ""), float(flow.get("probability", 0))
    hourly_rates = (float(flow.get(name, 0)) for name in _HOURLY_RATE_ATTRIBUTES)
    rates_per_s = [probability, *(rate / 3600 for rate in hourly_rates)]
    if is_poisson := period.startswith("exp("):
        rates_per_s.append(float(period[4:-1]))
    elif period:
        rates_per_s.append(1 / parse_time_s(period))
    rate_per_s, number = max(rates_per_s), flow.get("number")
    if end := _get_time_attribute(flow, "end"):
        end_s = parse_time_s(end)
    else:
        end_s = start_s + (
            int(number) / rate_per_s if number and rate_per_s else _DEFAULT_FLOW_DURATION_S
        )
    count = int(number) if number else rate_per_s * (end_s - start_s)
    return _Departures(start_s, end_s, count, is_poisson or 0 < probability < 1)


class Demand(NamedTuple):
    """The scheduled departures of a scenario, and the flows that a passenger triggers."""

    departures: list[_Departures]
    triggered_flow_ids: frozenset[str]

    @property
    def last_departure_s(self) -> float:
        """The latest possible departure time, or -inf if there are no departures."""
        return max((item.end_s for item in self.departures), default=-math.inf)

    def has_fixed_departures(self, begin_s: float, end_s: float) -> bool:
        """Returns whether _MIN_FIXED_FRACTION or more of departures in the interval are fixed."""
        fixed_count = total_count = 0.0
        for item in self.departures:
            count = item.count_in_interval(begin_s, end_s)
            total_count += count
            fixed_count += 0 if item.is_random else count
        return fixed_count > 0 and fixed_count >= _MIN_FIXED_FRACTION * total_count


def read_demand(paths: Iterable[Path], begin_s: float) -> Demand:
    """Returns the demand in route and additional files, for a simulation from `begin_s`."""
    departures, triggered_flow_ids = [], set()
    for element in find_elements(paths, SINGLE_TAGS + FLOW_TAGS):
        if (start_s := get_departure_s(element, begin_s)) is None:
            if element.tag == "flow":
                triggered_flow_ids.add(element.get("id"))
        elif element.tag in SINGLE_TAGS:
            departures.append(_Departures(start_s, start_s, 1, is_random=False))
        else:
            try:
                departures.append(_parse_flow(element, start_s))
            except (ValueError, ZeroDivisionError) as error:
                raise InputError(
                    f"{element.tag} {element.get('id')!r} has an invalid rate, number or end "
                    f"({error}); correct it"
                ) from None
    return Demand(departures, frozenset(triggered_flow_ids))
