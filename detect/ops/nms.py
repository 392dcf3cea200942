"""Class-aware non-maximum suppression (NMS) for one image, with static shapes."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from detect.ops.boxes import compute_iou

_MAX_CANDIDATE_COUNT = 30_000
# Selections per evaluation of the loop condition, which synchronizes a GPU with its host.
_ACCELERATOR_UNROLL_COUNT = 10
_SUPPRESSED_SCORE = -1


@dataclass(frozen=True)
class NmsConfig:
    """The thresholds of NMS. It is a static argument under `jax.jit`."""

    min_score: float
    max_iou: float  # A box is suppressed above this IoU with a selected box of the same class.
    max_boxes: int
    multi_label: bool  # Whether a box is a candidate for every class, or only for its top class.


class NmsOutput(NamedTuple):
    """The first `valid_count` rows are detections, in descending order of score."""

    boxes_xyxy: Float[Array, "*batch max_boxes 4"]
    scores: Float[Array, "*batch max_boxes"]
    classes: Int[Array, "*batch max_boxes"]
    valid_count: Int[Array, "*batch"]


def apply_nms(
    boxes_xyxy: Float[Array, "boxes 4"],
    class_scores: Float[Array, "boxes classes"],
    config: NmsConfig,
) -> NmsOutput:
    """Returns the boxes that greedy NMS selects. Each selection is one pass over the candidates.

    Args:
        boxes_xyxy: Candidate boxes.
        class_scores: Score of each box for each class, in [0, 1].
        config: Score and IoU thresholds, and the number of output rows.
    """
    chex.assert_rank(class_scores, 2)
    chex.assert_shape(boxes_xyxy, (len(class_scores), 4))
    if config.multi_label:
        scores, flat_indices = class_scores.ravel(), jnp.arange(class_scores.size)
        if scores.size > _MAX_CANDIDATE_COUNT:
            scores, flat_indices = jax.lax.top_k(scores, _MAX_CANDIDATE_COUNT)
        box_indices, classes = jnp.divmod(flat_indices, class_scores.shape[1])
        boxes_xyxy = boxes_xyxy[box_indices]
    else:
        scores, classes = class_scores.max(1), _compute_argmax(class_scores)

    def should_continue(carry: tuple) -> Array:
        remaining_scores, _, valid_count = carry
        return (valid_count < config.max_boxes) & (remaining_scores.max() >= config.min_score)

    def select_box(carry: tuple) -> tuple:
        remaining_scores, selected_indices, valid_count = carry
        index = _compute_argmax(remaining_scores)
        ious = compute_iou(boxes_xyxy, boxes_xyxy[index])
        is_suppressed = (classes == classes[index]) & (ious > config.max_iou)
        remaining_scores = jnp.where(is_suppressed, _SUPPRESSED_SCORE, remaining_scores)
        return (
            remaining_scores.at[index].set(_SUPPRESSED_SCORE),
            selected_indices.at[valid_count].set(index, mode="drop"),
            valid_count + should_continue(carry),
        )

    def select_several_boxes(carry: tuple) -> tuple:
        return jax.lax.fori_loop(
            0, _ACCELERATOR_UNROLL_COUNT, lambda _, carry: select_box(carry), carry, unroll=True
        )

    loop_body = partial(jax.lax.platform_dependent, cpu=select_box, default=select_several_boxes)
    initial_carry = (scores, jnp.zeros(config.max_boxes, int), jnp.int32(0))
    _, indices, valid_count = jax.lax.while_loop(should_continue, loop_body, initial_carry)
    return NmsOutput(boxes_xyxy[indices], scores[indices], classes[indices], valid_count)


def _compute_argmax(values: Float[Array, "*batch n"]) -> Int[Array, "*batch"]:
    """`jnp.argmax` over the last axis as two reductions, which is up to 10× faster on a CPU."""
    last_index = values.shape[-1] - 1
    is_max = values == values.max(-1, keepdims=True)
    return jnp.where(is_max, jnp.arange(last_index + 1), last_index).min(-1)
