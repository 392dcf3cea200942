"""Decodes and resizes images. A decoded image is RGB, with its EXIF orientation applied."""

import contextlib
import io
import warnings
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from detect.data.jpeg import append_end_marker, lacks_only_end_marker
from detect.errors import InputError
from roadjax_common.lfs import LFS_POINTER_CAUSE, is_lfs_pointer

PADDING_GRAY = 114
MAX_PIXELS = 210_000_000  # the largest phone sensors have 200 million
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "AVIF", "TIFF", "GIF")  # detected from the contents
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_AXIS_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)


def read_picture(path: str | PathLike) -> Image.Image:
    """Returns the image file at `path` as upright RGB. Raises `InputError` if it is invalid."""
    try:
        return decode_image(Path(path).expanduser().read_bytes())
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def decode_image(encoded: bytes) -> Image.Image:
    """Returns the contents of an image file as upright RGB. Raises `ValueError` if invalid."""
    if is_lfs_pointer(encoded):
        raise ValueError(LFS_POINTER_CAUSE)
    try:
        return convert_to_upright_rgb(_load_image(encoded))
    except Image.DecompressionBombError:
        raise ValueError(f"the image exceeds the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise ValueError("the file is not an image" if encoded else "the file is empty") from None
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError) as error:
        raise ValueError(f"the image is corrupt: {error}") from None


def _read_header(file: Path | IO[bytes]) -> Image.Image:
    # Pillow rejects twice its MAX_IMAGE_PIXELS, which by default is below MAX_PIXELS.
    if Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)
    return Image.open(file, formats=_FORMATS)


def _open_image(encoded: bytes) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = _read_header(io.BytesIO(encoded))
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def _load_image(encoded: bytes) -> Image.Image:
    image = _open_image(encoded)
    try:
        image.load()
    except OSError:
        if image.format != "JPEG" or not lacks_only_end_marker(encoded, _open_image):
            raise
        return _open_image(append_end_marker(encoded))
    return image


def convert_to_upright_rgb(image: Image.Image) -> Image.Image:
    """Returns `image` in 8-bit RGB, with its EXIF orientation applied. It is idempotent."""
    image.load()  # applies a TIFF's orientation
    # `ImageOps.exif_transpose` fails on malformed tags that are unrelated to the orientation.
    transpose = _TRANSPOSE_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if image.mode in ("I", "F"):
        raise InputError("32-bit pixels have no fixed range; save the image with 8 or 16 bits")
    if image.mode.startswith("I;16"):
        image = _scale_to_uint8(np.asarray(image))
    elif image.mode == "CMYK" and (icc_profile := image.info.get("icc_profile")):
        with contextlib.suppress(ImageCms.PyCMSError):
            profiles = io.BytesIO(icc_profile), ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, *profiles, outputMode="RGB") or image
    elif image.has_transparency_data:
        image = _remove_alpha(np.array(image.convert("RGBA")))
    image = image if image.mode == "RGB" else image.convert("RGB")
    if transpose is not None:
        image = image.transpose(transpose)
        image.info = {}  # removes the orientation tag
    return image


def _scale_to_uint8(pixels: np.ndarray) -> Image.Image:
    """Scales from the smallest bit depth that fits: infrared cameras store 10 or 12 bits in 16."""
    bit_depth = next(depth for depth in (8, 10, 12, 16) if pixels.max() < 2**depth)
    return Image.fromarray((pixels >> (bit_depth - 8)).astype(np.uint8))


def _remove_alpha(rgba: np.ndarray) -> Image.Image:
    """Sets pixels with alpha 0 to white, unless the alpha channel is 0 everywhere."""
    if rgba[..., 3].any():
        rgba[rgba[..., 3] == 0] = 255
    return Image.fromarray(rgba[..., :3])


def read_displayed_sizes_wh(paths: Iterable[Path]) -> set[tuple[int, int]]:
    """Returns the distinct upright (width, height) sizes of the images, from their headers.

    Skips files that cannot be read.
    """
    sizes_wh = set()
    for path in paths:
        with (
            contextlib.suppress(OSError, SyntaxError, ValueError, Image.DecompressionBombError),
            warnings.catch_warnings(action="ignore"),
            _read_header(path) as image,
        ):
            # `getexif` decodes a PNG whose header has no EXIF chunk.
            exif = image.getexif() if "exif" in image.info else {}
            swaps_axes = exif.get(ExifTags.Base.Orientation) in _AXIS_SWAPPING_ORIENTATIONS
            sizes_wh.add((image.height, image.width) if swaps_axes else image.size)
    return sizes_wh


def compute_resized_wh(size_wh: tuple[int, int], long_side: int) -> tuple[int, int]:
    """Returns `size_wh` scaled so that its longer side is `long_side` pixels."""
    scale = long_side / max(size_wh)
    width, height = (max(round(side * scale), 1) for side in size_wh)
    return width, height


def resize_long_side(image: Image.Image, long_side: int) -> Image.Image:
    """Returns `image` resized so that its longer side is `long_side` pixels."""
    size_wh = compute_resized_wh(image.size, long_side)
    return image.resize(size_wh, Image.Resampling.BILINEAR, reducing_gap=3.0)
