"""Figures of a detector: learning curves, metrics, a training batch and attention feature maps."""

import math
from collections.abc import Mapping, Sequence

import jax
import numpy as np
from jaxtyping import Array, Float
from matplotlib.figure import Figure
from PIL import Image

from detect.inference.detector import Detector
from detect.inference.letterbox import letterbox_image
from detect.models.architecture import parse_layer_index
from detect.models.attention import GATING_INTERMEDIATE
from detect.models.summary import describe_module
from detect.training.loss import Losses, Targets
from detect.visualization.drawing import draw_boxes, use_figure_style

_MAX_LABELED_CURVE_COUNT = 10  # With more classes, all curves are gray and share one legend entry.
_MAX_CONFUSION_CLASS_COUNT = 20
_FEATURE_GRID_SHAPE = (4, 8)
_MAX_GRID_IMAGE_COUNT = 16
_GRID_GAP_PX = 4


@use_figure_style()
def plot_learning_curves(history: Sequence[Mapping]) -> Figure:
    """Returns the three losses and the validation mAP by epoch, from a run's rows of metrics."""
    figure = Figure(figsize=(13, 3.3), layout="constrained")
    *loss_axes_list, map_axes = figure.subplots(1, 4)
    epochs = [row["step"] for row in history]
    for axes, name in zip(loss_axes_list, Losses._fields, strict=True):
        axes.plot(epochs, [row[f"loss/{name}"] for row in history], "k.-", markersize=2)
        axes.set(title=f"Training loss: {name}", ylim=(0, None))
    validation_rows = [row for row in history if "validation/map50" in row]
    for key, label in (("map50", "mAP50"), ("map50_95", "mAP50-95")):
        points = [(row["step"], row[f"validation/{key}"]) for row in validation_rows]
        map_axes.plot(*zip(*points, strict=True), ".-", label=label)
    map_axes.set(title="Validation", ylim=(0, 1.02))
    map_axes.legend(frameon=False)
    for axes in figure.axes:
        axes.set(xlabel="Epoch", xlim=(0, None))
        axes.locator_params(axis="x", integer=True, nbins=5)
    return figure


@use_figure_style()
def plot_precision_recall(metrics: Mapping) -> Figure:
    """Returns COCO's interpolated curves at an IoU of 0.5, from the result of `score`."""
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    curves = np.array([row["precision_by_recall"] for row in metrics["classes"].values()])
    recalls = np.linspace(0, 1, curves.shape[1])
    has_class_labels = len(curves) <= _MAX_LABELED_CURVE_COUNT
    lines = axes.plot(recalls, curves.T, lw=1.2, color=None if has_class_labels else "0.8")
    labels = [f"{name} {row['map50']:.3f}" for name, row in metrics["classes"].items()]
    if not has_class_labels:
        lines, labels = lines[:1], ["each class"]
    lines += axes.plot(recalls, curves.mean(0), "k", lw=2.5)
    labels.append(f"mean {metrics['map50']:.3f}")
    figure.legend(lines, labels, title="AP50", loc="outside right upper", frameon=False)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
    return figure


@use_figure_style()
def plot_confusion_matrix(metrics: Mapping) -> Figure:
    """Returns the confusion matrix of the 20 most frequent classes, from the result of `score`."""
    counts, classes = np.array(metrics["confusion"]["counts"]), metrics["confusion"]["classes"]
    classes_by_frequency = np.argsort(-counts[:-1].sum(1), stable=True)
    indices = [*sorted(classes_by_frequency[:_MAX_CONFUSION_CLASS_COUNT]), -1]
    fractions = (counts / counts.sum(1, keepdims=True).clip(1))[np.ix_(indices, indices)]
    counts = counts[np.ix_(indices, indices)]
    names = [[*classes, "background"][index] for index in indices]
    side_inches = 3.5 + 0.3 * len(names)
    figure = Figure(figsize=(side_inches, side_inches), layout="constrained")
    axes = figure.subplots()
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*counts.nonzero(), strict=True):
        color = "white" if fractions[row, column] > 0.6 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=color)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    title = f"Boxes scoring {metrics['min_score']:g} or more"
    if len(classes) > _MAX_CONFUSION_CLASS_COUNT:
        title += f"; the {_MAX_CONFUSION_CLASS_COUNT} most frequent classes"
    axes.set(xlabel="Detected", ylabel="True", title=title)
    return figure


def draw_batch_grid(
    images: Float[Array, "batch size size 3"], targets: Targets, class_names: Sequence[str]
) -> Image.Image:
    """Returns a grid of the first 16 images of an augmented batch, with their target boxes.

    Args:
        images: RGB values in [0, 1].
        targets: The boxes of each image.
        class_names: The label text of each class.
    """
    image_count = min(len(images), _MAX_GRID_IMAGE_COUNT)
    column_count = math.ceil(math.sqrt(image_count))
    row_count = math.ceil(image_count / column_count)
    cell_size = images.shape[1] + _GRID_GAP_PX
    grid_wh = (column_count * cell_size - _GRID_GAP_PX, row_count * cell_size - _GRID_GAP_PX)
    grid = Image.new("RGB", grid_wh, "white")
    for index, pixels, boxes_xyxy, classes, is_valid in zip(
        range(image_count), *jax.device_get((images, *targets)), strict=False
    ):
        image = Image.fromarray((255 * pixels).round().astype(np.uint8))
        image = draw_boxes(image, boxes_xyxy[is_valid], classes[is_valid], class_names)
        row, column = divmod(index, column_count)
        grid.paste(image, (column * cell_size, row * cell_size))
    return grid


@use_figure_style()
def plot_feature_maps(detector: Detector, image: Image.Image) -> Figure:
    """Returns the first attention block's 32 highest-variance channels, before and after gating.

    The two maps of a channel share one color scale.
    """
    pixels = letterbox_image(image, detector.size, square=True).pixels
    module_name, features, gated_features = _compute_attention_features(detector, pixels)
    label, layer_index = (
        describe_module(detector.weights.model, module_name),
        parse_layer_index(module_name),
    )

    figure = Figure(figsize=(12, 10), layout="constrained")
    grid = figure.add_gridspec(2, 2, width_ratios=(1, 4))
    input_panel, top_panel, bottom_panel = map(
        figure.add_subfigure, (grid[:, 0], grid[0, 1], grid[1, 1])
    )
    input_panel.subplots().imshow(pixels)
    input_panel.axes[0].set_title("Input")
    top_panel.suptitle(f"Before {label}, at layer {layer_index}; red is positive")
    bottom_panel.suptitle("After, with each channel's mean gain")
    top_grid = top_panel.subplots(*_FEATURE_GRID_SHAPE).flat
    bottom_grid = bottom_panel.subplots(*_FEATURE_GRID_SHAPE).flat
    channels = np.sort(np.argsort(-features.std((0, 1)))[: math.prod(_FEATURE_GRID_SHAPE)])
    for channel, top_axes, bottom_axes in zip(channels, top_grid, bottom_grid, strict=False):
        feature_map, gated_map = features[..., channel], gated_features[..., channel]
        max_magnitude = max(abs(feature_map).max(), abs(gated_map).max())
        color_scale = {"vmin": -max_magnitude, "vmax": max_magnitude, "cmap": "RdBu_r"}
        top_axes.imshow(feature_map, **color_scale)
        bottom_axes.imshow(gated_map, **color_scale)
        gain = abs(gated_map).sum() / max(abs(feature_map).sum(), 1e-12)
        top_axes.set_title(str(channel), size="small")
        bottom_axes.set_title(f"{channel}: ×{gain:.2f}", size="small")
    for axes in figure.axes:
        axes.set_axis_off()
    return figure


def _compute_attention_features(
    detector: Detector, pixels: np.ndarray
) -> tuple[str, np.ndarray, np.ndarray]:
    """Returns the first attention block's name, and its HWC features before and after gating."""
    apply_model = jax.jit(detector.weights.model.apply, static_argnames="mutable")
    _, state = apply_model(detector.variables, pixels[None] / 255, mutable="intermediates")
    module_name = min(state["intermediates"], key=parse_layer_index)
    sown_features = state["intermediates"][module_name][GATING_INTERMEDIATE][0]
    features, gated_features = (np.array(array[0], np.float32) for array in sown_features)
    return module_name, features, gated_features
