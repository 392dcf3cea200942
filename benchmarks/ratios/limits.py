"""Benchmarks with an absolute target and no peer: startup time, and growth with data size."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.environment import get_data_path
from benchmarks.processes import (
    ROADJAX,
    Measurement,
    add_cache_directory,
    build_train_command,
    measure_commands,
)
from benchmarks.ratios.rows import Row, measure_interleaved

_STARTUP_CASES = {
    "--help": (0, ["train", "--help"]),
    "A config error": (2, ["train", "--config=detect/eca_5", "--workdir=-", "--config.sed=1"]),
    "A missing scenario": (
        2,
        ["train", "--config=tsc/network", "--workdir=-", "--config.scenario=-"],
    ),
}
_DATA_SCALE = 10


def measure_startup_rows(repeats: int) -> Iterator[Row]:
    """Yields the time until `--help` or an error message appears, against a limit of 1 s."""
    for name, (status, arguments) in _STARTUP_CASES.items():
        measurements = [
            measure_commands([*ROADJAX, *arguments], expected_status=status) for _ in range(repeats)
        ]
        yield Row(name, "1 s", 1.0, measurements, [Measurement(1.0, 0.0)] * repeats)


def _measure_detector_epoch(data_scale: int, directory: Path) -> Measurement:
    """Times one epoch on `data_scale` copies of each image, made distinct by a trailing byte."""
    source, data_path = get_data_path("behaviour"), directory / f"data-{data_scale}"
    shutil.copytree(source, data_path, ignore=lambda parent, _: ["train"] * (parent == str(source)))
    for path in source.glob("train/*/*"):
        (parent := data_path / path.parent.relative_to(source)).mkdir(parents=True, exist_ok=True)
        for i in range(data_scale):
            suffix = bytes([i]) * (parent.name == "images")
            (parent / f"{i}-{path.name}").write_bytes(path.read_bytes() + suffix)
    settings = {
        "data.path": data_path,
        "model.weights": get_data_path("weights/yolov5n.pt"),
        "train.epochs": 1,
    }
    command = build_train_command("detect/finetune", f"{data_path}-run", settings)
    return measure_commands(add_cache_directory(directory / f"cache-{data_scale}", command))


def _measure_signal_run(data_scale: int, directory: Path) -> Measurement:
    episodes = dict.fromkeys(("replay.episodes", "replay.most_episodes"), 10 * data_scale)
    settings = {
        "scenario": get_data_path("resco/cologne1/cologne1.sumocfg"),
        "evaluation.episodes": 0,
    }
    command = build_train_command("tsc/network", directory / str(data_scale), settings | episodes)
    return measure_commands(add_cache_directory(directory / f"cache-{data_scale}", command))


def measure_growth_rows(_: int) -> Iterator[Row]:
    """Yields the time of each task on `_DATA_SCALE` times the data, against the original size."""
    workloads = {
        "One epoch of fine-tuning on 10× the images, command": _measure_detector_epoch,
        "Collect 100 episodes of cologne1 and fit them, command": _measure_signal_run,
    }
    for name, measure in workloads.items():
        small, large = measure_interleaved(1, partial(measure, 1), partial(measure, _DATA_SCALE))
        yield Row(name, "a tenth of the data", 1 / _DATA_SCALE, large, small)
