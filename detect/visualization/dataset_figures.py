"""The figures of `roadjax detect inspect`: class balance, box sizes, samples and leaks."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from more_itertools import interleave_longest, take, unique_everseen

from detect.data.images import decode_image, resize_long_side
from detect.data.inspection import compute_relative_box_sizes
from detect.data.validation import ValidatedSample, ValidationReport
from detect.visualization.drawing import draw_boxes, get_class_color, use_figure_style

_MAX_PLOTTED_CLASSES = 25
_MAX_SCATTER_POINTS = 20_000
_MAX_SAMPLES = 16
_MAX_LEAK_PAIRS = 8
_GRID_COLUMN_COUNT = 4
_TILE_SIZE_PX = 384
_MAX_TITLE_LENGTH = 36
_BACKGROUND_CLASS = -1


@use_figure_style()
def plot_classes_and_sizes(report: ValidationReport) -> Figure:
    """Returns a bar chart of the box counts by class and split, and a scatter plot of box sizes."""
    boxes_by_split = {
        name: compute_relative_box_sizes([sample.ground_truth for sample in samples])
        for name, samples in report.splits.items()
    }
    class_count, split_count = len(report.classes), len(boxes_by_split)
    box_counts = np.array(
        [np.bincount(classes, minlength=class_count) for _, classes in boxes_by_split.values()]
    )
    top_classes = np.sort(np.argsort(-box_counts.sum(axis=0), stable=True)[:_MAX_PLOTTED_CLASSES])
    figure = Figure(figsize=(11, max(4.5, 0.27 * len(top_classes))), layout="constrained")
    count_axes, size_axes = figure.subplots(1, 2)
    rows, left = np.arange(len(top_classes)), np.zeros(len(top_classes))
    for i, split_name in enumerate(boxes_by_split):
        widths, gray = box_counts[i, top_classes], str(0.25 + 0.6 * i / split_count)
        count_axes.barh(rows, widths, left=left, label=split_name, color=gray)
        left += widths
    count_axes.set_yticks(rows, [report.classes[i] for i in top_classes])
    count_axes.invert_yaxis()
    count_axes.locator_params(axis="x", integer=True)
    count_axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), ncols=split_count)
    count_axes.set_xlabel("Boxes")
    title = "Classes" if len(top_classes) == class_count else f"Top {len(top_classes)}"
    count_axes.set_title(title, loc="left")
    for tick, class_index in zip(count_axes.get_yticklabels(), top_classes.tolist(), strict=True):
        tick.set_color(get_class_color(class_index))
    _plot_box_sizes(size_axes, *map(np.concatenate, zip(*boxes_by_split.values(), strict=True)))
    return figure


@use_figure_style()
def plot_samples(report: ValidationReport) -> Figure:
    """Returns a grid of random images, taken from each class in turn to include rare classes."""
    tiles = [(name, sample) for name, samples in report.splits.items() for sample in samples]
    indices_by_class: dict[int, list[int]] = defaultdict(list)
    for i in np.random.default_rng(0).permutation(len(tiles)).tolist():
        for class_index in set(tiles[i][1].ground_truth.classes.tolist()) or {_BACKGROUND_CLASS}:
            indices_by_class[class_index].append(i)
    indices = take(_MAX_SAMPLES, unique_everseen(interleave_longest(*indices_by_class.values())))
    return _plot_image_grid([tiles[i] for i in indices], report.classes)


@use_figure_style()
def plot_leaks(report: ValidationReport) -> Figure:
    """Returns a grid of leaked pairs, evenly spaced from the most to the least similar."""
    indices = np.unique(np.linspace(0, len(report.leaks) - 1, _MAX_LEAK_PAIRS).astype(int))
    leaks = [report.leaks[i] for i in indices]
    tiles = [tile for leak in leaks for tile in zip(leak.splits, leak.samples, strict=True)]
    return _plot_image_grid(tiles, report.classes)


def _plot_box_sizes(axes: Axes, sizes_wh: np.ndarray, classes: np.ndarray) -> None:
    indices = np.random.default_rng(0).permutation(len(classes))[:_MAX_SCATTER_POINTS]
    widths, heights = sizes_wh[indices].T
    axes.scatter(widths, heights, 10, list(map(get_class_color, classes[indices])), alpha=0.6, lw=0)
    limits = (0, 1.03 * float(sizes_wh.max()))
    axes.set(xlim=limits, ylim=limits, xlabel="Width", ylabel="Height", aspect=1)
    axes.set_title("Box sizes, relative to the image's long side", loc="left")


def _plot_image_grid(
    tiles: Sequence[tuple[str, ValidatedSample]], class_names: Sequence[str]
) -> Figure:
    column_count = min(len(tiles), _GRID_COLUMN_COUNT)
    row_count = math.ceil(len(tiles) / _GRID_COLUMN_COUNT)
    figure = Figure(figsize=(3 * column_count, 2.9 * row_count), layout="constrained")
    for i, (split_name, sample) in enumerate(tiles, 1):
        _plot_tile(figure.add_subplot(row_count, column_count, i), split_name, sample, class_names)
    return figure


def _plot_tile(
    axes: Axes, split_name: str, validated: ValidatedSample, class_names: Sequence[str]
) -> None:
    sample, ground_truth = validated.sample, validated.ground_truth
    image = resize_long_side(decode_image(sample.read_bytes()), _TILE_SIZE_PX)
    boxes_xyxy = ground_truth.boxes_xyxy * _TILE_SIZE_PX / ground_truth.size_wh.max()
    axes.imshow(draw_boxes(image, boxes_xyxy, ground_truth.classes, class_names))
    file_name = PurePath(sample.name).name.encode(errors="replace").decode()
    if len(file_name) > _MAX_TITLE_LENGTH:
        file_name = f"{file_name[:_MAX_TITLE_LENGTH]}…"
    axes.set_title(f"{split_name}: {file_name}", size="x-small")
    axes.set_axis_off()
