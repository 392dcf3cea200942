"""Measures the size and latency of a sweep's `timed` structures."""

from collections.abc import Mapping

import jax
import loky
import numpy as np
from ml_collections import ConfigDict

from detect.inference.detector import Detector
from detect.inference.latency import STAGES, measure_stage_times_ms
from detect.models.summary import summarize_model
from detect.models.weights import create_random_weights
from launch.plugins import load_plugins
from launch.tasks.detect.datasets import open_dataset_with_warnings
from launch.tasks.detect.models import load_initial_weights, resolve_trained_architecture

_IMAGE_COUNT = 30  # as in the ECABL paper


def measure_structures(configs: Mapping[str, ConfigDict]) -> dict:
    """Returns the parameter count, GFLOPs and per-image stage times of each config's model.

    The models have random weights, and run on validation images of the first config's dataset.
    NMS keeps as many boxes as an image has labels on average.

    Args:
        configs: The config of each structure, by name.
    """
    split = open_dataset_with_warnings(next(iter(configs.values())).data).split("val")
    detectors = [_create_random_detector(config, split.classes) for config in configs.values()]
    label_counts = [len(ground_truth.classes) for ground_truth in split.ground_truths]
    box_count = max(round(np.mean(label_counts)), 1)
    images = (split.picture(index % len(split)) for index in range(_IMAGE_COUNT))
    times_ms = measure_stage_times_ms(detectors, images, box_count)
    structures = {}
    for name, detector, detector_times_ms in zip(configs, detectors, times_ms, strict=True):
        summary = summarize_model(detector.weights.model, detector.size)
        structures[name] = {key: summary[key] for key in ("fused_parameters", "gflops", "size")}
        structures[name]["times_ms"] = dict(zip(STAGES, detector_times_ms.T.tolist(), strict=True))
    is_cpu = jax.default_backend() == "cpu"
    return {
        "device": f"{loky.cpu_count()} CPU cores" if is_cpu else jax.devices()[0].device_kind,
        "classes": len(split.classes),
        "boxes": box_count,
        "structures": structures,
    }


def _create_random_detector(config: ConfigDict, classes: tuple[str, ...]) -> Detector:
    architecture = resolve_trained_architecture(config, load_initial_weights(config.model.weights))
    weights = create_random_weights(
        architecture, classes, config.data.size, config.seed, load_plugins(config)
    )
    return Detector(weights, config=config)
