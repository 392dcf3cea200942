"""Frames per second and memory on 720p video, from the input file to all outputs.

    python -m benchmarks.video --model=runs/behaviour

The model is a run of `detect/finetune`. ROADJAX_DATA must name the directory of images and weights.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import av
import numpy as np
import psutil
from PIL import Image, ImageOps
from tabulate import tabulate

from benchmarks.environment import build_peer_command, get_data_path
from benchmarks.processes import ROADJAX, Measurement, build_script_command, measure_commands
from benchmarks.ratios.rows import measure_interleaved

_FRAME_RATE, _SIZE_WH, _INPUT_SIZE = 30, (1280, 720), 320
_IMAGE_COUNT, _FRAMES_PER_IMAGE = 10, 50
_SHORT_FRAME_COUNT, _LONG_FRAME_COUNT, _FRAMES_PER_SAMPLE = 500, 10_000, 1000


def _generate_frames() -> Iterator[np.ndarray]:
    """Yields a synthetic video that pans over real images, with added noise."""
    (width, height), rng = _SIZE_WH, np.random.default_rng(0)
    noise = rng.integers(7, size=(2 * height, width, 1), dtype=np.uint8)
    for path in sorted(get_data_path("behaviour/valid/images").iterdir())[::7][:_IMAGE_COUNT]:
        image = ImageOps.pad(Image.open(path).convert("RGB"), (width + _FRAMES_PER_IMAGE, height))
        pixels = np.asarray(image).clip(0, 248)
        for left, top in enumerate(rng.integers(height, size=_FRAMES_PER_IMAGE)):
            yield pixels[:, left : left + width] + noise[top : top + height]


def _write_videos(directory: Path) -> None:
    """Writes MPEG transport streams, which can be concatenated."""
    with av.open(directory / "part.ts", "w") as container:
        stream: Any = container.add_stream("libx264", _FRAME_RATE, {"preset": "veryfast"})
        stream.cctx.width, stream.cctx.height, stream.cctx.bit_rate = *_SIZE_WH, 6_000_000
        for pixels in _generate_frames():
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    for count in (_SHORT_FRAME_COUNT, _LONG_FRAME_COUNT):
        repeats = count // (_IMAGE_COUNT * _FRAMES_PER_IMAGE)
        (directory / f"{count}.ts").write_bytes((directory / "part.ts").read_bytes() * repeats)


def _build_predict_command(video_path: Path, model: Path, output_directory: Path) -> list:
    flags = f"--model={model}", f"--out={output_directory}", f"--size={_INPUT_SIZE}"
    return [*ROADJAX, "detect", "predict", video_path, *flags, "--json"]


def _measure_memory(video_path: Path, model: Path, output_directory: Path) -> str:
    samples_mb: dict[int, float] = {}
    with subprocess.Popen(
        _build_predict_command(video_path, model, output_directory), stdout=subprocess.PIPE
    ) as process:
        while process.poll() is None and len(samples_mb) < _LONG_FRAME_COUNT // _FRAMES_PER_SAMPLE:
            detections_path = output_directory / "detections.jsonl"
            frame_count = (
                detections_path.read_bytes().count(b"\n") if detections_path.exists() else 0
            )
            if frame_count >= _SHORT_FRAME_COUNT:
                resident_mb = psutil.Process(process.pid).memory_info().rss / 1e6
                samples_mb.setdefault(
                    (frame_count - _SHORT_FRAME_COUNT) // _FRAMES_PER_SAMPLE, resident_mb
                )
            time.sleep(1)
        result = json.loads(process.communicate()[0])
    sizes = " ".join(f"{size:.0f}" for size in samples_mb.values())
    return (
        f"{result['frames']:,} frames at {result['frames_per_s']:.1f} frames/s. Resident MB, from "
        f"frame {_SHORT_FRAME_COUNT} and every {_FRAMES_PER_SAMPLE:,}: {sizes}"
    )


def _format_range(values: list[float]) -> str:
    return f"{median(values):.1f} ({min(values):.1f} to {max(values):.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.video", description=__doc__)
    parser.add_argument("--model", required=True, type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    flags, weights_path = parser.parse_args(), get_data_path("weights/yolov5n.pt")
    with tempfile.TemporaryDirectory() as name:
        _write_videos(directory := Path(name))
        print(
            _measure_memory(directory / f"{_LONG_FRAME_COUNT}.ts", flags.model, directory / "long"),
            flush=True,
        )
        video_path = directory / f"{_SHORT_FRAME_COUNT}.ts"

        def measure_warm(model: object, output_directory: Path) -> Measurement:
            return measure_commands(
                build_script_command(
                    "workloads.video",
                    "time_video",
                    model,
                    video_path,
                    _INPUT_SIZE,
                    output_directory / "warm",
                )
            )

        def measure_cli(output_directory: Path) -> Measurement:
            return measure_commands(
                _build_predict_command(video_path, weights_path, output_directory / "command")
            )

        def measure_pytorch(output_directory: Path) -> Measurement:
            return measure_commands(
                build_peer_command(
                    "pytorch_yolov5",
                    "predict_files",
                    weights_path,
                    video_path,
                    output_directory,
                    _INPUT_SIZE,
                )
            )

        rows = []
        for model in (flags.model, "detect/yolov5s", "detect/eca_5"):
            [measurements] = measure_interleaved(flags.repeats, partial(measure_warm, model))
            rows.append(
                [f"{model}, warm", _format_range([m.metrics["frames_per_s"] for m in measurements])]
            )
        repetitions = measure_interleaved(flags.repeats, measure_cli, measure_pytorch)
        for label, measurements in zip(("ours", "PyTorch YOLOv5"), repetitions, strict=True):
            rates = [_SHORT_FRAME_COUNT / measurement.seconds for measurement in measurements]
            rows.append([f"yolov5n.pt, entire command, {label}", _format_range(rates)])
    print(tabulate(rows, ["Model", "Frames/s"], "pipe"))


if __name__ == "__main__":
    main()
