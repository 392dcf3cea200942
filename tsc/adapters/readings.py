"""Validates the per-lane readings that roadside detectors report."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

# By lane id, a row of (track_id, position_m, speed_mps) for each vehicle.
Readings = Mapping[str, Sequence[tuple[Hashable, float, float]]]

MAX_SPEED_MPS = 150.0  # a higher value is an error code, such as 255 or 65535


class ParsedReadings(NamedTuple):
    """The readings of the occupied lanes, and their rows as columns in the same order."""

    by_lane: Readings
    track_ids: Sequence[Hashable]
    positions_m: Float[np.ndarray, " vehicles"]
    speeds_mps: Float[np.ndarray, " vehicles"]


def parse_readings(readings: Readings) -> tuple[ParsedReadings, set[str]]:
    """Returns the readings of the valid lanes, and the ids of the invalid lanes."""
    if parsed := _try_parse_readings(readings):
        return parsed, set()
    invalid_lanes = {
        lane
        for lane, rows in readings.items()
        if not (isinstance(rows, list | tuple) and not rows)
        and not _try_parse_readings({lane: rows})
    }
    valid_readings = {lane: rows for lane, rows in readings.items() if lane not in invalid_lanes}
    parsed = _try_parse_readings(valid_readings)
    assert parsed
    return parsed, invalid_lanes


def _try_parse_readings(readings: Readings) -> ParsedReadings | None:
    """Returns None if any lane's reading is invalid."""
    try:
        by_lane = {lane: rows for lane, rows in readings.items() if len(rows)}
        rows = list(chain.from_iterable(by_lane.values()))
        track_ids, *columns = zip(*rows, strict=True) if rows else ((), (), ())
        hash(track_ids)
        positions_m, speeds_mps = values = np.array(columns).astype(float, casting="same_kind")
    except TypeError, ValueError:
        return None
    is_valid = np.isfinite(positions_m) & (speeds_mps >= 0) & (speeds_mps <= MAX_SPEED_MPS)
    if values.ndim != 2 or not is_valid.all():
        return None
    return ParsedReadings(by_lane, track_ids, positions_m, speeds_mps)
