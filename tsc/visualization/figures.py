"""Plots the learning curves of a run, and its comparison with baselines."""

from collections.abc import Iterable, Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

_METRIC_TITLES = {
    "paper_wait_s": "Waiting time, the paper's metric (s)",
    "delay_s": "Delay per vehicle (s)",
}
_LEARNED_COLOR = "black"
_LEARNED_STYLE: dict = {"color": _LEARNED_COLOR, "marker": "o", "markersize": 3}
_disable_mathtext = matplotlib.rc_context({"text.parse_math": False})  # names may contain "$"


@_disable_mathtext
def plot_learning_curve(history: Sequence[Mapping], baselines: Mapping[str, dict]) -> Figure:
    """Returns a figure of the loss, and of the validation metrics and zone delay if logged.

    Args:
        history: The rows of `metrics.jsonl`, in order.
        baselines: By controller name, the validation summaries to draw as horizontal lines.
    """
    validation_rows = [row for row in history if "validation/delay_s" in row]
    metrics = list(_METRIC_TITLES) if validation_rows else []
    has_zone_delay = "zone_delay_h" in history[0]
    panel_count = len(metrics) + has_zone_delay + 1
    figure = Figure(figsize=(4.2 * panel_count, 4), layout="constrained")
    axes = figure.subplots(1, panel_count, squeeze=False)[0]
    steps, losses = ([row[key] for row in history] for key in ("step", "loss"))
    axes[-1].plot(steps, losses, **_LEARNED_STYLE)
    axes[-1].set(title="Training loss")
    for axis, metric in zip(axes[: len(metrics)], metrics, strict=True):
        _plot_validation_metric(axis, metric, validation_rows, baselines)
    for axis in axes:
        axis.set(xlabel="Updates", xlim=(0, None))
        axis.locator_params(axis="x", nbins=5)
        axis.spines[["top", "right"]].set_visible(False)
    if has_zone_delay:
        _plot_zone_delay(axes[-2], history)
    if metrics:
        handles, labels = axes[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside lower center", ncols=6, frameon=False)
    return figure


@_disable_mathtext
def plot_comparison(summaries: Mapping[str, dict], has_fixed_departures: bool) -> Figure:
    """Returns a bar chart of each controller's mean waiting time and delay, with 95% intervals.

    Args:
        summaries: The result of `tsc.compare`.
        has_fixed_departures: Whether the caption must say that departures match those in training.
    """
    names = list(summaries)
    colors = _assign_colors(names)
    figure = Figure(figsize=(9, 1.3 + 0.38 * len(names)), layout="constrained")
    axes = figure.subplots(1, 2, sharey=True)
    for axis, (metric, title) in zip(axes, _METRIC_TITLES.items(), strict=True):
        estimates = [summary[metric] for summary in summaries.values()]
        bars = axis.barh(
            names,
            [estimate["mean"] for estimate in estimates],
            xerr=[estimate["ci95"] or 0 for estimate in estimates],
            color=[colors[name] for name in names],
            error_kw={"ecolor": "0.5", "capsize": 3},
        )
        axis.bar_label(bars, fmt="%.1f" if metric == "delay_s" else "%.2f", padding=4)
        axis.set(title=title)
        axis.margins(x=0.15)
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].invert_yaxis()
    episode_count = len(summaries[names[0]]["delay_s"]["values"])
    caption = f"Means of {episode_count} held-out episodes, with 95% intervals"
    if has_fixed_departures:
        caption = (
            f"Means of {episode_count} episodes with new seeds, with 95% intervals. "
            "The scenario's fixed departures are the same as in training."
        )
    figure.supxlabel(caption, fontsize="medium")
    return figure


def _assign_colors(names: Iterable[str]) -> dict[str, str]:
    baselines = [name for name in names if name != "learned"]
    return {"learned": _LEARNED_COLOR} | {name: f"C{i}" for i, name in enumerate(baselines)}


def _plot_validation_metric(
    axis: Axes, metric: str, rows: Sequence[Mapping], baselines: Mapping[str, dict]
) -> None:
    steps = [row["step"] for row in rows]
    means = np.array([row[f"validation/{metric}"] for row in rows])
    ci95 = np.array([row.get(f"validation/{metric}_ci95", 0) for row in rows])
    axis.plot(steps, means, label="learned, with 95% interval", zorder=3, **_LEARNED_STYLE)
    axis.fill_between(steps, means - ci95, means + ci95, color=_LEARNED_COLOR, alpha=0.15, lw=0)
    colors = _assign_colors(baselines)
    for name, summary in baselines.items():
        axis.axhline(summary[metric]["mean"], color=colors[name], ls="--", lw=1.2, label=name)
    axis.set(title=_METRIC_TITLES[metric])
    if means.min() > 0:  # the values can span two orders of magnitude
        axis.set_yscale("log")
        axis.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
        axis.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.yaxis.set_minor_formatter(NullFormatter())


def _plot_zone_delay(axis: Axes, history: Sequence[Mapping]) -> None:
    rows = [row for row in history if "zone_delay_h" in row]
    episode_counts, delays_h = ([row[key] for row in rows] for key in ("episodes", "zone_delay_h"))
    axis.plot(episode_counts, delays_h, **_LEARNED_STYLE)
    axis.set(title="Zone delay per collected episode (h)", xlabel="Episodes collected")
    axis.set(xlim=(0, history[-1]["episodes"] + 1), ylim=(0, 1.1 * axis.get_ylim()[1]))
