"""Box geometry, on hand-computed cases and on seeded random boxes."""

import jax.numpy as jnp
import numpy as np
import pytest
from pycocotools import mask

from detect.ops.boxes import compute_ciou, compute_iou, convert_to_xywh, convert_to_xyxy


@pytest.fixture(scope="module")
def boxes_xywh():
    rng = np.random.default_rng(0)
    return jnp.hstack([rng.uniform(-20, 60, (200, 2)), rng.uniform(1, 80, (200, 2))])


def test_convert_to_xywh_inverts_convert_to_xyxy(boxes_xywh):
    np.testing.assert_allclose(convert_to_xywh(convert_to_xyxy(boxes_xywh)), boxes_xywh, atol=1e-4)


def test_iou_matches_hand_computed_values():
    assert compute_iou(jnp.array([0.0, 0, 2, 2]), jnp.array([1.0, 1, 3, 3])) == pytest.approx(1 / 7)
    assert compute_iou(jnp.array([0.0, 0, 1, 1]), jnp.array([2.0, 2, 3, 3])) == 0


def test_ciou_matches_hand_computed_value():
    """A 2×2 box inside a 4×2 box: the IoU is 0.5, and the centers are 1 apart."""
    aspect_penalty = 4 / np.pi**2 * (np.arctan(2) - np.arctan(1)) ** 2
    expected = 0.5 - 1 / (4**2 + 2**2) - aspect_penalty**2 / (0.5 + aspect_penalty)
    ciou = compute_ciou(jnp.array([1.0, 1, 2, 2]), jnp.array([2.0, 1, 4, 2]))
    assert ciou == pytest.approx(expected, rel=1e-5)


def test_iou_matches_pycocotools_and_is_invariant_to_scale_and_translation(boxes_xywh):
    a_xyxy, b_xyxy = jnp.split(convert_to_xyxy(boxes_xywh), 2)
    boxes_ltwh = (
        np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]], dtype=float)
        for xyxy in (a_xyxy, b_xyxy)
    )
    expected = mask.iou(*boxes_ltwh, [0] * len(b_xyxy))
    assert 0.2 < (expected > 0).mean() < 0.8
    np.testing.assert_allclose(compute_iou(a_xyxy[:, None], b_xyxy), expected, atol=1e-5)
    transformed_ious = compute_iou(3 * b_xyxy + 7, 3 * a_xyxy[:, None] + 7)
    np.testing.assert_allclose(transformed_ious, expected, atol=1e-5)


def test_ciou_is_symmetric_and_equals_iou_only_for_identical_boxes(boxes_xywh):
    a_xywh, b_xywh = jnp.split(boxes_xywh, 2)
    ciou = compute_ciou(a_xywh, b_xywh)
    np.testing.assert_allclose(ciou, compute_ciou(b_xywh, a_xywh), atol=1e-5)
    np.testing.assert_array_less(ciou, compute_iou(*map(convert_to_xyxy, (a_xywh, b_xywh))))
    np.testing.assert_allclose(compute_ciou(a_xywh, a_xywh), 1, atol=1e-5)
