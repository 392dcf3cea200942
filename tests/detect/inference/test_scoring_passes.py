"""Which forward passes `stream_for_scoring` runs, and that its predictions equal `stream`'s."""

import chex
import numpy as np
import pytest
from PIL import Image

import detect
from detect.ops.nms import NmsOutput

SIZE = 128
SIZES_WH = [(200, 200), (200, 150), (200, 190), (33, 77)]


class RecordingDetector(detect.Detector):
    """Records each forward pass, and outputs one box whose score is the mean input value.

    The box's class is 1 under multi-label NMS, and 0 otherwise.
    """

    def __init__(self):
        self.size, self.config, self.passes = SIZE, detect.default_config(), []
        self.variables = self._model = self._anchors_wh = None

    def detect_batch(self, model, nms_configs, input_shapes, params, anchors_wh, pixels, index):
        width, height = input_shapes[index]
        self.passes.append(((width, height), len(nms_configs)))
        batch_size, scores = len(pixels), pixels[:, :height, :width].mean((1, 2, 3))[:, None]
        boxes_xyxy = np.tile([20.0, 20, 70, 70], (batch_size, 1, 1))
        valid_counts = np.ones(batch_size, int)
        return [
            NmsOutput(boxes_xyxy, scores, np.full(scores.shape, int(nms.multi_label)), valid_counts)
            for nms in nms_configs
        ]


def create_image(size_wh):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, size_wh[::-1], np.uint8))


@pytest.mark.parametrize(
    ("is_cpu", "square_only", "square_pass_count", "other_shapes"),
    [(True, False, 4, [(128, 96), (96, 128)]), (True, True, 4, []), (False, False, 1, [])],
)
def test_only_non_square_input_shapes_take_second_pass(
    monkeypatch, is_cpu, square_only, square_pass_count, other_shapes
):
    detector, images = RecordingDetector(), list(map(create_image, SIZES_WH))
    monkeypatch.setattr("detect.inference.detector._is_cpu_backend", lambda: is_cpu)
    monkeypatch.setattr("detect.inference.detector._detect_batch", detector.detect_batch)
    pairs = list(detector.stream_for_scoring(images, SIZES_WH, square_only))
    expected_passes = [((SIZE, SIZE), 2)] * square_pass_count + [(wh, 1) for wh in other_shapes]
    assert sorted(detector.passes) == sorted(expected_passes)
    classes = [tuple(detections.classes.item() for detections in pair) for pair in pairs]
    assert classes == [(1, 0)] * len(images)
    if not square_only:
        chex.assert_trees_all_equal([pair[1] for pair in pairs], list(detector.stream(images)))
