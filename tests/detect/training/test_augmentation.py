import jax
import numpy as np
import pytest
from PIL import Image, ImageDraw

from detect.training.augmentation import AugmentationConfig, SourceImages, augment_batch
from detect.training.loss import Targets

WIDTH, HEIGHT, BATCH_SIZE = 128, 96, 24
GRAY = 114 / 255
NO_AUGMENTATION = AugmentationConfig(*[0.0] * len(AugmentationConfig._fields))
TILE_COLORS = np.array([(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)])
TILE_BOXES = np.float32([(30, 20, 80, 50), (60, 30, 90, 80), (20, 40, 60, 80), (50, 25, 110, 55)])


def draw_tile(tile_index):
    """Returns a black image with an ellipse of the tile's color, inscribed in the tile's box."""
    image = Image.new("RGB", (WIDTH, HEIGHT))
    inclusive_box = (TILE_BOXES[tile_index] - [0, 0, 1, 1]).tolist()
    ImageDraw.Draw(image).ellipse(inclusive_box, tuple(TILE_COLORS[tile_index]))
    return np.asarray(image)


def augment_tiles(**settings):
    """Returns images and targets. The class of each box is the index of its tile."""
    pixels = np.full((4, WIDTH, WIDTH, 4), 255, np.uint8)
    pixels[:, :HEIGHT, :, :3] = [draw_tile(index) for index in range(4)]
    targets = Targets(TILE_BOXES[:, None], np.arange(4)[:, None], np.ones((4, 1), bool))
    tiles = SourceImages(pixels, np.tile([WIDTH, HEIGHT], (4, 1)), targets)
    sources = jax.tree.map(lambda array: np.stack([array] * BATCH_SIZE), tiles)
    config = NO_AUGMENTATION._replace(**settings)
    return jax.device_get(jax.jit(augment_batch)(jax.random.key(0), sources, config))


def test_disabled_augmentation_equals_letterboxing():
    images, targets = augment_tiles()
    expected = np.pad(draw_tile(0) / 255, ((16, 16), (0, 0), (0, 0)), constant_values=GRAY)
    np.testing.assert_allclose(images[0], expected, atol=1e-5)
    assert targets.is_valid[0].tolist() == [True, False, False, False]
    np.testing.assert_allclose(targets.boxes_xyxy[0, 0], [30, 36, 80, 66])


def test_flip_mirrors_image_and_box():
    images, targets = augment_tiles(flip=1.0)
    np.testing.assert_allclose(images[0, 16:112], draw_tile(0)[:, ::-1] / 255, atol=1e-5)
    np.testing.assert_allclose(targets.boxes_xyxy[0, 0], [48, 36, 98, 66])


@pytest.mark.parametrize("mosaic", [0.0, 1.0])
@pytest.mark.parametrize("settings", [{"rotation_deg": 90.0}, {"crop": 0.3}])
def test_warped_boxes_bound_warped_objects(mosaic, settings):
    images, targets = augment_tiles(mosaic=mosaic, scale=0.5, translation=0.2, flip=0.5, **settings)
    tight_box_count = 0
    for image, *image_targets in zip(images, *targets, strict=True):
        for box_xyxy, tile_index, is_valid in zip(*image_targets, strict=True):
            ys, xs = np.nonzero(np.abs(image - TILE_COLORS[tile_index] / 255).max(-1) < 0.3)
            if not is_valid:
                source_area = np.prod(TILE_BOXES[tile_index, 2:] - TILE_BOXES[tile_index, :2])
                assert len(xs) < 0.1 * 1.5**2 * source_area
            elif len(xs):
                object_xyxy = [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
                margins = (object_xyxy - box_xyxy) * [1, 1, -1, -1]
                assert margins.min() > -1.5
                tight_box_count += margins.max() < 2
    # The box of a cropped ellipse is not tight.
    assert tight_box_count > 0.6 * targets.is_valid.sum() >= 0.6 * BATCH_SIZE
    assert targets.is_valid.any(0).tolist() == [True, *[mosaic > 0] * 3]


def test_hue_and_saturation_change_colors_but_preserve_gray():
    images, _ = augment_tiles(hue=0.5, saturation=0.7)
    np.testing.assert_allclose(images[:, 0, 0], GRAY, atol=1e-5)
    assert set(images[:, 50, 55].argmax(-1)) == {0, 1, 2}


def test_brightness_gain_spans_configured_range():
    images, _ = augment_tiles(brightness=0.4)
    gains = images[:, 0, 0, 0] / GRAY
    assert 0.6 <= gains.min() < 0.8 < 1.2 < gains.max() <= 1.4


def test_noise_standard_deviation_spans_configured_range():
    images, _ = augment_tiles(noise=0.05)
    standard_deviations = images[:, :16].std((1, 2, 3))
    assert standard_deviations.min() < 0.02 < 0.04 < standard_deviations.max() < 0.052
