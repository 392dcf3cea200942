"""On-device augmentation: mosaic, crop, rotation, scale, translation, flip, color and noise.

All geometric augmentations compose into one map from output pixels to source pixels. Each image is
therefore resampled once, and the full-size mosaic is never materialized.
"""

from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt8

from detect.data.images import PADDING_GRAY
from detect.ops.boxes import compute_area, convert_to_xywh, convert_to_xyxy, intersect_boxes
from detect.ops.compilation import call_without_fusion
from detect.training.loss import Targets

MOSAIC_TILE_COUNT = 4
_MIN_VISIBLE_FRACTION = 0.1  # Of a box's area. A box that is less visible is not a target.
# For each tile, the corner of its crop that is at the mosaic's center, as indices into xyxy.
_INNER_CORNER_INDICES = ((2, 3), (0, 3), (2, 1), (0, 1))


class AugmentationConfig(NamedTuple):
    """The `augment` section of the config. `detect/config.py` documents each field."""

    mosaic: float
    crop: float
    rotation_deg: float
    scale: float
    translation: float
    flip: float
    hue: float
    saturation: float
    brightness: float
    noise: float


class SourceImages(NamedTuple):
    """Images resized to a long side of `size`, each padded to a square at its right and bottom."""

    pixels: UInt8[Array, "*batch size size 4"]  # RGBX, so that a pixel is one 32-bit gather.
    extents_wh: Int[Array, "*batch 2"]  # The size without padding, in pixels.
    targets: Targets


class MosaicTransform(NamedTuple):
    """Maps the point p of tile t to the output point `matrix @ (p - origins_xy[t]) + center_xy`."""

    is_mosaic: Bool[Array, ""]  # If false, only tile 0 is used.
    crops_xyxy: Float[Array, "tiles 4"]  # In source pixels.
    origins_xy: Float[Array, "tiles 2"]
    matrix: Float[Array, "2 2"]
    center_xy: Float[Array, " 2"]


def augment_batch(
    key: Array, sources: SourceImages, config: AugmentationConfig
) -> tuple[Float[Array, "batch size size 3"], Targets]:
    """Returns augmented RGB images in [0, 1], and their targets.

    Args:
        key: PRNG key.
        sources: The tiles of each output image, with leading axes (batch, MOSAIC_TILE_COUNT).
        config: The probability or range of each augmentation.
    """
    chex.assert_shape(sources.pixels, (None, MOSAIC_TILE_COUNT, None, None, 4))
    chex.assert_type(sources.pixels, jnp.uint8)
    batch_size, _, size = sources.pixels.shape[:3]
    noise_key, key = jax.random.split(key)
    # All images share one noise sample, and each scales it by a random amplitude.
    noise = jax.random.normal(noise_key, (3, size, size))

    def augment_image(key: Array, tiles: SourceImages) -> tuple[Array, Targets]:
        transform_key, color_key, amplitude_key = jax.random.split(key, 3)
        transform = sample_transform(transform_key, tiles.extents_wh, size, config)
        red, green, blue = warp_pixels(tiles.pixels, transform)
        color_matrix = sample_color_matrix(color_key, config) / 255
        noise_amplitude = config.noise * jax.random.uniform(amplitude_key, minval=-1)
        channels = [
            (r * red + g * green + b * blue + noise_amplitude * channel_noise).clip(0, 1)
            for (r, g, b), channel_noise in zip(color_matrix, noise, strict=True)
        ]
        image = call_without_fusion(partial(jnp.stack, axis=-1), channels)
        return image, warp_targets(tiles.targets, transform, size)

    return jax.vmap(augment_image)(jax.random.split(key, batch_size), sources)


def sample_transform(
    key: Array, extents_wh: Int[Array, "tiles 2"], size: int, config: AugmentationConfig
) -> MosaicTransform:
    """Returns a random geometric transform for one output image.

    Args:
        key: PRNG key.
        extents_wh: Size of each tile without padding, in pixels.
        size: Side of the square output image, in pixels.
        config: The probability or range of each augmentation.
    """
    chex.assert_shape(extents_wh, (MOSAIC_TILE_COUNT, 2))
    samples = jax.random.uniform(key, (8 + 4 * MOSAIC_TILE_COUNT,))
    bernoulli_samples, affine_samples, crop_samples = jnp.split(samples, (2, 8))
    is_mosaic, is_flipped = bernoulli_samples < jnp.array([config.mosaic, config.flip])
    # Each of these is uniform in [-1, 1).
    rotation, scale, translation_xy, center_jitter_xy = jnp.split(2 * affine_samples - 1, (1, 2, 4))

    margins = config.crop * crop_samples.reshape(MOSAIC_TILE_COUNT, 4)
    crops_xyxy = jnp.concatenate([margins[:, :2], 1 - margins[:, 2:]], -1) * jnp.tile(extents_wh, 2)
    is_tile_used = is_mosaic | (jnp.arange(MOSAIC_TILE_COUNT) == 0)[:, None]
    crops_xyxy = jnp.where(is_tile_used, crops_xyxy.round(), 0)
    inner_corners_xy = jnp.take_along_axis(crops_xyxy, jnp.array(_INNER_CORNER_INDICES), 1)
    origins_xy = jnp.where(is_mosaic, inner_corners_xy, extents_wh // 2)

    angle = jnp.radians(config.rotation_deg) * rotation[0]
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    flip_signs = jnp.array([jnp.where(is_flipped, -1, 1), 1])
    matrix = (1 + config.scale * scale) * jnp.array([[cos, -sin], [sin, cos]]) * flip_signs
    mosaic_offset_xy = is_mosaic * _multiply_vectors(matrix, center_jitter_xy / 2)
    offset_xy = config.translation * translation_xy + mosaic_offset_xy
    return MosaicTransform(is_mosaic, crops_xyxy, origins_xy, matrix, size * (0.5 + offset_xy))


def _multiply_vectors(matrix: Array, vectors: Array) -> Array:
    # Accelerators compute `@` at reduced precision, which is too coarse for pixel coordinates.
    return (matrix * vectors[..., None, :]).sum(-1)


def warp_pixels(
    pixels: UInt8[Array, "tiles size size 4"], transform: MosaicTransform
) -> list[Float[Array, "size size"]]:
    """Returns the red, green and blue planes of the output image, with values in [0, 255].

    Interpolation is bilinear. The planes are separate because CPUs cannot vectorize RGB triples.

    Args:
        pixels: The RGBX tiles.
        transform: The map from the tiles to the output image.
    """
    size = pixels.shape[1]
    chex.assert_shape(pixels, (MOSAIC_TILE_COUNT, size, size, 4))
    packed_pixels = jax.lax.bitcast_convert_type(pixels, jnp.int32).ravel()

    # (u, v) = inverse(matrix) @ (output pixel center - center_xy), and its quadrant is the tile.
    (a, b), (c, d) = transform.matrix
    determinant = a * d - b * c
    dx = jnp.arange(size)[None] + 0.5 - transform.center_xy[0]
    dy = jnp.arange(size)[:, None] + 0.5 - transform.center_xy[1]
    u, v = (d * dx - b * dy) / determinant, (a * dy - c * dx) / determinant
    is_right, is_bottom = transform.is_mosaic & (u >= 0), transform.is_mosaic & (v >= 0)

    def select_by_tile(tile_values: Array) -> Array:
        top_values = jnp.where(is_right, tile_values[1], tile_values[0])
        bottom_values = jnp.where(is_right, tile_values[3], tile_values[2])
        return jnp.where(is_bottom, bottom_values, top_values)

    x = u + select_by_tile(transform.origins_xy[:, 0])
    y = v + select_by_tile(transform.origins_xy[:, 1])
    left, top, right, bottom = map(select_by_tile, transform.crops_xyxy.T)
    is_in_crop = (x >= left) & (x < right) & (y >= top) & (y < bottom)
    x, y = jnp.clip(x - 0.5, left, right - 1), jnp.clip(y - 0.5, top, bottom - 1)
    x_weight, y_weight = x - jnp.floor(x), y - jnp.floor(y)
    rows = select_by_tile(size * jnp.arange(MOSAIC_TILE_COUNT)) + y.astype(int)
    top_left_indices = jnp.where(is_in_crop, rows * size + x.astype(int), -1)

    def gather_neighbors(packed_pixels: Array, indices: Array) -> list[Array]:
        return [
            packed_pixels.at[indices + offset].get(mode="clip", wrap_negative_indices=False)
            for offset in (0, 1, size, size + 1)
        ]

    neighbors = call_without_fusion(gather_neighbors, packed_pixels, top_left_indices)

    def interpolate_channel(bit_offset: int) -> Array:
        values = [((packed >> bit_offset) & 255).astype(jnp.float32) for packed in neighbors]
        top_row = _interpolate_values(values[0], values[1], x_weight)
        bottom_row = _interpolate_values(values[2], values[3], x_weight)
        plane = _interpolate_values(top_row, bottom_row, y_weight)
        return jnp.where(top_left_indices < 0, PADDING_GRAY, plane)

    return [interpolate_channel(bit_offset) for bit_offset in (0, 8, 16)]


def _interpolate_values(start: Array, end: Array, weight: Array) -> Array:
    return start + weight * (end - start)


def warp_targets(targets: Targets, transform: MosaicTransform, size: int) -> Targets:
    """Returns the boxes of all tiles in output pixels, concatenated along the box axis.

    Args:
        targets: Boxes in source pixels, with leading axes (tiles, boxes).
        transform: The map from the tiles to the output image.
        size: Side of the square output image, in pixels.
    """
    chex.assert_shape(targets.boxes_xyxy, (MOSAIC_TILE_COUNT, None, 4))
    cropped_xyxy = intersect_boxes(targets.boxes_xyxy, transform.crops_xyxy[:, None])
    centers_xy, sizes_wh = jnp.split(convert_to_xywh(cropped_xyxy), 2, -1)
    centers_xy = centers_xy - transform.origins_xy[:, None]
    centers_xy = _multiply_vectors(transform.matrix, centers_xy) + transform.center_xy
    # This bounds the box's inscribed ellipse. Bounding the rotated corners overestimates the size.
    sizes_wh = jnp.sqrt(_multiply_vectors(transform.matrix**2, sizes_wh**2))
    warped_xyxy = convert_to_xyxy(jnp.concatenate([centers_xy, sizes_wh], -1))
    clipped_xyxy = warped_xyxy.clip(0, size)
    # The visible fraction is (cropped / original) * (clipped / warped), by area.
    is_visible = compute_area(cropped_xyxy) * compute_area(clipped_xyxy) > (
        _MIN_VISIBLE_FRACTION * compute_area(targets.boxes_xyxy) * compute_area(warped_xyxy)
    )
    is_valid = targets.is_valid & is_visible
    return Targets(clipped_xyxy.reshape(-1, 4), targets.classes.ravel(), is_valid.ravel())


def sample_color_matrix(key: Array, config: AugmentationConfig) -> Float[Array, "3 3"]:
    """Returns a random linear map of RGB values.

    Hue is a rotation about the gray axis, saturation scales the distance from that axis, and
    brightness scales all three channels.
    """
    max_changes = jnp.array([config.hue, config.saturation, config.brightness])
    hue, saturation, brightness = max_changes * jax.random.uniform(key, (3,), minval=-1)
    gray_projection = jnp.full((3, 3), 1 / 3)
    gray_cross_product = jnp.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / jnp.sqrt(3)
    angle = 2 * jnp.pi * hue
    rotation = jnp.cos(angle) * (jnp.eye(3) - gray_projection) + jnp.sin(angle) * gray_cross_product
    return (1 + brightness) * (gray_projection + (1 + saturation) * rotation)
