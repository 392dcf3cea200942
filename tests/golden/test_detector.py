"""Golden traces of the detector: an augmented batch, the first training steps, and detections.

After an intended change of behavior, rewrite them with `python -m tests.golden.test_detector`.
"""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import detect
import detect.training
from detect.training.train_step import build_training_batch

TRACE_PATH = Path(__file__).with_name("detector.npz")
STEP_COUNT = 4
FAST_COMPILATION = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
METRIC_NAMES = ("loss/box", "loss/objectness", "loss/classes", "learning_rate")
# Crops of validation images, as xyxy. They are padded to two different input shapes.
CROPS_XYXY = ((0, 0, 256, 192), (32, 0, 224, 192), (0, 0, 256, 180))


def create_config():
    """Returns a narrow network in which ECABL replaces most C3 blocks, so it compiles quickly."""
    config = detect.default_config()
    config.data.update(path="synthetic:cabins", size=128)
    config.model.update(width=0.0625, attention_at=(2, 4, 6, 8, 13, 20, 23))
    config.train.update(epochs=1, batch_size=8, warmup_epochs=0.05, precision="float32")
    config.train.learning_rate = 0.001
    config.prediction.update(min_score=0.0, max_boxes=4)
    return config


def amplify_kernels(weights):
    """Scales the random kernels, without which activations vanish and all scores are equal."""
    params = jax.tree.map(lambda x: x * (3.5 if x.ndim == 4 else 1), weights.variables["params"])
    return replace(weights, variables=weights.variables | {"params": params})


def compute_change_norms(variables, initial_variables):
    """Returns the L2 norm of each top-level module's change, in sorted order of the modules."""
    changes = jax.tree.map(np.subtract, jax.device_get(variables), initial_variables)
    return np.array(
        [
            np.linalg.norm(np.concatenate([x.ravel() for x in jax.tree.leaves(module)]))
            for collection in changes.values()
            for module in collection.values()
        ]
    )


def trace_training(experiment):
    step = jax.jit(detect.training.step, compiler_options=FAST_COMPILATION)
    state, rows = detect.init(experiment), []
    for step_index in range(STEP_COUNT):
        batches = experiment.input_pipeline.get_batches(step_index)
        state, metrics = step(experiment.train_config, state, batches)
        rows.append([float(metrics[name]) for name in METRIC_NAMES])
    initial_variables = experiment.initial_weights.variables
    ema_variables = experiment.detector(state).weights.variables
    return {
        "metrics": np.array(rows),
        "change_norms": compute_change_norms(state.variables, initial_variables),
        "ema_change_norms": compute_change_norms(ema_variables, initial_variables),
    }


def trace_augmentation(experiment):
    batches = experiment.input_pipeline.get_batches(1)
    images, targets = jax.device_get(build_training_batch(experiment.train_config, 1, batches))
    boxes_xyxy, classes, is_valid = targets
    return {
        "block_means": images.reshape(8, 8, 16, 8, 16, 3).mean((2, 4), dtype=float),
        "boxes_xyxy": boxes_xyxy[is_valid],
        "classes": classes[is_valid],
        "anchors_wh": experiment.initial_weights.anchors_wh,
    }


def trace_finetuning(experiment):
    """AdamW, with frozen layers, exclusive assignment and an EMA decay that reaches its maximum."""
    config = create_config()
    config.model.update(weights="seeded", anchors="keep")
    config.train.update(optimiser="adamw", learning_rate=0.002, weight_decay=0.05)
    config.train.update(frozen_layers=10, ema_decay=0.2)
    config.loss.exclusive = True
    pretrained = amplify_kernels(experiment.initial_weights)
    return trace_training(detect.Experiment.create(config, experiment.dataset, pretrained))


def trace_detections(experiment):
    detector = detect.Detector(amplify_kernels(experiment.initial_weights), config=create_config())
    split = experiment.dataset.split("val")
    images = [split.picture(i).crop(crop_xyxy) for i, crop_xyxy in enumerate(CROPS_XYXY)]
    detections = list(detector.stream(images, sizes_wh=[image.size for image in images]))
    boxes_xyxy, scores, classes = map(np.concatenate, zip(*detections, strict=True))
    return {"boxes_xyxy": boxes_xyxy, "scores": scores, "classes": classes}


TRACERS = {
    "augmentation": trace_augmentation,
    "sgd": trace_training,
    "adamw": trace_finetuning,
    "detections": trace_detections,
}
# Relative and absolute. Rounding errors grow with each update, and differ between instruction sets.
TOLERANCES = {
    "metrics": (2e-4, 0),
    "change_norms": (5e-3, 0),
    "ema_change_norms": (5e-3, 0),
    "block_means": (0, 1e-4),
    "boxes_xyxy": (0, 1e-2),
    "anchors_wh": (1e-5, 0),
    "scores": (1e-4, 0),
    "classes": (0, 0),
}


def create_experiment(cache_directory):
    config = create_config()
    return detect.Experiment.create(config, detect.open_dataset(config.data, cache_directory))


@pytest.fixture(scope="module")
def experiment():
    return create_experiment(os.environ["ROADJAX_CACHE"])


@pytest.mark.parametrize("case", TRACERS)
def test_trace_matches_golden_values(case, experiment):
    trace = TRACERS[case](experiment)
    with np.load(TRACE_PATH) as expected:
        assert {f"{case}/{name}" for name in trace} == {k for k in expected if k.startswith(case)}
        for name, values in trace.items():
            rtol, atol = TOLERANCES[name]
            np.testing.assert_allclose(values, expected[f"{case}/{name}"], rtol, atol, err_msg=name)


def write_traces(path):
    with tempfile.TemporaryDirectory() as cache_directory:
        experiment = create_experiment(cache_directory)
        arrays = {
            f"{case}/{name}": values
            for case, trace in TRACERS.items()
            for name, values in trace(experiment).items()
        }
    np.savez_compressed(path, **arrays)


if __name__ == "__main__":
    write_traces(TRACE_PATH)
