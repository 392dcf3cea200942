"""Writes small videos with the timestamps and tracks that cameras and phones produce."""

from fractions import Fraction

import av
import numpy as np

TIME_BASE = Fraction(1, 1000)
_SAMPLE_RATE = 8000


def write_video(
    path, images, times_s, codec="libx264", audio_s=0.0, configure_stream=None, has_data_track=False
):
    """Writes RGB arrays at `times_s`, and returns `path`.

    An audio track of `audio_s` seconds and a data track, if any, precede the video track.
    `configure_stream` is called with the video stream before encoding starts.
    """
    with av.open(path, "w") as container:
        audio_stream = audio_s and container.add_stream("aac", _SAMPLE_RATE, layout="mono")
        data_stream = has_data_track and container.add_data_stream("bin_data")
        video_stream = container.add_stream(codec, 25, time_base=TIME_BASE)
        video_stream.cctx.height, video_stream.cctx.width = np.shape(images[0])[:2]
        if configure_stream:
            configure_stream(video_stream)
        container.start_encoding()
        if audio_stream:
            silence = np.zeros((1, round(_SAMPLE_RATE * audio_s)), np.float32)
            frame = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
            frame.sample_rate, frame.pts = _SAMPLE_RATE, 0
            container.mux(audio_stream.encode(frame) + audio_stream.encode())
        if data_stream:
            packet = av.Packet(b"gps")
            packet.stream, packet.pts, packet.dts, packet.time_base = data_stream, 0, 0, TIME_BASE
            container.mux(packet)
        for image, time_s in zip(images, times_s, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            frame.pts, frame.time_base = round(time_s / TIME_BASE), TIME_BASE
            container.mux(video_stream.encode(frame))
        container.mux(video_stream.encode())
    return path
