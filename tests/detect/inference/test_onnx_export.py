"""Exported models under ONNX Runtime, with preprocessing that uses only the file's metadata."""

import json
from dataclasses import replace

import jax
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import detect
import launch
from detect.data.formats.discovery import read_labels
from detect.data.images import decode_image
from detect.inference.onnx_export import convert_to_onnx
from detect.models.architecture import Architecture, AttentionConfig
from detect.models.weights import create_random_weights
from tests.helpers import run_json


def detect_with_onnx(session, image):
    metadata = session.get_modelmeta().custom_metadata_map
    size, input_sides, padding_value = (
        json.loads(metadata[key]) for key in ("size", "frame_sides", "padding_value")
    )
    resized_wh = np.round(np.array(image.size) * size / max(image.size)).astype(int)
    input_wh = np.array([min(side for side in input_sides if side >= n) for n in resized_wh])
    offset_xy = (input_wh - resized_wh) // 2
    padded_image = Image.new("RGB", tuple(input_wh), (padding_value,) * 3)
    padded_image.paste(image.resize(tuple(resized_wh), Image.Resampling.BILINEAR), tuple(offset_xy))
    boxes_xyxy, scores, classes = session.run(None, {"pixels": np.asarray(padded_image)[None]})
    boxes_xyxy = (boxes_xyxy - np.tile(offset_xy, 2)) * np.tile(image.size / resized_wh, 2)
    boxes_xyxy = boxes_xyxy.clip(0, np.tile(image.size, 2))
    has_area = (boxes_xyxy[:, 2:] > boxes_xyxy[:, :2]).all(axis=1)
    return boxes_xyxy[has_area], scores[has_area], classes[has_area]


def assert_same_detections(session, detector, images, min_box_count):
    box_count = 0
    expected_detections = detector.stream(images, sizes_wh=[image.size for image in images])
    for image, expected in zip(images, expected_detections, strict=True):
        boxes_xyxy, scores, classes = detect_with_onnx(session, image)
        assert classes.tolist() == expected.classes.tolist()
        np.testing.assert_allclose(boxes_xyxy, expected.boxes_xyxy, atol=0.01)
        np.testing.assert_allclose(scores, expected.scores, atol=1e-4)
        box_count += len(scores)
    assert box_count >= min_box_count


@pytest.fixture(scope="module")
def images():
    samples = read_labels("synthetic:cabins").splits["val"][:8]
    return [decode_image(sample.read_bytes()) for sample in samples]


def test_exported_eca_run_matches_detector(detector_run, images, tmp_path, capsys):
    path = tmp_path / "new/model.onnx"
    arguments = "detect", "export", f"--model={detector_run}", f"--out={path}", "--min-score=0.05"
    run_json(capsys, *arguments)
    session, detector = onnxruntime.InferenceSession(path), launch.load(detector_run)
    detector.config.prediction.min_score = 0.05
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == ["phone", "drinking"]
    portrait_images = [image.crop((80, 0, 188, 192)) for image in images]
    blank_image = Image.new("RGB", (256, 192), (114,) * 3)
    all_images = [*images, *portrait_images, blank_image]
    assert_same_detections(session, detector, all_images, min_box_count=11)
    assert "exists" in run_json(capsys, *arguments, status=2)[1]


def test_exported_v5_network_with_built_in_blocks_matches_detector(images):
    forms = ("se", "cbam", "dense", "dense", "coordinate")
    attention = AttentionConfig((8, 12, 9, 13, 23), "add", forms, kernel=7, reduction=4)
    architecture = Architecture("v5.0", 0.0625, 0.33, attention)
    weights = create_random_weights(architecture, ("打电话",), size=64, seed=0)
    # Unless the random kernels are scaled, activations vanish and all scores are equal.
    params = jax.tree.map(lambda x: x * (2.9 if x.ndim > 1 else 1), weights.variables["params"])
    detector = detect.Detector(replace(weights, variables=weights.variables | {"params": params}))
    detector.config.prediction.update(min_score=0.0, max_boxes=5)
    session = onnxruntime.InferenceSession(convert_to_onnx(detector).SerializeToString())
    square_images = [image.crop((32, 0, 224, 192)) for image in images]
    assert_same_detections(session, detector, square_images, min_box_count=31)
