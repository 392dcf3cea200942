import jax
import numpy as np
import pytest

from detect.ops.nms import NmsConfig, apply_nms


def compute_reference_iou(a, b):
    intersection = np.prod(np.clip(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0, None))
    return intersection / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - intersection)


def apply_reference_nms(boxes_xyxy, scores, config):
    """Returns (score, class index, box) for each selected box."""
    candidates = [
        (scores[box_index, class_index], class_index, box_index)
        for box_index, class_index in np.argwhere(scores >= config.min_score)
        if config.multi_label or class_index == scores[box_index].argmax()
    ]
    selected = []
    for score, class_index, box_index in sorted(candidates, reverse=True):
        box = boxes_xyxy[box_index]
        if all(
            other_class != class_index or compute_reference_iou(box, other_box) <= config.max_iou
            for _, other_class, other_box in selected
        ):
            selected.append((score, class_index, box))
    return [(score, index, box.tolist()) for score, index, box in selected[: config.max_boxes]]


@pytest.mark.parametrize(
    ("box_count", "config"),
    [
        (60, NmsConfig(min_score=0.3, max_iou=0.45, max_boxes=100, multi_label=False)),
        (60, NmsConfig(min_score=0.3, max_iou=0.2, max_boxes=100, multi_label=True)),
        (60, NmsConfig(min_score=0.0, max_iou=0.6, max_boxes=7, multi_label=True)),
        (60, NmsConfig(min_score=1.0, max_iou=0.5, max_boxes=5, multi_label=False)),
        (12_000, NmsConfig(min_score=0.997, max_iou=0.3, max_boxes=300, multi_label=True)),
    ],
)
@pytest.mark.parametrize("branch", ["cpu", "default"])
def test_batched_nms_matches_reference(box_count, config, branch, monkeypatch):
    monkeypatch.setattr(
        jax.lax, "platform_dependent", lambda *args, **branches: branches[branch](*args)
    )
    rng = np.random.default_rng(0)
    min_xy = rng.uniform(0, 40, (3, box_count, 2))
    boxes_xyxy = np.dstack([min_xy, min_xy + rng.uniform(10, 40, min_xy.shape)]).astype(np.float32)
    scores = np.float32(rng.permutation(9 * box_count) / (9 * box_count)).reshape(3, box_count, 3)
    output = jax.jit(jax.vmap(lambda *inputs: apply_nms(*inputs, config)))(boxes_xyxy, scores)
    for index, valid_count in enumerate(output.valid_count):
        columns = (output.scores, output.classes, output.boxes_xyxy)
        rows = list(zip(*(column[index].tolist() for column in columns), strict=True))
        assert rows[:valid_count] == apply_reference_nms(boxes_xyxy[index], scores[index], config)
