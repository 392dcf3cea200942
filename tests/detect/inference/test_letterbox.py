import numpy as np
import pytest
from PIL import ExifTags, Image

import detect
from detect.data.images import read_displayed_sizes_wh
from detect.inference.letterbox import crop_to_input_shape, letterbox_image, list_input_shapes


@pytest.mark.parametrize(
    ("size_wh", "expected_input_wh"),
    [
        ((1280, 720), (640, 384)),
        ((300, 400), (480, 640)),
        ((500, 450), (640, 640)),
        ((900, 1), (640, 384)),
    ],
)
def test_image_is_padded_to_square_or_to_smallest_input_shape(size_wh, expected_input_wh):
    image = Image.new("RGB", size_wh, "white")
    assert letterbox_image(image, 640, square=True).pixels.shape == (640, 640, 3)
    letterboxed = letterbox_image(image, 640, square=False)
    assert letterboxed.input_wh == expected_input_wh
    assert expected_input_wh in list_input_shapes(640)
    ys, xs = np.nonzero(letterboxed.pixels[..., 0] == 255)
    inset_box_xyxy = np.array([xs.min() + 1, ys.min(), xs.max(), ys.max() + 1])
    margin = max(size_wh) / 640
    expected_xyxy = [margin, 0, size_wh[0] - margin, size_wh[1]]
    np.testing.assert_allclose(letterboxed.restore_boxes(inset_box_xyxy), expected_xyxy, atol=1e-6)


def test_restore_boxes_recovers_original_coordinates():
    rng = np.random.default_rng(0)
    for trial in range(60):
        width, height = rng.integers(40, 500, 2)
        min_xy = rng.integers([width // 2, height // 2])
        max_xy = rng.integers(min_xy + 20, [width + 1, height + 1])
        left, top, right, bottom = box_xyxy = [*min_xy, *max_xy]
        image = np.zeros((height, width, 3), np.uint8)
        image[top:bottom, left:right] = 255
        letterboxed = letterbox_image(image, 128, square=trial % 2 == 0)
        ys, xs = np.nonzero(letterboxed.pixels[..., 0] > 127)
        input_xyxy = np.array([[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]])
        tolerance = 0.7 * max(width, height) / 128 + 0.1
        np.testing.assert_allclose(
            letterboxed.restore_boxes(input_xyxy)[0], box_xyxy, atol=tolerance
        )


@pytest.mark.parametrize("size_wh", [(200, 200), (200, 150), (200, 190), (33, 77), (901, 3)])
def test_cropped_square_equals_letterbox_to_smallest_input_shape(size_wh):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, size_wh[::-1], np.uint8))
    cropped = crop_to_input_shape(letterbox_image(image, 128, square=True))
    np.testing.assert_equal(tuple(cropped), tuple(letterbox_image(image, 128, square=False)))


@pytest.mark.parametrize("shape", [(40, 64, 3), (64, 30, 3), (50, 100, 3)])
def test_array_and_pil_image_give_same_result(shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    expected = letterbox_image(Image.fromarray(pixels), 64, square=False)
    np.testing.assert_equal(tuple(letterbox_image(pixels, 64, square=False)), tuple(expected))


def test_float_array_is_rejected():
    with pytest.raises(detect.InputError, match="uint8, not"):
        letterbox_image(np.zeros((8, 8, 3)), 64, square=True)


def test_size_hints_apply_exif_orientation_and_skip_unreadable_files(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # Rotated by 90 degrees.
    Image.new("RGB", (40, 30)).save(tmp_path / "a.jpg", exif=exif)
    Image.new("RGB", (16, 9)).save(tmp_path / "b.png")
    (tmp_path / "c.jpg").write_text("not an image")
    paths = [*tmp_path.iterdir(), tmp_path / "missing.jpg"]
    assert read_displayed_sizes_wh(paths) == {(30, 40), (16, 9)}
