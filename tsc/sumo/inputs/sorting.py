"""Sorts route files by departure, because SUMO drops departures that are out of order."""

import math
from collections.abc import Iterable, Iterator

from lxml import etree

from tsc.sumo.inputs.demand import FLOW_TAGS, SINGLE_TAGS, get_departure_s
from tsc.sumo.inputs.xml_stream import Element, serialize_element

_DEMAND_TAGS = SINGLE_TAGS + FLOW_TAGS


def _flatten_groups(definitions: Iterable[Element]) -> Iterator[Element]:
    for definition in definitions:
        if definition.tag in ("interval", "routes"):
            yield from _flatten_groups(definition)
        else:
            yield definition


def is_sorted(definitions: Iterable[Element], begin_s: float) -> bool:
    """Returns whether departures are in order. As in SUMO, public transport may appear early."""
    latest_s = -math.inf
    for element in _flatten_groups(definitions):
        departure_s = get_departure_s(element, begin_s) if element.tag in _DEMAND_TAGS else None
        if departure_s is not None:
            if departure_s < latest_s:
                return False
            latest_s = latest_s if element.get("line") else departure_s
    return True


def sort_definitions(definitions: Iterable[Element], begin_s: float) -> list[bytes]:
    """Returns the serialized definitions, stably sorted by departure, after types and routes.

    A triggered vehicle takes the departure of its first passenger, and a triggered passenger
    that of its vehicle.
    """
    entries: list[tuple[float | None, str | None, list[str], bytes]] = []
    vehicle_departures_s: dict[str | None, float] = {}
    boarding_times_s: dict[str | None, float] = {}
    for element in _flatten_groups(definitions):
        is_demand = element.tag in _DEMAND_TAGS
        departure_s = get_departure_s(element, begin_s) if is_demand else -math.inf
        rides = element.iter("ride", "transport")
        lines = [line for ride in rides for line in ride.get("lines", "").split()]
        if is_demand and departure_s is not None:
            for line in lines:
                boarding_times_s[line] = min(departure_s, boarding_times_s.get(line, math.inf))
            if element.tag in ("vehicle", "trip", "flow"):
                vehicle_departures_s[element.get("id")] = departure_s
        entries.append((departure_s, element.get("id"), lines, _serialize_in_interval(element)))

    def get_sort_key(entry: tuple) -> float:
        departure_s, element_id, lines, _ = entry
        if departure_s is not None:
            return departure_s
        if lines:
            vehicle_s = vehicle_departures_s.get(lines[0], boarding_times_s.get(lines[0]))
            return -math.inf if vehicle_s is None else vehicle_s
        return boarding_times_s.get(element_id, -math.inf)

    return [content for *_, content in sorted(entries, key=get_sort_key)]


def _serialize_in_interval(element: Element) -> bytes:
    content, parent = serialize_element(element), element.getparent()
    if parent is None or parent.tag != "interval":
        return content
    interval = etree.Element("interval", parent.attrib)
    interval.append(etree.fromstring(content))
    return serialize_element(interval)
