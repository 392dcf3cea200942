"""Detects a truncated video file from the sizes and duration that its container declares.

FFmpeg treats the end of a truncated file as the end of the stream, and reports no error.
"""

import mmap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import av

_MP4_DATA_BOXES = (b"mdat", b"moov", b"moof")
_MP4_FIRST_BOXES = (b"ftyp", b"wide", b"free", b"mdat", b"moov")
_RIFF_UNKNOWN_SIZE = 0xFFFF_FFFF
_AVI_PLACEHOLDER_FRAME_COUNT = 2**30  # in the header of a streamed file
# Segment and Cluster, which a live recording leaves with an unknown size.
_EBML_PARENT_IDS = (b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75")
_EBML_BLOCK_IDS = (b"\xa3", b"\xa0")  # SimpleBlock and BlockGroup
_FLV_TAG_TYPES = (8, 9, 18)  # audio, video and script data
_FLV_TAG_OVERHEAD = 11 + 4  # the header, and the size that is repeated after the data
_ASF_DATA_OBJECT = bytes.fromhex("3626b2758e66cf11a6d900aa0062ce6c")
_OGG_HEADER_SIZE = 27
_GIF_ENDING, _GIF_MAX_PADDING = b"\x00;", 256
_TS_PACKET_SIZE, _TS_SYNC_BYTE = 188, 0x47
# (stride, bytes from a sync byte to the end of its packet): plain, M2TS, and with parity bytes.
_TS_LAYOUTS = ((_TS_PACKET_SIZE,) * 2, (192, _TS_PACKET_SIZE), (204, 204))
_TS_CHECKED_PACKETS = 5


def is_truncated(path: Path, demuxer_name: str) -> bool:
    """Returns whether the file ends inside a structure of the format that FFmpeg's demuxer reads.

    A format without declared sizes, and a file that ends between two structures, give False.
    """
    check = _CHECK_BY_DEMUXER.get(demuxer_name.partition(",")[0])
    if not (check and path.is_file() and path.stat().st_size):
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return check(data)


def get_declared_duration_s(container: Any, stream: Any) -> float:
    """Returns the duration in the header of a PyAV `container` or its video `stream`, or else 0."""
    demuxer_name = container.format.name
    if demuxer_name in ("matroska,webm", "flv"):
        # These declare only the container's duration. A stream has one only where FFmpeg has
        # estimated it from the bit rate, as for a live recording.
        return 0.0 if stream.duration else (container.duration or 0) / av.time_base
    if demuxer_name == "ogg":  # FFmpeg derives it from the last page that is present
        return 0.0
    if demuxer_name == "avi":  # FFmpeg scales `duration` down to the size of the file
        is_finalized = stream.frames < _AVI_PLACEHOLDER_FRAME_COUNT
        return float(stream.frames * stream.time_base) if is_finalized else 0.0
    return float((stream.duration or 0) * stream.time_base)


def _is_mp4_truncated(data: mmap.mmap) -> bool:
    """Cameras append trailers that are not boxes, so only the boxes of the media count."""
    offset, box_type = 0, b""
    if data[4:8] not in _MP4_FIRST_BOXES:
        return False
    while offset + 8 <= len(data):
        size, box_type = int.from_bytes(data[offset : offset + 4]), data[offset + 4 : offset + 8]
        if size == 1:
            size = int.from_bytes(data[offset + 8 : offset + 16])
        if size < 8:  # 0 means up to the end of the file
            return False
        offset += size
    return box_type == b"moof" or (offset > len(data) and box_type in _MP4_DATA_BOXES)


def _is_avi_truncated(data: mmap.mmap) -> bool:
    offset = 0
    while data[offset : offset + 4] == b"RIFF":  # a file over 1 GB has several
        size = int.from_bytes(data[offset + 4 : offset + 8], "little")
        if size == _RIFF_UNKNOWN_SIZE:
            return False
        # Some writers count the 8 bytes of the header in the size.
        if offset + size > len(data):
            return True
        offset += 8 + size + size % 2
    return False


def _is_matroska_truncated(data: mmap.mmap) -> bool:
    offset = 0
    while offset < len(data) and data[offset]:
        size_offset = offset + _get_ebml_length(data[offset])
        element_id = data[offset:size_offset]
        contains_frames = element_id in (*_EBML_PARENT_IDS, *_EBML_BLOCK_IDS)
        if size_offset >= len(data):
            return contains_frames
        size_length = _get_ebml_length(data[size_offset])
        offset, unknown_size = size_offset + size_length, (1 << 7 * size_length) - 1
        size = int.from_bytes(data[size_offset:offset]) & unknown_size
        if size != unknown_size:  # otherwise its children follow
            offset += size
        if offset > len(data):
            return contains_frames
    return False


def _get_ebml_length(first_byte: int) -> int:
    """Returns the byte count of a variable-length integer: its leading zero bits plus one."""
    return 9 - first_byte.bit_length()


def _is_flv_truncated(data: mmap.mmap) -> bool:
    offset = int.from_bytes(data[5:9]) + 4
    while offset < len(data) and data[offset] in _FLV_TAG_TYPES:
        offset += _FLV_TAG_OVERHEAD + int.from_bytes(data[offset + 1 : offset + 4])
    return offset > len(data) + 4  # some writers omit the last repeated size


def _is_asf_truncated(data: mmap.mmap) -> bool:
    offset = int.from_bytes(data[16:24], "little")  # the header object's size
    size = int.from_bytes(data[offset + 16 : offset + 24], "little")
    return data[offset : offset + 16] == _ASF_DATA_OBJECT and offset + size > len(data)


def _is_transport_stream_truncated(data: mmap.mmap) -> bool:
    """Returns whether the last packets' sync bytes are regular, but misaligned with the end."""

    def has_sync_bytes(stride: int, distance_from_end: int) -> bool:
        offsets = (len(data) - distance_from_end - i * stride for i in range(_TS_CHECKED_PACKETS))
        return all(offset >= 0 and data[offset] == _TS_SYNC_BYTE for offset in offsets)

    return not any(has_sync_bytes(*layout) for layout in _TS_LAYOUTS) and any(
        has_sync_bytes(stride, distance)
        for stride, _ in _TS_LAYOUTS
        for distance in range(1, stride + 1)
    )


def _is_ogg_truncated(data: mmap.mmap) -> bool:
    """A page's header ends in a count of segments, and is followed by the size of each."""
    offset = 0
    while data[offset : offset + 4] == b"OggS":
        offset += _OGG_HEADER_SIZE
        segment_count = int.from_bytes(data[offset - 1 : offset])
        offset += segment_count + sum(data[offset : offset + segment_count])
    return offset > len(data)


def _is_gif_truncated(data: mmap.mmap) -> bool:
    """The last block ends in a zero byte. The trailer may be missing, or followed by padding."""
    return data[-1] != 0 and _GIF_ENDING not in data[-_GIF_MAX_PADDING:]


_CHECK_BY_DEMUXER: dict[str, Callable[[mmap.mmap], bool]] = {
    "mov": _is_mp4_truncated,
    "avi": _is_avi_truncated,
    "matroska": _is_matroska_truncated,
    "flv": _is_flv_truncated,
    "ogg": _is_ogg_truncated,
    "gif": _is_gif_truncated,
    "asf": _is_asf_truncated,
    "mpegts": _is_transport_stream_truncated,
}
