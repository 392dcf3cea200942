import contextlib
import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

import detect
from detect.data.images import decode_image
from detect.inference.letterbox import letterbox_image
from tests.image_datasets import write_image


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_matches_pillow(tmp_path, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"oriented{suffix}"
    exif[ExifTags.Base.Orientation] = orientation
    Image.open(write_image(tmp_path / "a.png")).save(path, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(path))
    actual = detect.read_picture(path)
    assert (actual.size, actual.tobytes()) == (expected.size, expected.tobytes())
    expected_pixels = letterbox_image(np.array(expected), 96, False).pixels
    for image in (actual, Image.open(path)):  # letterboxing orients each exactly once
        np.testing.assert_array_equal(letterbox_image(image, 96, False).pixels, expected_pixels)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", ".png"), ("LA", ".png"), ("P", ".png"), ("RGBA", ".png"), ("CMYK", ".TIF")],
)
def test_every_mode_is_converted_to_rgb(tmp_path, mode, suffix):
    gray = Image.open(write_image(tmp_path / "a.png")).convert("L")
    expected = Image.open(tmp_path / "a.png") if len(mode) == 4 else gray.convert("RGB")
    (gray if mode == "P" else expected).convert(mode).save(tmp_path / f"b{suffix}")
    np.testing.assert_array_equal(detect.read_picture(tmp_path / f"b{suffix}"), expected)


def test_cmyk_jpeg_is_not_inverted(tmp_path):
    Image.new("RGB", (16, 16), (200, 40, 90)).convert("CMYK").save(tmp_path / "a.JPG")
    pixel = detect.read_picture(tmp_path / "a.JPG").getpixel((8, 8))
    assert pixel == pytest.approx((200, 40, 90), abs=3)


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 16])
def test_16_bit_grayscale_is_scaled_from_its_effective_depth(tmp_path, bit_depth):
    pixels = np.array([[0, 2 ** (bit_depth - 1), 2**bit_depth - 1]], np.uint16)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert np.array(detect.read_picture(tmp_path / "a.png"))[0, :, 1].tolist() == [0, 128, 255]


def test_only_fully_transparent_pixels_become_white(tmp_path):
    rgba = np.array([[[9, 8, 7, alpha] for alpha in (0, 1, 255)]], np.uint8)
    Image.fromarray(rgba).save(tmp_path / "a.png")
    assert np.array(detect.read_picture(tmp_path / "a.png"))[0, :, 0].tolist() == [255, 9, 9]


@pytest.mark.parametrize(
    ("size_wh", "message"),
    [((16320, 12240), "corrupt"), ((15_000, 14_001), "limit of 210,000,000 pixels")],
)
def test_pixel_limit_is_checked_in_the_header_and_admits_200_megapixels(tmp_path, size_wh, message):
    Image.new("L", (8, 8)).save(path := tmp_path / "a.bmp")
    header = path.read_bytes()
    path.write_bytes(header[:18] + np.array(size_wh, "<i4").tobytes() + header[26:])
    with pytest.raises(detect.InputError, match=message):
        detect.read_picture(path)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_jpeg_may_lack_its_end_marker_but_no_other_byte(tmp_path, options):
    buffer = io.BytesIO()
    Image.open(write_image(tmp_path / "a.png")).crop((0, 0, 32, 16)).save(buffer, "JPEG", **options)
    encoded, pixels_by_missing_count = buffer.getvalue(), {}
    for length in range(len(encoded)):
        with contextlib.suppress(ValueError):
            image = decode_image(encoded[:length])
            pixels_by_missing_count[len(encoded) - length] = image.tobytes()
    assert pixels_by_missing_count == dict.fromkeys((1, 2), Image.open(buffer).tobytes())
