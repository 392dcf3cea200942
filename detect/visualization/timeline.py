"""Plots the events of a video against time."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from detect.video.events import Event
from detect.visualization.drawing import get_class_color, use_figure_style

_MAX_SECONDS_AXIS_S = 180.0  # a longer video's axis is in minutes


@use_figure_style()
def plot_timeline(events: Sequence[Event], classes: Sequence[str], duration_s: float) -> Figure:
    """Returns a figure with one row per class that has events. A bar's height is its confidence.

    Args:
        events: The events to plot.
        classes: The detector's class names, which determine the row order and colors.
        duration_s: Length of the time axis.
    """
    names = [name for name in reversed(classes) if any(event.behaviour == name for event in events)]
    figure = Figure(figsize=(10, 1.3 + 0.45 * max(len(names), 1)), layout="constrained")
    axes = figure.subplots()
    unit, unit_s = ("minutes", 60) if duration_s > _MAX_SECONDS_AXIS_S else ("s", 1)
    for row, name in enumerate(names):
        _, starts_s, ends_s, confidences = zip(
            *(event for event in events if event.behaviour == name), strict=True
        )
        color = get_class_color(classes.index(name))
        starts, ends = np.divide([starts_s, ends_s], unit_s)
        heights = 0.8 * np.array(confidences)
        axes.bar(starts, heights, ends - starts, row, align="edge", fc=color, ec=color, lw=0.5)
        axes.axhline(row, color="0.85", lw=0.8, zorder=0)
    axes.set_yticks(np.arange(len(names)) + 0.3, names)
    axes.tick_params(axis="y", length=0)
    axes.set(xlim=(0, duration_s / unit_s), ylim=(-0.1, max(len(names), 1)))
    axes.set_xlabel(f"Time ({unit})")
    axes.set_title("Events; a bar's height is its confidence" if events else "No events")
    return figure
