"""Detector training on the CPU, compared with PyTorch YOLOv5."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.environment import build_peer_command, get_data_path
from benchmarks.processes import (
    Measurement,
    add_cache_directory,
    build_script_command,
    build_train_command,
    measure_commands,
)
from benchmarks.ratios.rows import (
    Row,
    measure_interleaved,
    select_fastest,
    select_timings,
    split_by_configuration,
)
from configs.detect.finetune import get_config
from launch.runs.run_files import RESULT_FILE, read_json

_SCORES = ("map50", "map50_95")
_DEFAULT_CONFIG = "default config"
_MAP_NOISE = 0.02  # between runs, on the behavior dataset's 71 validation images


def _measure_step_row(size: int, batch_size: int, repeats: int, target: float | None) -> Row:
    with tempfile.TemporaryDirectory() as cache:
        our_command = add_cache_directory(
            Path(cache),
            build_script_command("workloads.yolov5", "time_training_step", size, batch_size),
        )
        peer_command = build_peer_command("pytorch_yolov5", "time_training_step", size, batch_size)
        our_results, peer_results = measure_interleaved(
            repeats,
            lambda _: measure_commands(our_command),
            lambda _: measure_commands(peer_command),
        )
    work = f"A YOLOv5s training step, {size} px, batch {batch_size}, Python, warm"
    peer_results = select_fastest(split_by_configuration(peer_results))
    return Row(work, "PyTorch", target, select_timings(our_results), peer_results)


def measure_step_rows(repeats: int) -> Iterator[Row]:
    """Yields the row for one training step at 320 px."""
    yield _measure_step_row(320, 8, repeats, 1.0)


def measure_large_step_rows(_: int) -> Iterator[Row]:
    """Yields the row for one training step at 640 px, measured once."""
    yield _measure_step_row(640, 4, 1, None)


def _build_peer_configs() -> dict[str, tuple[dict, dict]]:
    """Returns (options, hyperparameters) of PyTorch's defaults, and of `detect/finetune`."""
    config = get_config().train
    options = {"epochs": config.epochs, "freeze": [config.frozen_layers], "optimizer": "AdamW"}
    hyperparameters = {"lr0": config.learning_rate, "warmup_bias_lr": 0.0}
    hyperparameters |= {key: config[key] for key in ("momentum", "weight_decay", "warmup_epochs")}
    return {_DEFAULT_CONFIG: ({"epochs": 40}, {}), "frozen backbone": (options, hyperparameters)}


def select_peer_config(results_by_config: Mapping[str, Measurement]) -> list[Measurement]:
    """Selects the fastest config that scores at most `_MAP_NOISE` below the default config."""
    default_scores = results_by_config[_DEFAULT_CONFIG].metrics
    return select_fastest(
        {
            name: [measurement]
            for name, measurement in results_by_config.items()
            if all(measurement.metrics[key] >= default_scores[key] - _MAP_NOISE for key in _SCORES)
        }
    )


def measure_finetune_rows(repeats: int) -> Iterator[Row]:
    """Yields the row for fine-tuning, with `repeats` seeds of ours and one run per peer config.

    Each side scores its final weights with its own evaluator.
    """
    weights = get_data_path("weights/yolov5n.pt")
    scores: dict[str, list[dict]] = {"ours": [], "reference": []}

    def measure_ours(directory: Path) -> Measurement:
        settings = {
            "data.path": get_data_path("behaviour"),
            "model.weights": weights,
            "seed": len(scores["ours"]),
        }
        measurement = measure_commands(
            add_cache_directory(
                directory, build_train_command("detect/finetune", directory / "run", settings)
            )
        )
        scores["ours"].append(read_json(directory / "run" / RESULT_FILE))
        return measurement

    def measure_peer(peer_config: tuple[dict, dict], directory: Path) -> Measurement:
        # The peer modifies the dataset.
        data_path = shutil.copytree(get_data_path("behaviour"), directory / "data")
        return measure_commands(
            build_peer_command("pytorch_yolov5", "finetune_model", weights, data_path, *peer_config)
        )

    [our_results] = measure_interleaved(repeats, measure_ours)
    results_by_config = {
        name: measure_interleaved(1, partial(measure_peer, peer_config))[0][0]
        for name, peer_config in _build_peer_configs().items()
    }
    reference = select_peer_config(results_by_config)
    scores["reference"].append(results_by_config[_DEFAULT_CONFIG].metrics)
    quality = {side: {s: [r[s] for r in runs] for s in _SCORES} for side, runs in scores.items()}
    meets_quality = all(
        fmean(quality["ours"][s]) >= fmean(quality["reference"][s]) for s in _SCORES
    )
    work = "Fine-tune YOLOv5n on the behavior dataset, command, first run"
    yield Row(
        work, "PyTorch", 2.0, our_results, reference, quality=quality, meets_quality=meets_quality
    )
