"""Renders a video of one episode, with a panel for each controller."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np

from roadjax_common.files import publish_atomically
from tsc.controllers.interface import Controller
from tsc.sumo.loading.geometry import NetworkGeometry, read_geometry
from tsc.sumo.simulator import Simulator
from tsc.sumo.snapshots import Snapshot, record_snapshots
from tsc.visualization.frames import FrameRenderer

# By file suffix: the codec, the pixel format and the encoder's options.
VIDEO_FORMATS = {
    ".mp4": ("libx264", "yuv420p", {"preset": "veryfast"}),
    ".webm": ("libvpx-vp9", "yuv420p", {"deadline": "realtime", "cpu-used": "8"}),
    ".gif": ("gif", "rgb8", {}),
}
_FRAMES_PER_S = 20
_MAX_FRAME_COUNT = 1800


def write_video(
    simulator: Simulator, controllers: Sequence[Controller], seed: int, path: Path
) -> list[float]:
    """Writes a video atomically, and returns each controller's mean delay in seconds.

    Args:
        simulator: Runs one episode for each controller.
        controllers: The controller of each panel.
        seed: The seed of every episode.
        path: The output file, with a suffix in VIDEO_FORMATS.
    """
    scenario = simulator.scenario
    for controller in controllers:
        simulator.require_compatible_network(controller)
    path.parent.mkdir(parents=True, exist_ok=True)
    with publish_atomically(path.absolute()) as temporary_path:
        temporary_path.touch()  # fails before any simulation if the directory is not writable
        interval_s = math.ceil((scenario.end_ms - scenario.begin_ms) / 1000 / _MAX_FRAME_COUNT)
        job = partial(record_snapshots, scenario, seed, interval_s)
        results = simulator.workers.map(job, controllers)
        [geometry] = simulator.workers.map(read_geometry, [scenario])
        episodes, delays_s = zip(
            *simulator.track_progress(results, len(controllers), "simulating"), strict=True
        )
        frames = _render_frames(geometry, [controller.name for controller in controllers], episodes)
        frame_count = max(map(len, episodes))
        _encode_frames(simulator.track_progress(frames, frame_count, "rendering"), temporary_path)
    return list(delays_s)


def _render_frames(
    geometry: NetworkGeometry, names: Sequence[str], episodes: Sequence[list[Snapshot]]
) -> Iterator[np.ndarray]:
    """Yields RGBA frames. The panel of an episode that has ended repeats its last snapshot."""
    renderer = FrameRenderer(geometry, names)
    for index in range(max(map(len, episodes))):
        yield renderer.render_frame([episode[min(index, len(episode) - 1)] for episode in episodes])


def _encode_frames(frames: Iterable[np.ndarray], path: Path) -> None:
    codec, pixel_format, options = VIDEO_FORMATS[path.suffix.lower()]
    with av.open(str(path), "w") as container:
        stream: Any = container.add_stream(codec, _FRAMES_PER_S, options, pix_fmt=pixel_format)
        for index, frame in enumerate(frames):
            if index == 0:
                stream.cctx.height, stream.cctx.width = frame.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgba")))
        container.mux(stream.encode())
