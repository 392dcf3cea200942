"""Renders a `Chart` with Matplotlib."""

import io
import math
from collections.abc import Sequence

import matplotlib
import noto_cjk_sans_otc
import numpy as np
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from launch.report.charts import Chart, Panel

_RC_PARAMS: dict = {
    "font.family": ["DejaVu Sans", "Noto Sans CJK SC"],  # the second, for CJK characters
    "font.size": 8,
    "text.parse_math": False,  # variant and signal names can contain $
    "pdf.fonttype": 42,  # publishers reject the default, Type 3
    "svg.hashsalt": "roadjax",
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_FIGURE_WIDTH_IN = 7.0  # the text width of a two-column page
_MAX_PANELS_PER_ROW = 3
_MAX_TICK_COUNT = 6
_MAX_LABEL_LENGTH = 48
_MARKERS = "osD^v<>pPX"

font_manager.fontManager.addfont(str(noto_cjk_sans_otc.FONT_PATH))


def render_chart(chart: Chart) -> dict[str, bytes]:
    """Returns the contents of an SVG and a PDF file, by suffix without the dot.

    The files hold no timestamp, so equal charts give equal bytes.
    """
    contents = {}
    with matplotlib.rc_context(_RC_PARAMS):
        figure = _plot_curves(chart) if chart.panels[0].x_label else _plot_forest(chart)
        for suffix, date_key in (("svg", "Date"), ("pdf", "CreationDate")):
            figure.savefig(buffer := io.BytesIO(), format=suffix, metadata={date_key: None})
            contents[suffix] = buffer.getvalue()
    return contents


def _get_series_style(chart: Chart, name: str) -> dict:
    index = chart.series_names.index(name)
    colors = [*matplotlib.colormaps["tab10"](range(10)), *matplotlib.colormaps["Dark2"](range(8))]
    return {"color": colors[index % len(colors)], "marker": _MARKERS[index % len(_MARKERS)]}


def _plot_forest(chart: Chart) -> Figure:
    names = list(chart.panels[0].levels)
    figure = Figure(figsize=(_FIGURE_WIDTH_IN, 0.7 + 0.22 * len(names)), layout="constrained")
    subplots = figure.subplots(1, len(chart.panels), sharey=True, squeeze=False)[0]
    for axes, panel in zip(subplots, chart.panels, strict=True):
        for name, (mean, ci95) in panel.levels.items():
            style = _get_series_style(chart, name)
            axes.errorbar(mean, names.index(name), xerr=ci95, ms=4, capsize=2, lw=1, **style)
        axes.set(title=panel.title, ylim=(len(names) - 0.5, -0.5))
        axes.set_yticks(range(len(names)), map(_truncate_label, names))
        axes.set_xlim(left=max(axes.get_xlim()[0], 0))  # every metric is non-negative
        axes.grid(color="0.92")
    return figure


def _plot_curves(chart: Chart) -> Figure:
    panel_count = len(chart.panels)
    row_count = math.ceil(panel_count / _MAX_PANELS_PER_ROW)
    column_count = min(panel_count, _MAX_PANELS_PER_ROW)
    figure = Figure(figsize=(_FIGURE_WIDTH_IN, 0.6 + 2.3 * row_count), layout="constrained")
    subplots = [figure.add_subplot(row_count, column_count, i + 1) for i in range(panel_count)]
    handles: dict[str, Artist] = {}
    for axes, panel in zip(subplots, chart.panels, strict=True):
        handles |= _plot_panel(axes, chart, panel)
        if panel.scatter_points:  # autoscaling includes their error bars
            _try_log_scale(axes, "y", panel.means)
        else:
            scale_panels = chart.panels if chart.shares_y_axis else [panel]
            _set_y_scale(axes, [mean for other in scale_panels for mean in other.means])
        _set_x_scale(axes, sorted({x for x, _ in panel.points}))
    if labels := list(map(_truncate_label, handles)):
        # About 100 characters fit in one row of the legend, and a handle is as wide as 7.
        legend_column_count = min(max(100 // (max(map(len, labels)) + 7), 1), 7)
        figure.legend(
            list(handles.values()),
            labels,
            loc="outside lower center",
            ncols=legend_column_count,
            frameon=False,
        )
    return figure


def _plot_panel(axes: Axes, chart: Chart, panel: Panel) -> dict[str, Artist]:
    """Returns the legend handle of each series."""
    handles: dict[str, Artist] = {}
    for name, level in panel.levels.items():
        color = _get_series_style(chart, name)["color"]
        handles[name] = axes.axhline(level.mean, color=color, ls="--", lw=0.9)
    for name, curve in panel.curves.items():
        means, half_widths = np.array([(y.mean, y.ci95 or 0) for y in curve.values()]).T
        x_values, style = list(curve), _get_series_style(chart, name)
        [handles[name]] = axes.plot(x_values, means, ms=2.5, lw=1.1, **style)
        lower, upper = means - half_widths, means + half_widths
        axes.fill_between(x_values, lower, upper, fc=style["color"], alpha=0.15)
    if panel.scatter_points:
        rows = [(x, y.mean, y.ci95 or 0) for x, y in panel.scatter_points]
        x_values, means, half_widths = zip(*rows, strict=True)
        axes.errorbar(x_values, means, half_widths, fmt="o", ms=2.5, lw=0.6)
    axes.set(title=panel.title, xlabel=panel.x_label)
    return handles


def _set_y_scale(axes: Axes, means: Sequence[float]) -> None:
    """Sets the limits from the means, because intervals over few seeds can be far wider."""
    min_mean, max_mean = min(means), max(means)
    if _try_log_scale(axes, "y", means):
        axes.set_ylim(min_mean / 1.3, max_mean * 1.3)
    elif margin := (max_mean - min_mean) / 4:
        axes.set_ylim(max(min_mean - margin, 0), max_mean + margin)  # every metric is non-negative


def _set_x_scale(axes: Axes, x_values: Sequence[float]) -> None:
    is_evenly_spaced = len(x_values) < 3 or np.isclose(
        x_values[2] - x_values[1], x_values[1] - x_values[0], atol=0
    )
    if is_evenly_spaced or not _try_log_scale(axes, "x", x_values):
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=all(x % 1 == 0 for x in x_values)))
    elif len(x_values) <= _MAX_TICK_COUNT:
        axes.set_xticks(x_values)


def _try_log_scale(axes: Axes, axis_name: str, values: Sequence[float]) -> bool:
    """Sets a log scale, and returns True, if `values` are positive and span over a decade."""
    if not 0 < 10 * min(values) < max(values):
        return False
    axes.set(**{f"{axis_name}scale": "log"})
    axis = getattr(axes, f"{axis_name}axis")
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(values) < 50 * min(values) else (1,)))
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(NullFormatter())
    return True


def _truncate_label(label: str) -> str:
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[:20]}…{label[-27:]}"
