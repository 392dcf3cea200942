"""Decodes a video file or a camera to upright RGB frames with presentation times."""

import itertools
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import av
import numpy as np
from av.stream import Disposition
from av.video.reformatter import VideoReformatter
from PIL import Image

from detect.data.images import MAX_PIXELS
from detect.errors import InputError
from detect.video.sources import Camera
from detect.video.truncation import get_declared_duration_s, is_truncated
from roadjax_common.lfs import reject_lfs_pointer

_DEFAULT_FRAME_RATE = 30  # for a file that declares no frame rate
_DURATION_TOLERANCE_S = 1.0  # a larger deficit against the declared duration is truncation
_DISCONTINUITY_THRESHOLD_S = 1.0  # a larger backward jump of the timestamps resets their origin
_MAX_REORDERED_FRAMES = 16  # H.264's limit
_TRANSPOSE_BY_MATRIX_SIGNS = {  # of a display matrix's linear part
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}


class Frame(NamedTuple):
    """An image and its display interval, in seconds from the start of the video."""

    image: Image.Image
    start_s: float
    end_s: float


class Video:
    """A context manager that yields each `Frame` of a video file or camera, in a single pass.

    Attributes:
        source: The file or camera.
        frame_rate: Nominal frames per second.
        declared_frame_count: The count in the file's header, or None.
        problems: Descriptions of corrupt or missing data. It is complete after the last frame.
    """

    def __init__(self, source: str | PathLike | Camera) -> None:
        self.source = source if isinstance(source, Camera) else Path(source).expanduser()
        self.problems: list[str] = []
        try:
            self._container = _open_container(self.source)
        except av.FFmpegError as error:
            raise InputError(f"{source}: {_explain_open_error(self.source, error)}") from None
        self._stream: Any = self._container.streams.best("video")
        if cause := _explain_unusable_stream(self._stream):
            self._container.close()
            raise InputError(f"{source}: {cause}")
        self._stream.cctx.thread_type = "AUTO"
        self.frame_rate = Fraction(str(self._stream.guessed_rate or _DEFAULT_FRAME_RATE))
        self.declared_frame_count: int | None = self._stream.frames or None
        self._demuxed_end_s = 0.0  # the latest end of a packet of any stream
        self._max_packet_gap_s = 0.0  # an upper bound of the last frame's duration
        self._is_last_frame_incomplete = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[Frame]:
        """Yields frames scaled to the first one's size. Each ends where the next one starts."""
        reformatter, previous_frame, size_wh = VideoReformatter(), None, None
        for decoded, start_s, duration_s in self._iter_timed_frames():
            aspect_ratio = float(self._stream.sample_aspect_ratio or 1)
            size_wh = size_wh or (max(round(decoded.width * aspect_ratio), 1), decoded.height)
            rgb = reformatter.reformat(decoded, *size_wh, "rgb24", threads=1)
            image = _convert_to_upright_image(rgb, decoded)
            if previous_frame:
                yield previous_frame._replace(end_s=start_s)
            previous_frame = Frame(image, start_s, start_s + duration_s)
        if previous_frame is None:
            subject = "the file is truncated, and" if self._is_truncated() else "the video"
            raise InputError(f"{self.source}: {subject} has no readable frame")
        if self._is_truncated():
            end_s = previous_frame.end_s
            declared_s = get_declared_duration_s(self._container, self._stream)
            suffix = f" of {declared_s:.1f} s" if declared_s > end_s else ""
            self.problems.append(f"the file is truncated at {end_s:.1f} s{suffix}")
        yield previous_frame

    def _is_truncated(self) -> bool:
        """Valid once all packets are read. Any stream may be the one that sets the duration."""
        if isinstance(self.source, Camera):
            return False
        tolerance_s = max(_DURATION_TOLERANCE_S, self._max_packet_gap_s)
        # FFmpeg makes timestamps negative where they are about to wrap around.
        demuxed_s = self._demuxed_end_s - min(self._container.start_time or 0, 0) / av.time_base
        return (
            is_truncated(self.source, self._container.format.name)
            or self._is_last_frame_incomplete
            or get_declared_duration_s(self._container, self._stream) > demuxed_s + tolerance_s
        )

    def _iter_timed_frames(self) -> Iterator[tuple[av.VideoFrame, float, float]]:
        """Yields (frame, start_s, duration_s), extrapolating over missing or reset timestamps."""
        start_time = self._container.start_time if isinstance(self.source, Path) else None
        origin_s = None if start_time is None else start_time / av.time_base
        previous_start_s, previous_end_s = -1.0, 0.0
        for frame in self._decode_frames():
            start_s = previous_end_s
            if frame.best_effort_timestamp is not None:
                timestamp_s = float(frame.best_effort_timestamp * self._stream.time_base)
                min_start_s = previous_start_s - _DISCONTINUITY_THRESHOLD_S
                if origin_s is None or timestamp_s - origin_s < min_start_s:
                    origin_s = timestamp_s - previous_end_s
                if timestamp_s - origin_s > previous_start_s:
                    start_s = max(timestamp_s - origin_s, 0.0)
            duration_s = float(
                (frame.duration or 0) * self._stream.time_base or 1 / self.frame_rate
            )
            yield frame, start_s, duration_s
            previous_start_s, previous_end_s = start_s, start_s + duration_s

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        corrupt_count, last_packet = 0, None
        recent_frames: deque[tuple[int | None, bool]] = deque(maxlen=_MAX_REORDERED_FRAMES)
        for packet in itertools.chain(self._demux_packets(), [None]):  # None flushes the decoder
            last_packet = last_packet if packet is None else packet
            try:
                for frame in self._stream.decode(packet):
                    recent_frames.append((frame.pts, frame.is_corrupt))
                    yield frame
            except av.FFmpegError:
                corrupt_count += 1
        if last_packet is not None:
            is_concealed = (last_packet.pts, True) in recent_frames
            self._is_last_frame_incomplete = last_packet.is_corrupt or is_concealed
        if corrupt_count:
            self.problems.append(f"{corrupt_count} corrupt frames were skipped")

    def _demux_packets(self) -> Iterator[av.Packet]:
        try:
            for packet in self._container.demux():
                if packet.pts is not None or packet.dts is not None:
                    self._record_packet_time(packet)
                if packet.size and packet.stream_index == self._stream.index:
                    yield packet
        except av.FFmpegError as error:
            self.problems.append(f"reading stopped early: {error.strerror}")

    def _record_packet_time(self, packet: Any) -> None:
        timestamp = packet.dts if packet.pts is None else packet.pts
        end_s = float((timestamp + (packet.duration or 0)) * packet.time_base)
        if self._demuxed_end_s:
            self._max_packet_gap_s = max(self._max_packet_gap_s, end_s - self._demuxed_end_s)
        self._demuxed_end_s = max(self._demuxed_end_s, end_s)


def _open_container(source: Path | Camera) -> Any:
    if isinstance(source, Camera):
        return av.open(source.device, format=source.input_format)
    reject_lfs_pointer(source, InputError)
    return av.open(source)


def _explain_open_error(source: Path | Camera, error: av.FFmpegError) -> str:
    # Cameras write an MP4 or MOV file's index last, and FFmpeg cannot open one without it.
    if isinstance(source, Path) and is_truncated(source, "mov"):
        return (
            "the file is truncated before the end of its index, so no frame can be read; "
            "copy it again"
        )
    if isinstance(error, OSError):
        return str(error.strerror)
    return "the file is not an image or a video"


def _explain_unusable_stream(stream: Any) -> str | None:
    if stream is None or Disposition.attached_pic in stream.disposition:
        return "the file has no video track"
    if stream.cctx is None:
        return "FFmpeg has no decoder for the video track"
    if stream.cctx.width * stream.cctx.height > MAX_PIXELS:
        return f"the frames exceed the limit of {MAX_PIXELS:,} pixels"
    return None


def _convert_to_upright_image(rgb: av.VideoFrame, decoded: av.VideoFrame) -> Image.Image:
    """Applies the display matrix of `decoded` to its conversion `rgb`."""
    plane: Any = rgb.planes[0]
    image = Image.frombuffer("RGB", (rgb.width, rgb.height), plane, "raw", "RGB", plane.line_size)
    if matrix := decoded.side_data.get("DISPLAYMATRIX"):
        signs = np.sign(np.frombuffer(matrix, np.int32)[[0, 1, 3, 4]] // 256).tolist()
        if (transpose := _TRANSPOSE_BY_MATRIX_SIGNS.get(tuple(signs))) is not None:
            return image.transpose(transpose)
    return image
