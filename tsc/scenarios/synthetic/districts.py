"""Samples a district: a small connected network of junctions, and the edges that enter it."""

import math
from dataclasses import dataclass
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np

from tsc.scenarios.synthetic.sampling import sample_log_uniform, sample_weighted

# The weight of each (column count, row count).
_SHAPE_WEIGHTS = {(1, 1): 5, (2, 1): 4, (3, 1): 3, (4, 1): 1.5, (2, 2): 2, (3, 2): 1, (3, 3): 0.5}
_LANE_WIDTH_M = 3.2
_CORNER_RADIUS_M = 5.0
_SHORT_BLOCK_M = 50.0  # a shorter block stores only a few vehicles per lane


@dataclass(frozen=True)
class Junction:
    """A node of the network. The default is an unsignalized boundary node."""

    name: str
    x_m: float
    y_m: float
    signal_id: str = ""  # equal for joined junctions; empty if unsignalized
    node_type: str = "dead_end"  # netconvert's `type`
    phase_layout: str = "opposites"  # netconvert's `tlLayout`, or NEMA for a dual-ring controller


@dataclass(frozen=True)
class Edge:
    """One direction of a street, between two junctions."""

    start: Junction
    end: Junction
    lane_count: int
    speed_limit_mps: float
    pocket_lane_count: int  # additional turn lanes, over the last `pocket_length_m`
    pocket_length_m: float

    @property
    def name(self) -> str:
        return f"{self.start.name}-{self.end.name}"

    @property
    def heading(self) -> complex:
        """The direction of travel, as a unit vector in the complex plane."""
        displacement_m = complex(self.end.x_m - self.start.x_m, self.end.y_m - self.start.y_m)
        return displacement_m / abs(displacement_m)


class District(NamedTuple):
    """A connected component of a synthetic network."""

    edges: list[Edge]
    has_crossings: bool
    has_bike_lanes: bool

    @property
    def non_motorized_lane_count(self) -> int:
        """The number of sidewalks and bike lanes on each edge."""
        return self.has_crossings + self.has_bike_lanes

    @property
    def incoming_lane_count(self) -> int:
        """The approximate number of lanes and crossings that its signals control."""
        return sum(
            edge.lane_count + edge.pocket_lane_count + self.non_motorized_lane_count
            for edge in self.edges
            if edge.end.signal_id
        )


class _Street(NamedTuple):
    """The properties that all edges of a grid row or column have in common."""

    lane_count: int
    speed_limit_mps: float
    one_way_direction: int = 0  # 1 northbound, -1 southbound, 0 two-way


def sample_district(rng: np.random.Generator, name: str, west_m: float) -> District:
    """Returns an irregular grid, whose boundary arms are randomly removed, added and rotated.

    Args:
        rng: The random number generator.
        name: The prefix of the district's junction names.
        west_m: The x coordinate of its first column.
    """
    column_count, row_count = sample_weighted(rng, _SHAPE_WEIGHTS)
    rows = [_sample_street(rng, {1: 3, 2: 5, 3: 1.5, 4: 0.5}) for _ in range(row_count)]
    columns = [_sample_street(rng, {1: 6, 2: 3, 3: 0.8, 4: 0.2}) for _ in range(column_count)]
    short_probability = 0.45 if row_count == 1 else 0.1
    block_lengths_m = _sample_block_lengths_m(rng, column_count - 1, short_probability)
    columns = _sample_one_way_directions(rng, columns, block_lengths_m)
    grid = _sample_junctions(rng, name, west_m, columns, rows, block_lengths_m)
    pocket_probability = sample_weighted(rng, {0.0: 2, 0.4: 4, 0.9: 4})
    edges: list[Edge] = []
    for (x, y), junction in grid.items():
        boundary_arms = []
        for dx, dy in ((1, 0), (0, 1), (-1, 0), (0, -1)):
            street = rows[y] if dx else columns[x]
            if neighbor := grid.get((x + dx, y + dy)):
                edges += _sample_edge(rng, neighbor, junction, street, pocket_probability)
            else:
                boundary_arms.append((math.atan2(dy, dx) + rng.normal(0, 0.1), street))
        arm_count = sample_weighted(rng, {3: 4, 4: 5.3, 5: 0.7 * (len(boundary_arms) > 2)})
        if arm_count == 3 and boundary_arms:
            boundary_arms.pop(rng.integers(len(boundary_arms)))
        elif arm_count == 5:
            angle_rad, street = boundary_arms.pop()
            boundary_arms.append((angle_rad - 0.45, street))
            boundary_arms.append((angle_rad + 0.45, _sample_street(rng, {1: 1})))
        for arm_index, (angle_rad, street) in enumerate(boundary_arms):
            length_m = 20 + sample_log_uniform(rng, 35, 300)
            x_m = junction.x_m + length_m * math.cos(angle_rad)
            y_m = junction.y_m + length_m * math.sin(angle_rad)
            boundary_node = Junction(f"{junction.name}.{arm_index}", x_m, y_m)
            edges += _sample_edge(rng, boundary_node, junction, street, pocket_probability)
            edges += _sample_edge(rng, junction, boundary_node, street)
    has_crossings = rng.random() < 0.25
    has_bike_lanes = rng.random() < (0.35 if has_crossings else 0.05)
    return District(edges, has_crossings, has_bike_lanes)


def _sample_street(rng: np.random.Generator, lane_count_weights: dict[int, float]) -> _Street:
    lane_count = sample_weighted(rng, lane_count_weights)
    speed_limit_kmh = sample_weighted(rng, {30: 1.5, 40: 1, 50: 6, 60: 1, 70: 0.7})
    return _Street(lane_count, speed_limit_kmh / 3.6)


def _sample_block_lengths_m(
    rng: np.random.Generator, block_count: int, short_probability: float
) -> list[float]:
    ranges_m = (
        (6, _SHORT_BLOCK_M) if rng.random() < short_probability else (60, 400)
        for _ in range(block_count)
    )
    return [sample_log_uniform(rng, low_m, high_m) for low_m, high_m in ranges_m]


def _sample_one_way_directions(
    rng: np.random.Generator, columns: list[_Street], block_lengths_m: list[float]
) -> list[_Street]:
    """Two columns separated by a short block often become the carriageways of a divided road."""
    columns = [
        street._replace(one_way_direction=sample_weighted(rng, {0: 14, 1: 1, -1: 1}))
        for street in columns
    ]
    for x, block_length_m in enumerate(block_lengths_m):
        if block_length_m < _SHORT_BLOCK_M and rng.random() < 0.4:
            direction = sample_weighted(rng, {1: 4, -1: 1})
            columns[x + 1] = columns[x]._replace(one_way_direction=direction)
            columns[x] = columns[x]._replace(one_way_direction=-direction)
    return columns


def _compute_positions_m(streets: list[_Street], block_lengths_m: list[float]) -> list[float]:
    """Returns the centerline offsets of parallel `streets` from the first."""
    half_widths_m = [_LANE_WIDTH_M * street.lane_count + _CORNER_RADIUS_M for street in streets]
    spacings_m = map(sum, zip(block_lengths_m, half_widths_m, half_widths_m[1:], strict=False))
    return [0.0, *accumulate(spacings_m)]


def _sample_junctions(
    rng: np.random.Generator,
    district_name: str,
    west_m: float,
    columns: list[_Street],
    rows: list[_Street],
    block_lengths_m: list[float],
) -> dict[tuple[int, int], Junction]:
    """Returns the junctions by (column, row). `block_lengths_m` separate the columns."""
    column_positions_m = _compute_positions_m(columns, block_lengths_m)
    row_block_lengths_m = _sample_block_lengths_m(rng, len(rows) - 1, short_probability=0)
    row_positions_m = _compute_positions_m(rows, row_block_lengths_m)
    node_type = sample_weighted(rng, {"traffic_light": 4, "traffic_light_right_on_red": 1})
    grid: dict[tuple[int, int], Junction] = {}
    for x, y in product(range(len(columns)), range(len(rows))):
        name = f"{district_name}{x}{y}"
        position_m = west_m + column_positions_m[x], row_positions_m[y]
        phase_layout = sample_weighted(rng, {"opposites": 7, "incoming": 1, "NEMA": 2})
        if grid and columns[x].lane_count == 1 and rng.random() < 0.2:
            grid[x, y] = Junction(name, *position_m, node_type="priority")
        elif x and block_lengths_m[x - 1] < _SHORT_BLOCK_M and rng.random() < 0.3:
            grid[x, y] = Junction(name, *position_m, grid[x - 1, y].signal_id or name, node_type)
        else:
            grid[x, y] = Junction(name, *position_m, name, node_type, phase_layout)
    return grid


def _sample_edge(
    rng: np.random.Generator,
    start: Junction,
    end: Junction,
    street: _Street,
    pocket_probability: float = 0.0,
) -> list[Edge]:
    """Returns one edge, or none if `street` is one-way in the opposite direction."""
    if street.one_way_direction * (end.y_m - start.y_m) < 0:
        return []
    length_m = math.dist((start.x_m, start.y_m), (end.x_m, end.y_m))
    allows_pocket = end.signal_id and length_m > 70 and street.lane_count < 4
    pocket_lane_count = 0
    if allows_pocket and rng.random() < pocket_probability:
        pocket_lane_count = sample_weighted(rng, {1: 4, 2: street.lane_count < 3})
    pocket_m = min(20 + sample_log_uniform(rng, 8, 90), length_m - 35)
    return [
        Edge(start, end, street.lane_count, street.speed_limit_mps, pocket_lane_count, pocket_m)
    ]
