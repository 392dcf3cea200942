import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from detect.ops.anchors import COCO_ANCHORS_WH
from detect.training.box_losses import get_box_loss
from detect.training.loss import AssignmentConfig, Targets, assign_anchors, compute_losses

DEFAULT_ASSIGNMENT = AssignmentConfig(max_ratio=4.0, exclusive=False)


def create_zero_logits():
    return [jnp.zeros((1, 64 // stride, 64 // stride, 3, 7)) for stride in (8, 16, 32)]


def create_single_usable_anchor():
    """The first anchor is 16×16, and the others are too large to match any box."""
    return jnp.full((3, 3, 2), 500.0).at[0, 0].set(16)


def create_targets(boxes_xyxy, classes, is_valid):
    return Targets(jnp.float32([boxes_xyxy]), jnp.array([classes]), jnp.array([is_valid]))


@pytest.mark.parametrize(
    ("center_xy", "expected_cells"),
    [
        ((2.2, 3.7), {(2, 3), (1, 3), (2, 4)}),
        ((0.2, 5.9), {(0, 5)}),
        ((6.6, 1.1), {(6, 1), (7, 1), (6, 0)}),
    ],
)
def test_box_matches_similar_anchors_in_its_cell_and_nearest_neighbors(center_xy, expected_cells):
    boxes_xywh, anchors_wh = (
        jnp.array([[*center_xy, 2, 2]]),
        jnp.array([[1, 1], [3, 7.9], [8.1, 2]]),
    )
    cells_xy, is_matched = assign_anchors(boxes_xywh, anchors_wh, jnp.array([8, 6]), max_ratio=4.0)
    assert {tuple(cell) for cell in cells_xy[is_matched.any(-1)].tolist()} == expected_cells
    assert is_matched[0, 0].tolist() == [True, True, False]


@pytest.mark.parametrize("transform", [jax.jit, lambda function: function], ids=["jit", "eager"])
def test_losses_match_hand_computed_values(transform):
    """An 8×8 box is centered in a cell, so its IoU with the 16×16 anchor is 1/4."""
    logits = create_zero_logits()
    logits[0] = logits[0].at[0, 2, 3, 0, 4:].set(np.log(3))
    targets = create_targets([[24, 16, 32, 24]], classes=[1], is_valid=[True])
    anchors_wh = create_single_usable_anchor()
    losses = transform(compute_losses)(logits, targets, anchors_wh, DEFAULT_ASSIGNMENT)
    matched_anchor_loss = -(0.25 * np.log(0.75) + 0.75 * np.log(0.25))
    objectness_loss = 4 * (191 * np.log(2) + matched_anchor_loss) / 192 + 1.4 * np.log(2)
    np.testing.assert_allclose(losses, [0.75, objectness_loss, -np.log(0.25 * 0.75) / 2], rtol=1e-5)


def test_plugin_box_loss_receives_one_pair_in_grid_cells_and_changes_no_other_loss():
    """The anchor predicts (3.5, 2.5, 2, 2) for the target (3.5, 2.5, 1, 1)."""

    def compute_weighted_difference(predicted_xywh, target_xywh):
        return jnp.dot(predicted_xywh - target_xywh, jnp.float32([1, 10, 100, 1000]))

    box_loss_fn = get_box_loss("mine", {"mine": compute_weighted_difference})
    targets = create_targets([[24, 16, 32, 24]], classes=[1], is_valid=[True])
    logits = create_zero_logits()
    logits[0] = logits[0].at[0, 2, 3, 0, 4:].set(np.log(3))
    inputs = logits, targets, create_single_usable_anchor(), DEFAULT_ASSIGNMENT
    losses = jax.jit(compute_losses, static_argnums=4)(*inputs, box_loss_fn)
    chex.assert_trees_all_close(losses, jax.jit(compute_losses)(*inputs)._replace(box=1100.0))


def test_exclusive_anchor_trains_only_on_box_with_highest_iou():
    def compute_losses_for(is_valid, exclusive):
        targets = create_targets([[22, 14, 34, 26], [24, 16, 32, 24]], [0, 1], is_valid)
        config = DEFAULT_ASSIGNMENT._replace(exclusive=exclusive)
        anchors_wh = create_single_usable_anchor()
        return jax.jit(compute_losses)(create_zero_logits(), targets, anchors_wh, config)

    chex.assert_trees_all_close(
        compute_losses_for([True, True], exclusive=True),
        compute_losses_for([True, False], exclusive=False),
    )
    box_loss = compute_losses_for([True, True], exclusive=False).box
    assert box_loss == pytest.approx(1 - (9 / 16 + 1 / 4) / 2)


def test_padding_boxes_affect_neither_loss_nor_gradient():
    @jax.jit
    @jax.value_and_grad
    def compute_loss_and_gradient(logits, targets):
        anchors_wh = jnp.asarray(COCO_ANCHORS_WH)
        return sum(compute_losses(logits, targets, anchors_wh, DEFAULT_ASSIGNMENT))

    logits, boxes_xyxy = create_zero_logits(), [[5, 9, 40, 33], [0, 0, 0, 0], [50, 50, 20, 20]]
    padded_targets = create_targets(boxes_xyxy, [1, 0, 1], [True, False, False])
    chex.assert_trees_all_close(
        compute_loss_and_gradient(logits, padded_targets),
        compute_loss_and_gradient(logits, create_targets(boxes_xyxy[:1], [1], [True])),
        atol=1e-7,
    )
    empty_targets = create_targets(boxes_xyxy, [1, 0, 1], [False] * 3)
    chex.assert_tree_all_finite(compute_loss_and_gradient(logits, empty_targets))
