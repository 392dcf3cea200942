import numpy as np
import pytest
from PIL import Image

from detect.visualization.drawing import draw_boxes


@pytest.mark.parametrize("names", [("打电话", "喝饮料"), ("żółć", "żólć"), ("電話", "전화")])
def test_non_ascii_class_names_have_glyphs(names):
    """A font without these glyphs would draw the same placeholders for both names."""
    image, boxes_xyxy = Image.new("RGB", (640, 200)), np.array([[20.0, 50, 200, 150]])
    first, second = (draw_boxes(image, boxes_xyxy, np.array([0]), [name]) for name in names)
    assert first.tobytes() != second.tobytes()
