"""Builds the arrays of the lanes and of their cells."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from tsc.jaxsim.building.routes import LaneKey
from tsc.jaxsim.records import CELLS_PER_WORD, FAR_M, CellArrays, LaneArrays
from tsc.network.description import ScenarioDescription, VehicleType
from tsc.network.road_network import Network
from tsc.sensors.layout import index_monitored_lanes

_PRIORITY = ord("M")  # SUMO's state of a link that has the right of way
_NO_SPEED_LIMIT_MPS = 1000.0
_DEFAULT_LENGTH_M = 5.0
_MARGIN_WORD_COUNT = 2  # at both ends of the cells, so that a search stays in range


class _Lane(NamedTuple):
    """A row of `LaneArrays`."""

    length_m: float
    speed_limit_mps: float
    is_internal: bool
    sensor_index: int
    cost_signal_index: int = -1
    fixed_color: int = _PRIORITY
    program_index: int = 0
    link_index: int = 0
    is_controlled: bool = False
    is_waiting_point: bool = False
    keeps_clear: bool = False
    visibility_m: float = 0.0


def build_lane_arrays(
    description: ScenarioDescription, network: Network, lane_indices: Mapping[LaneKey, int]
) -> LaneArrays:
    """Returns the arrays of the lanes in `lane_indices`."""
    lanes = {lane.name: lane for lane in description.lanes}
    sensor_indices = index_monitored_lanes(network)
    program_indices = {program.signal: i for i, program in enumerate(description.programs)}
    cost_signals = {network.lanes[lane].name: signal for signal, lane in network.approaches.T}
    stages = {
        name: (passage, stage)
        for passage in description.passages
        for stage, name in enumerate(passage.internal_lanes)
    }
    rows = [_Lane(FAR_M, _NO_SPEED_LIMIT_MPS, False, len(sensor_indices))]
    for name, _ in lane_indices:
        sensor_index = sensor_indices.get(name, len(sensor_indices))
        row = _Lane(lanes[name].length_m, lanes[name].speed_limit_mps, name in stages, sensor_index)
        if name not in stages:
            rows.append(row._replace(cost_signal_index=cost_signals.get(name, -1)))
            continue
        passage, stage = stages[name]
        has_waiting_point = len(passage.internal_lanes) > 1
        row = row._replace(
            fixed_color=_PRIORITY if passage.signal else ord(passage.state),
            is_waiting_point=stage >= max(len(passage.link_indices), 1),
            keeps_clear=passage.keeps_clear and not stage,
            # A visibility of 0 means that vehicles pass without yielding.
            visibility_m=passage.visibility_m * (not has_waiting_point or stage > 0),
        )
        if (program_index := program_indices.get(passage.signal)) is not None:
            row = row._replace(
                fixed_color=0,
                program_index=program_index,
                link_index=passage.link_indices[min(stage, len(passage.link_indices) - 1)],
                is_controlled=program_index < len(network.signals),
            )
        rows.append(row)

    return LaneArrays(*map(np.array, zip(*rows, strict=True)))


def build_cell_arrays(
    lanes: LaneArrays, vehicle_types: Sequence[VehicleType]
) -> tuple[CellArrays, Int[np.ndarray, "2 lanes"]]:
    """Returns the cells of all lanes, and each lane's first and last cell."""
    # Slightly shorter than any vehicle, so that rounding never puts two fronts in one cell.
    length_m = 0.95 * min((item.length_m for item in vehicle_types), default=_DEFAULT_LENGTH_M)
    counts = np.array([0, *(lanes.length_m[1:] / length_m).astype(int) + 2])
    ends = _MARGIN_WORD_COUNT * CELLS_PER_WORD + counts.cumsum()
    empty_words = np.zeros(ends[-1] // CELLS_PER_WORD + _MARGIN_WORD_COUNT + 1, np.uint32)
    return CellArrays(empty_words, np.float64(length_m)), np.stack([ends - counts, ends - 1])
