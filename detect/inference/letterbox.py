"""Letterboxing: resizes an image and pads it to one of the network's compiled input shapes."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Real, UInt8
from PIL import Image

from detect.data.images import (
    PADDING_GRAY,
    compute_resized_wh,
    convert_to_upright_rgb,
    resize_long_side,
)
from detect.errors import InputError
from detect.models.architecture import STRIDES

_ASPECT_RATIOS = (9 / 16, 3 / 4, 1)  # Short side / long side.

ImageLike = Image.Image | np.ndarray
SizeWH = tuple[int, int]


class LetterboxedImage(NamedTuple):
    """An image that is resized, and centered on gray padding."""

    pixels: UInt8[np.ndarray, "height width 3"]
    offset_xy: Int[np.ndarray, " 2"]  # The left and top padding, in pixels.
    scale_xy: Float[np.ndarray, " 2"]  # Resized size / original size.
    original_wh: SizeWH

    @property
    def input_wh(self) -> SizeWH:
        """The width and height with padding."""
        return self.pixels.shape[1], self.pixels.shape[0]

    def restore_boxes(
        self, boxes_xyxy: Real[np.ndarray, "*batch 4"]
    ) -> Float[np.ndarray, "*batch 4"]:
        """Returns `boxes_xyxy` in the pixels of the original image, clipped to its bounds."""
        boxes_xyxy = (boxes_xyxy - np.tile(self.offset_xy, 2)) / np.tile(self.scale_xy, 2)
        return boxes_xyxy.clip(0, (*self.original_wh, *self.original_wh))


def list_input_sides(size: int) -> list[int]:
    """Returns the short sides of the input shapes whose long side is `size`, in ascending order."""
    return [STRIDES[-1] * math.ceil(size * ratio / STRIDES[-1]) for ratio in _ASPECT_RATIOS]


def list_input_shapes(size: int) -> set[SizeWH]:
    """Returns the input shapes whose long side is `size`: 1:1, 4:3, 3:4, 16:9 and 9:16."""
    return {shape for side in list_input_sides(size) for shape in ((size, side), (side, size))}


def select_input_shape(image_wh: SizeWH, size: int) -> SizeWH:
    """Returns the smallest input shape that contains an image resized to a long side of `size`."""
    width, height = (
        min(side for side in list_input_sides(size) if side >= length)
        for length in compute_resized_wh(image_wh, size)
    )
    return width, height


def letterbox_image(image: ImageLike, size: int, square: bool) -> LetterboxedImage:
    """Returns `image` resized and padded for the network.

    Args:
        image: A PIL image, or a uint8 array in RGB, RGBA or grayscale.
        size: Long side after resizing, in pixels.
        square: Whether to pad to a square, instead of to the smallest input shape.

    Raises:
        InputError: `image` is an array of another shape or dtype.
    """
    resized_pixels, original_wh = _resize_to_array(image, size)
    height, width = resized_pixels.shape[:2]
    input_width, input_height = (size, size) if square else select_input_shape(original_wh, size)
    left, top = (input_width - width) // 2, (input_height - height) // 2
    pixels = np.full((input_height, input_width, 3), PADDING_GRAY, np.uint8)
    pixels[top : top + height, left : left + width] = resized_pixels
    scale_xy = np.divide((width, height), original_wh)
    return LetterboxedImage(pixels, np.array((left, top)), scale_xy, original_wh)


def crop_to_input_shape(square_image: LetterboxedImage) -> LetterboxedImage:
    """Converts the result of `letterbox_image` with `square=True` to that with `square=False`."""
    size = len(square_image.pixels)
    width, height = select_input_shape(square_image.original_wh, size)
    left, top = (size - width) // 2, (size - height) // 2
    pixels = square_image.pixels[top : top + height, left : left + width]
    return square_image._replace(pixels=pixels, offset_xy=square_image.offset_xy - (left, top))


def _resize_to_array(image: ImageLike, size: int) -> tuple[UInt8[np.ndarray, "h w 3"], SizeWH]:
    """Returns the RGB pixels at a long side of `size`, and the original width and height."""
    if not isinstance(image, Image.Image):
        array = np.asarray(image)
        has_image_shape = array.ndim > 1 and array.shape[2:] in ((), (3,), (4,)) and array.size
        if array.dtype != np.uint8 or not has_image_shape:
            raise InputError(
                "an image must be rows × columns (× 3 for RGB, or × 4 for RGBA) of uint8, not "
                f"{array.shape} {array.dtype}; detect.read_picture reads a file"
            )
        if array.shape[2:] == (3,) and max(array.shape[:2]) == size:
            return array, (array.shape[1], array.shape[0])
        image = Image.fromarray(array)
    image = convert_to_upright_rgb(image)
    return np.asarray(resize_long_side(image, size)), image.size
