"""Training and inference on a GPU, with both sides in mixed precision."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.environment import build_peer_command, get_data_path
from benchmarks.processes import build_script_command, measure_commands
from benchmarks.ratios.inference import write_widened_weights
from benchmarks.ratios.rows import Row, measure_interleaved, select_timings

_BATCH_SIZES = (1, 32)


def _measure_both_sides(repeats: int, function: str, *arguments: object) -> list:
    our_command = build_script_command("workloads.yolov5", function, *arguments)
    peer_command = build_peer_command("pytorch_yolov5", function, *arguments)
    return measure_interleaved(
        repeats, lambda _: measure_commands(our_command), lambda _: measure_commands(peer_command)
    )


def measure_gpu_rows(repeats: int) -> Iterator[Row]:
    """Yields the rows for inference at each batch size, and for one training epoch."""
    if not shutil.which("nvidia-smi"):
        raise SystemExit("the GPU rows are not measured: they need an NVIDIA GPU")
    with tempfile.TemporaryDirectory() as directory:
        paths = sorted(get_data_path("coco_val80/val2017").iterdir())[:32]
        measurements = _measure_both_sides(
            repeats, "time_frames", write_widened_weights(Path(directory)), paths, _BATCH_SIZES, 640
        )
        for size in map(str, _BATCH_SIZES):
            work = f"GPU: YOLOv5s from decoded frame to boxes, batch {size}, Python, warm"
            yield Row(work, "PyTorch", 2.0, *(select_timings(side, size) for side in measurements))

        # The peer modifies the dataset.
        data_path = shutil.copytree(get_data_path("behaviour"), f"{directory}/data")
        work = "GPU: an epoch of YOLOv5s with augmentation, 640 px, batch 16, Python, warm"
        yield Row(
            work,
            "PyTorch",
            2.0,
            *map(select_timings, _measure_both_sides(repeats, "time_epochs", data_path, 6)),
        )
