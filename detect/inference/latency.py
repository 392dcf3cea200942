"""Latency of each stage of detection, measured for several networks in one interleaved run."""

import time
from collections.abc import Iterable, Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Float
from PIL import Image

from detect.inference.detector import Detector, predict_candidates
from detect.inference.letterbox import letterbox_image
from detect.ops.compilation import jit_network
from detect.ops.nms import NmsConfig, NmsOutput, apply_nms

STAGES = ("preprocessing", "inference", "nms")

_jitted_predict_candidates = jit_network(predict_candidates, static_argnames="model")


@partial(jit_network, static_argnames="config")
def _apply_nms_to_first_image(boxes_xyxy: Array, scores: Array, config: NmsConfig) -> NmsOutput:
    return apply_nms(boxes_xyxy[0], scores[0], config)


def measure_stage_times_ms(
    detectors: Sequence[Detector], images: Iterable[Image.Image], box_count: int
) -> Float[np.ndarray, "detectors images stages"]:
    """Returns the time of each of `STAGES`, in milliseconds, at batch size 1 after a warm-up.

    Args:
        detectors: The networks to time. They are interleaved, so that CPU load affects all equally.
        images: Inputs, which are padded to a square.
        box_count: NMS selects this many boxes at any score, so no time depends on the weights.
    """
    times_ms = []
    for index, image in enumerate(images):
        if index == 0:
            for detector in detectors:
                _time_stages_ms(detector, image, box_count)
        times_ms.append([_time_stages_ms(detector, image, box_count) for detector in detectors])
    return np.swapaxes(times_ms, 0, 1)


def _time_stages_ms(detector: Detector, image: Image.Image, box_count: int) -> np.ndarray:
    weights = detector.weights
    nms_config = NmsConfig(0.0, detector.config.prediction.max_iou, box_count, multi_label=False)
    timestamps_s = [time.perf_counter()]
    pixels = jax.device_put(letterbox_image(image, detector.size, square=True).pixels[None])
    pixels.block_until_ready()
    timestamps_s.append(time.perf_counter())
    outputs = _jitted_predict_candidates(
        weights.model, detector.variables, weights.anchors_wh, pixels
    )
    jax.block_until_ready(outputs)
    timestamps_s.append(time.perf_counter())
    jax.device_get(_apply_nms_to_first_image(*outputs, nms_config))
    timestamps_s.append(time.perf_counter())
    return 1000 * np.diff(timestamps_s)
