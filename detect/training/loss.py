"""YOLOv5's anchor assignment, and its box, objectness and class losses."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int
from optax import sigmoid_binary_cross_entropy

from detect.models.architecture import ANCHORS_PER_CELL, STRIDES
from detect.models.yolov5 import FIRST_CLASS_INDEX, OBJECTNESS_INDEX, decode_boxes
from detect.ops.anchors import compute_size_ratios
from detect.ops.boxes import compute_ciou, convert_to_xywh
from detect.training.box_losses import compute_ciou_loss

_OBJECTNESS_WEIGHTS = (4.0, 1.0, 0.4)  # For each of `STRIDES`.
_NEIGHBOR_OFFSETS_XY = ((0, 0), (-1, 0), (0, -1), (1, 0), (0, 1))


class Targets(NamedTuple):
    """The ground-truth boxes of each image, padded to a fixed count."""

    boxes_xyxy: Float[Array, "*batch boxes 4"]  # In pixels.
    classes: Int[Array, "*batch boxes"]
    is_valid: Bool[Array, "*batch boxes"]  # False for padding.


class AssignmentConfig(NamedTuple):
    """The rules for matching anchors to boxes, from the `loss` section of the config."""

    max_ratio: float  # An anchor matches a box if their size ratio is below this value.
    exclusive: bool  # Whether an anchor that matches several boxes trains only on the best CIoU.


class Losses(NamedTuple):
    """A scalar for each loss term. The field names are also the keys of the logged metrics."""

    box: Array
    objectness: Array
    classes: Array


def assign_anchors(
    boxes_xywh: Float[Array, "boxes 4"],
    anchors_wh: Float[Array, "anchors 2"],
    grid_wh: Int[Array, " 2"],
    max_ratio: chex.Numeric,
) -> tuple[Int[Array, "5 boxes 2"], Bool[Array, "5 boxes anchors"]]:
    """Returns five candidate cells for each box, as xy, and which of their anchors match the box.

    Matches are in the cell that contains the box's center, and in the nearer neighbor of that cell
    along each axis.

    Args:
        boxes_xywh: Ground-truth boxes, in units of grid cells.
        anchors_wh: Anchor sizes, in units of grid cells.
        grid_wh: Number of columns and rows in the grid.
        max_ratio: An anchor matches a box only if their size ratio is below this value.
    """
    chex.assert_shape([boxes_xywh, anchors_wh, grid_wh], [(None, 4), (None, 2), (2,)])
    centers_xy = boxes_xywh[:, :2]
    uses_previous_cell, uses_next_cell = (
        (border_distance % 1 < 0.5) & (border_distance > 1)
        for border_distance in (centers_xy, grid_wh - centers_xy)
    )
    uses_center_cell = jnp.ones((1, len(centers_xy)), bool)
    uses_cell = jnp.concatenate([uses_center_cell, uses_previous_cell.T, uses_next_cell.T])
    cells_xy = jnp.floor(centers_xy + 0.5 * jnp.array(_NEIGHBOR_OFFSETS_XY)[:, None]).astype(int)
    has_similar_size = compute_size_ratios(boxes_xywh[:, 2:], anchors_wh) < max_ratio
    return jnp.clip(cells_xy, 0, grid_wh - 1), uses_cell[..., None] & has_similar_size


def compute_losses(
    logits: list[Array],
    targets: Targets,
    anchors_wh: Float[Array, "3 3 2"],
    config: AssignmentConfig,
    box_loss_fn: Callable = compute_ciou_loss,
) -> Losses:
    """Returns a batch's losses before their gains: each is a sum over strides of a batch mean.

    The box loss and the class loss are means over matched anchors. The objectness loss is a mean
    over all anchors. Its target, and exclusive assignment, use CIoU with any `box_loss_fn`.

    Args:
        logits: For each stride, an array of shape (batch, rows, columns, anchors, outputs).
        targets: The ground-truth boxes of each image in the batch.
        anchors_wh: Anchor sizes for each stride, in pixels.
        config: The rules for matching anchors to boxes.
        box_loss_fn: Maps one predicted and one target box, as xywh in grid cells, to a scalar.
    """
    chex.assert_equal_shape_prefix([*logits, *targets], 1)
    chex.assert_shape(anchors_wh, (len(STRIDES), ANCHORS_PER_CELL, 2))
    compute_image_losses = partial(_compute_level_losses, box_loss_fn=box_loss_fn)
    level_losses = []
    for level_logits, level_anchors_wh, stride, objectness_weight in zip(
        logits, anchors_wh, STRIDES, _OBJECTNESS_WEIGHTS, strict=True
    ):
        image_losses, match_counts = jax.vmap(compute_image_losses, (0, 0, None, None, None))(
            level_logits, targets, level_anchors_wh, stride, config
        )
        match_count = jnp.maximum(match_counts.sum(), 1)
        level_losses.append(
            Losses(
                box=image_losses.box.sum() / match_count,
                objectness=objectness_weight * image_losses.objectness.mean(),
                classes=image_losses.classes.sum() / match_count,
            )
        )
    return Losses(*jnp.array(level_losses).sum(0))


def _compute_level_losses(
    logits: Float[Array, "rows columns anchors outputs"],
    targets: Targets,
    anchors_wh: Float[Array, "anchors 2"],
    stride: int,
    config: AssignmentConfig,
    box_loss_fn: Callable,
) -> tuple[Losses, Array]:
    """Returns one image's losses at one stride, summed over matches, and the match count."""
    row_count, column_count, _, output_count = logits.shape
    grid_shape, grid_wh = logits.shape[:3], jnp.array([column_count, row_count])
    anchors_wh = anchors_wh / stride
    boxes_xywh = convert_to_xywh(targets.boxes_xyxy) / stride
    boxes_xywh = jnp.where(targets.is_valid[:, None], boxes_xywh, 1.0)
    cells_xy, is_matched = assign_anchors(boxes_xywh, anchors_wh, grid_wh, config.max_ratio)
    is_matched &= targets.is_valid[:, None]
    cell_indices = (cells_xy[..., 1], cells_xy[..., 0])
    cell_logits = logits[cell_indices]

    box_logits = cell_logits[..., :OBJECTNESS_INDEX]
    predicted_xywh = decode_boxes(box_logits, cells_xy[:, :, None], anchors_wh)
    ciou = compute_ciou(predicted_xywh, boxes_xywh[:, None])
    if box_loss_fn is compute_ciou_loss:  # Computing CIoU twice changes the gradient's rounding.
        box_losses = 1 - ciou
    else:
        compute_box_losses = jnp.vectorize(box_loss_fn, signature="(4),(4)->()")
        box_losses = compute_box_losses(predicted_xywh, boxes_xywh[:, None])
    matched_iou = jnp.where(is_matched, jax.lax.stop_gradient(ciou), -jnp.inf)
    max_iou = jnp.full(grid_shape, -jnp.inf).at[cell_indices].max(matched_iou)
    is_matched &= jnp.logical_not(config.exclusive) | (matched_iou >= max_iou[cell_indices])
    class_target = jax.nn.one_hot(targets.classes, output_count - FIRST_CLASS_INDEX)[:, None]
    class_losses = sigmoid_binary_cross_entropy(cell_logits[..., FIRST_CLASS_INDEX:], class_target)

    # The objectness target is max(CIoU, 0). As in PyTorch, an anchor's last match takes precedence.
    match_indices = jnp.where(is_matched, jnp.arange(is_matched.size).reshape(is_matched.shape), -1)
    last_match_indices = jnp.zeros(grid_shape, int).at[cell_indices].max(match_indices)
    last_match_iou = jnp.where(match_indices == last_match_indices[cell_indices], matched_iou, 0)
    objectness_target = jnp.zeros(grid_shape).at[cell_indices].max(last_match_iou)
    objectness_logits = logits[..., OBJECTNESS_INDEX]
    losses = Losses(
        box=jnp.sum(box_losses, where=is_matched),
        objectness=sigmoid_binary_cross_entropy(objectness_logits, objectness_target).mean(),
        classes=class_losses.mean(-1).sum(where=is_matched),
    )
    return losses, is_matched.sum()
