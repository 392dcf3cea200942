"""Encodes frames as H.264, at their original presentation times."""

import contextlib
from collections.abc import Generator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from detect.video.reader import Frame

_TIME_BASE = Fraction(1, 90_000)  # seconds per timestamp unit


class VideoWriter:
    """Writes frames to a new H.264 stream of `container`. The first frame sets the size."""

    def __init__(self, container: Any, frame_rate: Fraction) -> None:
        self._container, self._reformatter = container, VideoReformatter()
        self._stream = container.add_stream(
            "libx264", frame_rate, {"preset": "ultrafast"}, pix_fmt="yuv420p", time_base=_TIME_BASE
        )
        self._stream.cctx.colorspace = Colorspace.ITU709
        self._duration_by_pts: dict[int, int] = {}  # of the frames buffered in the encoder
        self._last_pts = -1

    def write_frame(self, frame: Frame) -> None:
        """Encodes `frame`, which must not start before the previous one."""
        codec = self._stream.cctx
        if self._last_pts < 0:  # 4:2:0 chroma subsampling needs an even width and height
            codec.width, codec.height = (side + side % 2 for side in frame.image.size)
        yuv_frame = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.asarray(frame.image), "rgb24"),
            *(codec.width, codec.height, codec.pix_fmt),
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        pts = self._last_pts = max(round(frame.start_s / _TIME_BASE), self._last_pts + 1)
        yuv_frame.pts, yuv_frame.time_base = pts, _TIME_BASE
        self._duration_by_pts[pts] = max(round(frame.end_s / _TIME_BASE) - pts, 1)
        self._mux_packets(self._stream.encode(yuv_frame))

    def flush(self) -> None:
        """Writes the frames that are buffered in the encoder, and ends the stream."""
        if self._last_pts >= 0:
            self._mux_packets(self._stream.encode())

    def _mux_packets(self, packets: list[av.Packet]) -> None:
        for packet in packets:
            packet.duration = self._duration_by_pts.pop(packet.pts or 0)
            self._container.mux(packet)


@contextlib.contextmanager
def open_video_writer(path: Path, frame_rate: Fraction) -> Generator[VideoWriter]:
    """Yields a writer of a fragmented MP4 file, which stays readable if the process is killed.

    Args:
        path: The output file.
        frame_rate: Nominal frames per second. Each frame is written at its `start_s`.
    """
    options = {"movflags": "hybrid_fragmented+frag_keyframe"}
    with av.open(path, "w", container_options=options) as container:
        writer = VideoWriter(container, frame_rate)
        try:
            yield writer
        finally:
            writer.flush()
