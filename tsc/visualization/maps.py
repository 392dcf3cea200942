"""Draws a road network, with its signals and detection zones."""

from collections.abc import Container

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from tsc.sumo.loading.geometry import NetworkGeometry, Points
from tsc.sumo.loading.scenario import Scenario
from tsc.zones import DETECTION_RANGE_M

Bounds = Float[np.ndarray, "2 2"]  # the lower left and upper right corners, in meters
LANE_WIDTH_M = 3.2
POINTS_PER_INCH = 72
_MIN_LANE_WIDTH_PT = 0.7
_MAX_LABEL_COUNT = 60
_MAX_LABEL_LENGTH = 16
_LABEL_SIZE_INCHES = (0.9, 0.12)


@matplotlib.rc_context({"text.parse_math": False})  # signal IDs may contain "$"
def plot_network(geometry: NetworkGeometry, scenario: Scenario) -> Figure:
    """Returns a map of the lanes, detection zones, and controlled and uncontrolled signals."""
    bounds_m = compute_view_bounds(geometry)
    width_m, height_m = np.ptp(bounds_m, axis=0)
    inches_per_m = 11 / max(width_m, height_m)
    size_inches = max(width_m * inches_per_m, 7), height_m * inches_per_m + 0.6
    figure = Figure(figsize=size_inches, layout="constrained")
    axis = figure.subplots()
    draw_lanes(axis, list(geometry.lane_shapes.values()), bounds_m, color="0.8")
    zone_shapes = [
        _clip_to_detection_range(geometry.lane_shapes[segment.lane], segment.start_m)
        for segment in scenario.network.zones
        if segment.start_m > 0
    ]
    draw_lanes(axis, zone_shapes, bounds_m, color="#7fb2e5", label="detection zone")
    positions_m = {
        signal_id: np.concatenate(list(markers.values())).mean(axis=0)
        for signal_id, markers in geometry.link_markers.items()
        if markers
    }
    _draw_signals(axis, positions_m, scenario.uncontrolled_signals)
    _label_signals(axis, positions_m, scenario.uncontrolled_signals, inches_per_m)
    title = f"{width_m:,.0f} m × {height_m:,.0f} m"
    figure.legend(loc="outside lower center", ncols=3, frameon=False, title=title)
    return figure


def compute_view_bounds(geometry: NetworkGeometry) -> Bounds:
    """Returns the padded bounds of the lanes near signals, with an aspect ratio of at most 3."""
    lanes_m = np.concatenate(list(geometry.lane_shapes.values()))
    markers_m = np.concatenate(
        [points for markers in geometry.link_markers.values() for points in markers.values()]
    )
    low_m = np.maximum(lanes_m.min(axis=0), markers_m.min(axis=0) - DETECTION_RANGE_M)
    high_m = np.minimum(lanes_m.max(axis=0), markers_m.max(axis=0) + DETECTION_RANGE_M)
    half_size_m = np.maximum(high_m - low_m, (high_m - low_m).max() / 3) * 0.52
    return (low_m + high_m) / 2 + np.outer([-1, 1], half_size_m)


def draw_lanes(axis: Axes, shapes: list[Points], bounds_m: Bounds, **style: object) -> None:
    """Draws lanes to scale, with a minimum line width, and limits `axis` to `bounds_m`.

    Args:
        axis: The axes to draw on.
        shapes: The centerline of each lane, in meters.
        bounds_m: The result of `compute_view_bounds`.
        **style: Properties of the `LineCollection`.
    """
    axis_width_px = axis.get_position().width * axis.figure.bbox.width
    axis_width_pt = axis_width_px * POINTS_PER_INCH / axis.figure.dpi
    lane_width_pt = max(LANE_WIDTH_M * axis_width_pt / np.ptp(bounds_m[:, 0]), _MIN_LANE_WIDTH_PT)
    lines = LineCollection(shapes, linewidths=lane_width_pt, capstyle="round")
    lines.set(**style)
    axis.add_collection(lines)
    axis.set(xlim=bounds_m[:, 0], ylim=bounds_m[:, 1], aspect="equal")
    axis.set_axis_off()


def _clip_to_detection_range(shape: Points, start_m: float) -> Points:
    """`start_m` is the distance from the first point of `shape` to the stop line."""
    arc_lengths_m = np.append([0], np.linalg.norm(np.diff(shape, axis=0), axis=1).cumsum())
    clip_m = min(max(start_m - DETECTION_RANGE_M, 0), arc_lengths_m[-1])
    first_point = [np.interp(clip_m, arc_lengths_m, coordinates) for coordinates in shape.T]
    return np.vstack([first_point, shape[arc_lengths_m >= clip_m]])


def _draw_signals(
    axis: Axes, positions_m: dict[str, np.ndarray], uncontrolled_ids: Container[str]
) -> None:
    for is_uncontrolled, marker, color, label in (
        (False, "o", "#0b6b3a", "controlled"),
        (True, "X", "#c2410c", "uncontrolled"),
    ):
        signal_ids = [key for key in positions_m if (key in uncontrolled_ids) == is_uncontrolled]
        if signal_ids:
            x_m, y_m = np.array([positions_m[signal_id] for signal_id in signal_ids]).T
            axis.scatter(x_m, y_m, 40, color, marker=marker, label=label, zorder=3)


def _label_signals(
    axis: Axes,
    positions_m: dict[str, np.ndarray],
    uncontrolled_ids: Container[str],
    inches_per_m: float,
) -> None:
    """Labels controlled signals first, and omits a label that would overlap an earlier one."""
    labeled_positions_m: list[np.ndarray] = []
    for signal_id in sorted(positions_m, key=uncontrolled_ids.__contains__)[:_MAX_LABEL_COUNT]:
        position_m = positions_m[signal_id]
        gaps_inches = (abs(position_m - other) * inches_per_m for other in labeled_positions_m)
        if all((gap_inches > _LABEL_SIZE_INCHES).any() for gap_inches in gaps_inches):
            labeled_positions_m.append(position_m)
            is_truncated = len(signal_id) > _MAX_LABEL_LENGTH
            label = f"{signal_id[: _MAX_LABEL_LENGTH - 1]}…" if is_truncated else signal_id
            axis.annotate(label, tuple(position_m), (5, 4), textcoords="offset points", fontsize=7)
