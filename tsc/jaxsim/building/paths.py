"""Precomputes what lies ahead of each path, so that a vehicle never follows links at run time."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float, Int

from tsc.jaxsim.building.routes import Path
from tsc.jaxsim.records import FAR_M, ConflictArrays, LaneArrays, PathArrays

_MAX_HOP_COUNT = 8
_MAX_SEARCH_HOP_COUNT = 16  # for what is stored as one distance, and so costs nothing at run time
_TYPICAL_DECELERATION_MPS2 = 4.5
_TYPICAL_HEADWAY_S = 1.0
_FAST_SPEED_FACTOR = 1.15
_MIN_LOOKAHEAD_M = 25.0


def build_path_arrays(
    paths: Sequence[Path],
    lanes: LaneArrays,
    cell_ranges: Int[np.ndarray, "2 lanes"],
    conflicts: ConflictArrays,
) -> PathArrays:
    """Returns the arrays of `paths`. `cell_ranges` has each lane's first and last cell."""
    columns = dict(zip(Path._fields, map(np.array, zip(*paths, strict=True)), strict=True))
    lane, length_m, successor = columns["lane"], columns["length_m"], columns.pop("successor")
    hop_path, hop_start_m = map(
        np.column_stack, zip(*_walk_ahead(successor, length_m), strict=True)
    )
    hop_lane, speed_limit_mps = lane[hop_path], lanes.speed_limit_mps[lane]

    def select_hops(is_candidate: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(~is_candidate, axis=1, stable=True)[:, :count]
        is_found = np.take_along_axis(is_candidate, order, axis=1)
        start_m = np.where(is_found, np.take_along_axis(hop_start_m, order, axis=1), FAR_M)
        return is_found * np.take_along_axis(hop_lane, order, axis=1), start_m

    priority_lane, priority_start_m = select_hops(np.isin(hop_lane, conflicts.priority_lane), 2)
    next_road_lane, next_road_start_m = select_hops(
        hop_lane.astype(bool) & ~lanes.is_internal[hop_lane], 1
    )
    for name in ("end_m", "arrival_m"):
        ahead_m = (hop_start_m + columns[name][hop_path]).min(axis=1)
        columns[name] = np.minimum(columns[name], ahead_m)

    hop_limit_mps = speed_limit_mps[hop_path]
    approach_speed_squared = hop_limit_mps**2 + 2 * _TYPICAL_DECELERATION_MPS2 * hop_start_m
    is_slower = hop_limit_mps < speed_limit_mps[:, None]
    approach_speed_squared[~is_slower] = np.inf
    slowest = np.arange(len(lane)), approach_speed_squared.argmin(axis=1)

    fast_mps = _FAST_SPEED_FACTOR * speed_limit_mps * (lane > 0)
    lookahead_m = fast_mps * _TYPICAL_HEADWAY_S + fast_mps**2 / (2 * _TYPICAL_DECELERATION_MPS2)
    max_start_m = length_m + np.maximum(lookahead_m, _MIN_LOOKAHEAD_M)
    is_visible = (hop_path > 0) & (hop_start_m < max_start_m[:, None])
    is_visible[:, 1:] |= lanes.is_internal[hop_lane[:, :-1]] & is_visible[:, :-1]  # to the exit
    is_visible[:, _MAX_HOP_COUNT:] = False
    hops = np.s_[:, : max(is_visible.sum(axis=1).max(), 1)]
    return PathArrays(
        **columns,
        speed_limit_mps=speed_limit_mps,
        first_cell=cell_ranges[0, lane],
        last_cell=cell_ranges[1, lane],
        hop_path=(hop_path * is_visible)[hops],
        hop_lane=(hop_lane * is_visible)[hops],
        hop_start_m=np.where(is_visible, hop_start_m, FAR_M)[hops],
        horizon_m=np.where(~is_visible & (hop_path > 0), hop_start_m, FAR_M).min(axis=1),
        slowdown_m=np.where(is_slower[slowest], hop_start_m[slowest], FAR_M),
        slowdown_mps=hop_limit_mps[slowest],
        priority_lane=priority_lane,
        priority_start_m=priority_start_m,
        next_road_lane=next_road_lane[:, 0],
        next_road_start_m=next_road_start_m[:, 0],
    )


def _walk_ahead(
    successor: Int[np.ndarray, " paths"], length_m: Float[np.ndarray, " paths"]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields each path's first, second, ... successor, and the distance to its start."""
    path, start_m = successor, length_m
    for _ in range(_MAX_SEARCH_HOP_COUNT):
        yield path, np.where(path > 0, start_m, FAR_M)
        path, start_m = successor[path], start_m + length_m[path]
