"""Draws snapshots of a simulation as images, with a panel for each controller."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from jaxtyping import UInt8
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

from tsc.sumo.loading.geometry import NetworkGeometry
from tsc.sumo.snapshots import Snapshot
from tsc.visualization.maps import LANE_WIDTH_M, POINTS_PER_INCH, compute_view_bounds, draw_lanes
from tsc.zones import HALTING_SPEED_MPS

_PANEL_PX, _HEADER_PX, _DPI = 800, 56, 100
_MAX_NAME_LENGTH = 40
_SIGNAL_COLORS = {"G": "#00a650", "g": "#7bd389", "y": "#ffc400", "Y": "#ffc400", "r": "#e11d1d"}
_OTHER_SIGNAL_COLOR = "#f08c00"
_MOVING_COLOR, _HALTED_COLOR, _PEDESTRIAN_COLOR = "#1f5fbf", "#111111", "#b026c9"


class FrameRenderer:
    """Draws the lanes once, and the traffic and the signals for each frame.

    Args:
        geometry: The network.
        names: The title of each panel. The panels form a row, or a column if the network is wide.
    """

    def __init__(self, geometry: NetworkGeometry, names: Sequence[str]) -> None:
        size_m = np.ptp(compute_view_bounds(geometry), axis=0)
        is_wide = size_m[0] > 1.6 * size_m[1]
        size_px = size_m / size_m.max() * _PANEL_PX * (1 + is_wide)
        width_px, height_px = (np.ceil(size_px / 2) * 2).tolist()  # yuv420p requires even sizes
        width_px = max(width_px, _PANEL_PX / 2)
        row_px = height_px + _HEADER_PX
        column_count, row_count = (1, len(names)) if is_wide else (len(names), 1)
        frame_px = np.array([column_count * width_px, row_count * row_px])
        figure = Figure(figsize=tuple((frame_px + 0.1) / _DPI), dpi=_DPI)
        self._canvas = FigureCanvasAgg(figure)
        self._panels = []
        for index, name in enumerate(names):
            origin_px = (0, (row_count - 1 - index) * row_px) if is_wide else (index * width_px, 0)
            axis = figure.add_axes((*(origin_px / frame_px), *((width_px, height_px) / frame_px)))
            self._panels.append(_Panel(axis, name, geometry))
        self._canvas.draw()
        self._background = self._canvas.copy_from_bbox(figure.bbox)

    def render_frame(self, snapshots: Sequence[Snapshot]) -> UInt8[np.ndarray, "height width 4"]:
        """Returns an RGBA image of one snapshot per panel. The next call overwrites it."""
        self._canvas.restore_region(self._background)
        for panel, snapshot in zip(self._panels, snapshots, strict=True):
            panel.draw_snapshot(snapshot)
        return np.asarray(self._canvas.buffer_rgba())


class _Panel:
    """The axes of one controller: static lanes, and artists that are redrawn for each frame."""

    def __init__(self, axis: Axes, name: str, geometry: NetworkGeometry) -> None:
        bounds_m = compute_view_bounds(geometry)
        draw_lanes(axis, list(geometry.lane_shapes.values()), bounds_m, color="0.85")
        points_per_m = axis.bbox.width * POINTS_PER_INCH / _DPI / np.ptp(bounds_m[:, 0])
        marker_area = max(LANE_WIDTH_M * points_per_m, 2.5) ** 2
        self._name = name if len(name) <= _MAX_NAME_LENGTH else f"…{name[1 - _MAX_NAME_LENGTH :]}"
        self._links = [
            (signal_index, link_index, point)
            for signal_index, markers in enumerate(geometry.link_markers.values())
            for link_index, points in markers.items()
            for point in points
        ]
        scatter = partial(axis.scatter, s=marker_area, linewidths=0, animated=True)
        self._signals = scatter(*np.array([point for *_, point in self._links]).T, marker="s")
        self._vehicles = scatter([], [])
        self._pedestrians = scatter([], [], color=_PEDESTRIAN_COLOR)
        self._title = axis.text(
            0.5, 1.01, "", transform=axis.transAxes, ha="center", va="bottom", animated=True
        )
        self._title.set_parse_math(False)
        self._axis = axis

    def draw_snapshot(self, snapshot: Snapshot) -> None:
        is_halted = snapshot.vehicles[:, 2] < HALTING_SPEED_MPS
        vehicle_colors = to_rgba_array([_MOVING_COLOR, _HALTED_COLOR])[is_halted.astype(int)]
        self._vehicles.set_offsets(snapshot.vehicles[:, :2])
        self._vehicles.set_color(vehicle_colors.tolist())
        self._pedestrians.set_offsets(snapshot.pedestrians)
        states = (snapshot.signal_states[signal][link] for signal, link, _ in self._links)
        self._signals.set_color([_SIGNAL_COLORS.get(s, _OTHER_SIGNAL_COLOR) for s in states])
        self._title.set_text(
            f"{self._name}\n{snapshot.time_s:,.0f} s: {is_halted.sum()} halted (black), "
            f"{(~is_halted).sum()} moving (blue)"
        )
        for artist in (self._signals, self._vehicles, self._pedestrians, self._title):
            self._axis.draw_artist(artist)
