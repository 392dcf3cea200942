"""YOLOv5s against PyTorch's, with the same random weights. docs/development.md has the setup."""

import os
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from detect.models.architecture import Architecture
from detect.models.torch_checkpoint import convert_state_dict
from detect.models.yolov5 import YOLOv5, decode_predictions
from detect.ops.anchors import COCO_ANCHORS_WH
from detect.ops.batch_norm import fold_batch_norm
from detect.ops.boxes import convert_to_xyxy
from detect.training.loss import AssignmentConfig, Targets, compute_losses

BATCH_SIZE, BOX_COUNT, IMAGE_SIZE = 4, 24, 256  # With this many boxes, some match the same anchor.
LOSS_GAINS = np.array([0.05, 1.0, 0.5])


def compute_relative_error(actual, expected):
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def sample_batch():
    """Returns images, their targets, and those targets as PyTorch's (image, class, xywh) rows."""
    rng, shape = np.random.default_rng(0), (BATCH_SIZE, BOX_COUNT)
    images = rng.random((BATCH_SIZE, IMAGE_SIZE, IMAGE_SIZE, 3), np.float32)
    centers_xy = rng.uniform(0.01, 0.99, (*shape, 2))
    normalized_xywh = np.float32(np.dstack([centers_xy, rng.uniform(0.15, 0.9, (*shape, 2)) ** 2]))
    classes, is_valid = rng.integers(2, size=shape), rng.random(shape) < 0.8
    boxes_xyxy = convert_to_xyxy(jnp.asarray(IMAGE_SIZE * normalized_xywh))
    targets = Targets(boxes_xyxy, jnp.asarray(classes), jnp.asarray(is_valid))
    columns = [is_valid.nonzero()[0], classes[is_valid], normalized_xywh[is_valid]]
    return jnp.asarray(images), targets, np.float32(np.column_stack(columns))


def run_pytorch(version, images, torch_targets, directory):
    np.savez(directory / "batch.npz", images=images, targets=torch_targets)
    script_path = Path(__file__).with_name("pytorch_reference.py")
    subprocess.run(
        [os.environ["ROADJAX_PEER_PYTHON"], script_path, version, "batch.npz", "reference.npz"],
        cwd=directory,
        check=True,
    )
    return np.load(directory / "reference.npz")


def reorder_candidates(torch_candidates):
    """Converts PyTorch's (anchors, rows, columns) order to (rows, columns, anchors)."""
    levels = np.split(torch_candidates, np.cumsum([3 * 32**2, 3 * 16**2]), 1)
    levels = [level.reshape(BATCH_SIZE, 3, -1, 7).swapaxes(1, 2) for level in levels]
    return np.hstack(levels).reshape(BATCH_SIZE, -1, 7)


@pytest.mark.parametrize("version", ["v5.0", "v6"])
def test_outputs_losses_and_gradients_match_pytorch(version, tmp_path):
    if "ROADJAX_PEER_PYTHON" not in os.environ:
        pytest.skip("ROADJAX_PEER_PYTHON does not name a Python that has PyTorch YOLOv5")
    images, targets, torch_targets = sample_batch()
    reference = run_pytorch(version, images, torch_targets, tmp_path)
    variables, expected_gradients = (
        convert_state_dict(
            {
                key.removeprefix(prefix): reference[key]
                for key in reference
                if key.startswith(prefix)
            }
        )
        for prefix in ("weights/", "gradients/")
    )
    model, anchors_wh = YOLOv5(Architecture(version, 0.5, 0.33), 2), jnp.asarray(COCO_ANCHORS_WH)

    def compute_total_loss(params):
        logits, _ = model.apply(variables | {"params": params}, images, mutable="batch_stats")
        losses = compute_losses(logits, targets, anchors_wh, AssignmentConfig(4.0, False))
        losses = LOSS_GAINS * jnp.stack(losses)
        return BATCH_SIZE * losses.sum(), (logits, losses)

    gradient_fn = jax.jit(jax.grad(compute_total_loss, has_aux=True))
    gradients, (logits, losses) = gradient_fn(variables["params"])
    folded_params = fold_batch_norm(variables["params"], variables["batch_stats"])
    inference_logits = jax.jit(model.apply)({"params": folded_params}, images)
    boxes_xywh, scores = jax.vmap(decode_predictions, (0, None))(inference_logits, anchors_wh)

    candidates = reorder_candidates(reference["candidates"])
    errors = {
        "boxes": compute_relative_error(boxes_xywh, candidates[..., :4]),
        "scores": compute_relative_error(scores, candidates[..., 4:5] * candidates[..., 5:]),
        "logits": max(
            compute_relative_error(np.moveaxis(level, 3, 1), reference[f"logits/{index}"])
            for index, level in enumerate(logits)
        ),
        "losses": float(np.abs(losses / reference["losses"] - 1).max()),
    }
    actual, expected = flatten_dict(gradients), flatten_dict(expected_gradients["params"])
    max_gradient_error = max(
        compute_relative_error(actual[path], expected[path])
        for path in actual.keys() | expected.keys()
    )
    print(version, errors | {"gradients": max_gradient_error})
    assert max_gradient_error < 1e-3  # Rounding errors accumulate through about 60 batch norms.
    assert max(errors.values()) < 1e-4
