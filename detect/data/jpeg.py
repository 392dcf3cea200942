"""Distinguishes a JPEG that lacks only its end-of-image marker from one that lacks image data.

libjpeg accepts any file that ends in the marker and fills the missing blocks with gray, so
appending the marker is not a test of completeness.
"""

import re
from collections.abc import Callable

from PIL import Image

_END_OF_IMAGE = b"\xff\xd9"
_START_OF_SCAN = 0xDA
_COEFFICIENTS_PER_BLOCK = 64
# A marker that has a length field: not a stuffed byte, fill byte, restart, start or end of image.
_SEGMENT_MARKER = re.compile(rb"\xff([^\x00\x01\xd0-\xd9\xff])")
# Entropy-coded noise between all eight restart markers. A complete scan ignores it.
_FILLER = b"".join(b"\xb5\x6d\x93\x4e" * 8 + bytes([0xFF, 0xD0 + i]) for i in range(8))


def append_end_marker(encoded: bytes, filler: bytes = b"") -> bytes:
    """Returns `encoded` + `filler` + the marker, replacing a trailing first byte of the marker."""
    return encoded.removesuffix(_END_OF_IMAGE[:1]) + filler + _END_OF_IMAGE


def lacks_only_end_marker(encoded: bytes, open_image: Callable[[bytes], Image.Image]) -> bool:
    """Returns whether every scan is present and no pixel depends on bytes after `encoded`."""
    image = open_image(append_end_marker(encoded))
    if _count_final_coefficients(encoded) < _COEFFICIENTS_PER_BLOCK * len(image.getbands()):
        return False
    return image.tobytes() == open_image(append_end_marker(encoded, _FILLER)).tobytes()


def _count_final_coefficients(encoded: bytes) -> int:
    """Counts, over all components, the coefficients whose last bit some scan header declares."""
    coefficient_count = offset = 0
    while marker := _SEGMENT_MARKER.search(encoded, offset):
        start = marker.end()
        offset = start + int.from_bytes(encoded[start : start + 2])
        if marker[1][0] == _START_OF_SCAN and start + 2 < offset <= len(encoded):
            first_index, last_index, approximation_bits = encoded[offset - 3 : offset]
            if approximation_bits & 0x0F == 0:
                coefficient_count += encoded[start + 2] * (last_index - first_index + 1)
    return coefficient_count
