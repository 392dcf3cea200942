"""Finds where the lanes inside a junction cross, merge and diverge."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import permutations, product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from tsc.jaxsim.building.routes import LaneKey
from tsc.jaxsim.records import FAR_M, ConflictArrays
from tsc.network.description import Passage, ScenarioDescription

_SAMPLE_SPACING_M = 0.5
_HALF_LANE_WIDTH_M = 1.6
_SIDE_BY_SIDE_M = 2.5  # the distance between two center lines at which vehicles can pass
_PEDESTRIAN_CLEARANCE_M = 2.0  # from a center line to the edge of a crossing, or to a pedestrian


class _Conflict(NamedTuple):
    """A row of `ConflictArrays`."""

    lane: int
    foe_lane: int
    start_m: float
    shift_m: float
    foe_start_m: float
    foe_clear_m: float
    foe_has_priority: bool = False


def build_conflict_arrays(
    description: ScenarioDescription, lane_indices: Mapping[LaneKey, int]
) -> ConflictArrays:
    """Returns the conflicts among the lanes in `lane_indices`."""
    geometry = _Geometry(description, lane_indices)
    conflicts, yields = [_Conflict(0, 0, 0.0, 0.0, 0.0, 0.0)], [(0, 0)]
    siblings: dict[str, list[LaneKey]] = defaultdict(list)
    for passage in description.passages:
        if not (keys := geometry.list_lanes(passage)):
            continue
        for foe in (description.passages[index] for index in passage.yields_to):
            # A passage with a waiting point yields, and is yielded to, at its second lane.
            foe_keys = geometry.list_lanes(foe)[-1 if foe.from_lane else 0 :]
            own_keys = keys[-1 if passage.from_lane else 0 :]
            yields += ((lane_indices[a], lane_indices[b]) for a, b in product(own_keys, foe_keys))
        if passage.from_lane:  # pedestrians on a crossing do not stop for vehicles
            siblings[passage.from_lane].append(keys[0])
            for foe in (description.passages[index] for index in passage.foes):
                if foe.from_lane != passage.from_lane:
                    conflicts += geometry.find_conflicts(passage, foe)
    for keys in siblings.values():
        conflicts += (geometry.find_divergence(*pair) for pair in permutations(keys, 2))
    columns = (*zip(*conflicts, strict=True), *zip(*yields, strict=True))
    return ConflictArrays(*map(np.array, columns))


class _Geometry:
    def __init__(self, description: ScenarioDescription, indices: Mapping[LaneKey, int]) -> None:
        self._lanes = {lane.name: lane for lane in description.lanes}
        self._indices = indices
        self._sample_lane = cache(self._compute_samples)

    def list_lanes(self, passage: Passage) -> list[LaneKey]:
        """Returns the internal lanes of `passage` that some trip uses."""
        keys = (LaneKey(*pair) for pair in product(passage.internal_lanes, (False, True)))
        return [key for key in keys if key in self._indices]

    def find_conflicts(self, passage: Passage, foe: Passage) -> Iterator[_Conflict]:
        for key, foe_key in product(self.list_lanes(passage), self.list_lanes(foe)):
            positions_m, foe_positions_m, distances_m = self._measure_distances(key, foe_key)
            lanes = self._indices[key], self._indices[foe_key]
            are_last = (key.name, foe_key.name) == (
                passage.internal_lanes[-1],
                foe.internal_lanes[-1],
            )
            if passage.to_lane == foe.to_lane and are_last:
                is_near = distances_m.min(axis=1) < _SIDE_BY_SIDE_M
                shift_m = positions_m[-1] - foe_positions_m[-1]
                start_m = positions_m[is_near].min(initial=positions_m[-1])
                yield _Conflict(*lanes, start_m, shift_m, -FAR_M, foe_positions_m[-1])
            elif passage.to_lane != foe.to_lane and distances_m.min() < _SAMPLE_SPACING_M:
                is_near = distances_m < (
                    _HALF_LANE_WIDTH_M if foe.from_lane else _PEDESTRIAN_CLEARANCE_M
                )
                start_m = positions_m[is_near.any(axis=1)][0]
                foe_start_m, foe_clear_m = foe_positions_m[is_near.any(axis=0)][[0, -1]]
                shift_m = start_m - foe_clear_m
                yield _Conflict(
                    *lanes, start_m, shift_m, foe_start_m, foe_clear_m, not foe.from_lane
                )

    def find_divergence(self, key: LaneKey, foe_key: LaneKey) -> _Conflict:
        _, foe_positions_m, distances_m = self._measure_distances(key, foe_key)
        is_apart = distances_m.min(axis=0) >= _SIDE_BY_SIDE_M
        clear_m = foe_positions_m[is_apart].min(initial=foe_positions_m[-1])
        return _Conflict(self._indices[key], self._indices[foe_key], -FAR_M, 0.0, -FAR_M, clear_m)

    def _measure_distances(self, key: LaneKey, foe_key: LaneKey) -> tuple[np.ndarray, ...]:
        """Returns positions along both lanes, and the distance between each pair of them."""
        (positions_m, points), (foe_positions_m, foe_points) = map(
            self._sample_lane, (key, foe_key)
        )
        distances_m = np.nan_to_num(np.abs(points[:, None] - foe_points), nan=FAR_M)
        return positions_m, foe_positions_m, distances_m

    def _compute_samples(self, key: LaneKey) -> tuple[Float[np.ndarray, " samples"], np.ndarray]:
        """Returns positions, and their coordinates as complex numbers; NaN without a shape."""
        lane = self._lanes[key.name]
        fractions = np.linspace(0, 1, int(lane.length_m / _SAMPLE_SPACING_M) + 2)
        corners = np.array([complex(*point) for point in lane.shape_m] or [np.nan])
        corners = corners[:: -1 if key.is_reversed else 1]
        corner_positions_m = np.cumulative_sum(np.abs(np.diff(corners)), include_initial=True)
        points = np.interp(fractions * corner_positions_m[-1], corner_positions_m, corners)
        return fractions * lane.length_m, points
