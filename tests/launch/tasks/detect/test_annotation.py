"""Drawing detections on the images and frames of `detect predict`."""

import numpy as np
from PIL import Image, ImageFont

from detect.inference.detector import Detections
from detect.visualization.drawing import draw_boxes
from launch.tasks.detect.commands.prediction import create_annotator


def test_annotator_matches_draw_boxes_and_opens_its_font_once(monkeypatch):
    image, class_names = Image.new("RGB", (96, 64)), ("phone", "cup")
    boxes_xyxy, scores, classes = np.array([[8.0, 20, 60, 50]]), np.array([0.5]), np.array([1])
    detections = Detections(boxes_xyxy=boxes_xyxy, scores=scores, classes=classes)
    expected = draw_boxes(image, boxes_xyxy, classes, class_names, scores)
    load_font, load_calls = ImageFont.truetype, []

    def record_font_load(*arguments):
        load_calls.append(arguments)
        return load_font(*arguments)

    monkeypatch.setattr(ImageFont, "truetype", record_font_load)
    annotate_image = create_annotator(class_names)
    assert annotate_image(image, detections) == annotate_image(image, detections) == expected
    assert len(load_calls) == 1
