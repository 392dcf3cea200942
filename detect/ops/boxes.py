"""Box geometry. `xyxy` is left, top, right, bottom; `xywh` is center x, center y, width, height."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_EPSILON = 1e-7


def convert_to_xyxy(boxes_xywh: Float[Array, "*batch 4"]) -> Float[Array, "*batch 4"]:
    """Returns the corners of boxes that are given as center and size."""
    chex.assert_axis_dimension(boxes_xywh, -1, 4)
    centers_xy, half_sizes_wh = boxes_xywh[..., :2], boxes_xywh[..., 2:] / 2
    return jnp.concatenate([centers_xy - half_sizes_wh, centers_xy + half_sizes_wh], -1)


def convert_to_xywh(boxes_xyxy: Float[Array, "*batch 4"]) -> Float[Array, "*batch 4"]:
    """Returns the center and size of boxes that are given as corners."""
    chex.assert_axis_dimension(boxes_xyxy, -1, 4)
    min_xy, max_xy = boxes_xyxy[..., :2], boxes_xyxy[..., 2:]
    return jnp.concatenate([(min_xy + max_xy) / 2, max_xy - min_xy], -1)


def compute_area(boxes_xyxy: Float[Array, "*batch 4"]) -> Float[Array, "*batch"]:
    """Returns width * height, or 0 for a box whose width or height is negative."""
    chex.assert_axis_dimension(boxes_xyxy, -1, 4)
    sizes_wh = jnp.maximum(boxes_xyxy[..., 2:] - boxes_xyxy[..., :2], 0)
    return sizes_wh[..., 0] * sizes_wh[..., 1]


def intersect_boxes(
    a_xyxy: Float[Array, "*#batch 4"], b_xyxy: Float[Array, "*#batch 4"]
) -> Float[Array, "*#batch 4"]:
    """Returns the intersections as xyxy. Disjoint boxes give a negative width or height."""
    chex.assert_shape([a_xyxy, b_xyxy], (..., 4))
    min_xy = jnp.maximum(a_xyxy[..., :2], b_xyxy[..., :2])
    max_xy = jnp.minimum(a_xyxy[..., 2:], b_xyxy[..., 2:])
    return jnp.concatenate([min_xy, max_xy], -1)


def compute_iou(
    a_xyxy: Float[Array, "*#batch 4"], b_xyxy: Float[Array, "*#batch 4"]
) -> Float[Array, "*#batch"]:
    """Returns the intersection over union (IoU) of each pair of boxes. Leading axes broadcast."""
    intersection = compute_area(intersect_boxes(a_xyxy, b_xyxy))
    return intersection / (compute_area(a_xyxy) + compute_area(b_xyxy) - intersection + _EPSILON)


def compute_giou(
    a_xywh: Float[Array, "*#batch 4"], b_xywh: Float[Array, "*#batch 4"]
) -> Float[Array, "*#batch"]:
    """Returns the generalized IoU (Rezatofighi et al., 2019) of each pair. Leading axes broadcast.

    GIoU = IoU - (area of the enclosing box - area of the union) / area of the enclosing box.
    """
    a_xyxy, b_xyxy = convert_to_xyxy(a_xywh), convert_to_xyxy(b_xywh)
    intersection = compute_area(intersect_boxes(a_xyxy, b_xyxy))
    union = compute_area(a_xyxy) + compute_area(b_xyxy) - intersection
    enclosing_area = _compute_enclosing_size(a_xyxy, b_xyxy).prod(-1)
    return compute_iou(a_xyxy, b_xyxy) - (enclosing_area - union) / (enclosing_area + _EPSILON)


def compute_diou(
    a_xywh: Float[Array, "*#batch 4"], b_xywh: Float[Array, "*#batch 4"]
) -> Float[Array, "*#batch"]:
    """Returns the distance IoU (Zheng et al., 2020) of each pair of boxes. Leading axes broadcast.

    DIoU = IoU - (center distance / diagonal of the enclosing box)**2.
    """
    iou, distance_penalty = _compute_diou_terms(a_xywh, b_xywh)
    return iou - distance_penalty


def compute_ciou(
    a_xywh: Float[Array, "*#batch 4"], b_xywh: Float[Array, "*#batch 4"]
) -> Float[Array, "*#batch"]:
    """Returns the complete IoU (Zheng et al., 2020) of each pair of boxes. Leading axes broadcast.

    CIoU = DIoU - alpha * aspect_penalty. As in YOLOv5, no gradient flows through alpha.
    """
    iou, distance_penalty = _compute_diou_terms(a_xywh, b_xywh)
    angles = [jnp.arctan(box[..., 2] / (box[..., 3] + _EPSILON)) for box in (a_xywh, b_xywh)]
    aspect_penalty = jnp.square(2 / jnp.pi * (angles[0] - angles[1]))
    alpha = aspect_penalty / (aspect_penalty + (1 + _EPSILON) - iou + _EPSILON)
    return iou - distance_penalty - jax.lax.stop_gradient(alpha) * aspect_penalty


def _compute_diou_terms(a_xywh: Array, b_xywh: Array) -> tuple[Array, Array]:
    """Returns the IoU and the distance penalty."""
    a_xyxy, b_xyxy = convert_to_xyxy(a_xywh), convert_to_xyxy(b_xywh)
    iou = compute_iou(a_xyxy, b_xyxy)
    squared_diagonal = jnp.square(_compute_enclosing_size(a_xyxy, b_xyxy)).sum(-1)
    squared_distance = jnp.square(a_xywh[..., :2] - b_xywh[..., :2]).sum(-1)
    return iou, squared_distance / (squared_diagonal + _EPSILON)


def _compute_enclosing_size(a_xyxy: Array, b_xyxy: Array) -> Array:
    """Returns the width and height of the smallest box that contains both boxes."""
    min_xy = jnp.minimum(a_xyxy[..., :2], b_xyxy[..., :2])
    return jnp.maximum(a_xyxy[..., 2:], b_xyxy[..., 2:]) - min_xy
