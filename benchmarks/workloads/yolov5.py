"""Detection. Each function has a counterpart in `peers/pytorch_yolov5.py`."""

from functools import partial
from itertools import cycle, islice

import jax
import numpy as np

import detect
import launch
from benchmarks.timing import measure_warm_seconds, run_named_function
from detect.ops.compilation import jit_network
from detect.training import train_step
from launch.cache import get_cache_directory


def _load_detector(weights: str, batch_size: int, precision: str) -> detect.Detector:
    config = detect.default_config()
    config.prediction.update(batch_size=batch_size, precision=precision)
    return detect.Detector(detect.read_pt(weights), config=config)


def _detect_images(detector: detect.Detector, images: map | islice) -> None:
    """At batch 1, each image's boxes are returned before the next image is read."""
    is_single_image = detector.config.prediction.batch_size == 1
    list(map(detector, images) if is_single_image else detector.stream(images))


def time_files(weights: str, precision: str, batch_sizes: list[int], paths: list[str]) -> dict:
    """Returns the seconds to read and process all `paths`, for each batch size."""

    def run_workload(detector: detect.Detector, count: int) -> None:
        _detect_images(detector, map(detect.read_picture, paths[:count]))

    detectors = {size: _load_detector(weights, size, precision) for size in batch_sizes}
    return {
        "batch 1" if size == 1 else "stream": measure_warm_seconds(
            partial(run_workload, detector), 8, len(paths)
        )
        for size, detector in detectors.items()
    }


def time_frames(weights: str, paths: list[str], batch_sizes: list[int], count: int) -> dict:
    """Returns the seconds per decoded 640x480 frame in float16, for each batch size."""
    decoded = [np.asarray(detect.read_picture(path).resize((640, 480))) for path in paths]

    def run_workload(detector: detect.Detector, count: int) -> None:
        _detect_images(detector, islice(cycle(decoded), count))

    return {
        size: measure_warm_seconds(
            partial(run_workload, _load_detector(weights, size, "float16")), 64, count
        )
        / count
        for size in batch_sizes
    }


def _create_experiment(data: str, size: int, batch_size: int) -> detect.Experiment:
    config = detect.default_config()
    config.data.update(path=data, size=size)
    config.train.batch_size = batch_size
    return detect.Experiment.create(config, detect.open_dataset(config.data, get_cache_directory()))


def time_training_step(size: int, batch_size: int) -> dict:
    """Returns the seconds per step. Unlike the peer's, it includes augmentation and the EMA."""
    experiment = _create_experiment("synthetic:cabins", size, batch_size)
    jitted_step = jit_network(train_step.step, donate_argnames="state")
    state = detect.init(experiment)

    def run_workload(count: int) -> None:
        nonlocal state
        for batches in experiment.input_pipeline.iter_batches(0, count):
            state, _ = jax.block_until_ready(jitted_step(experiment.train_config, state, batches))

    return {"seconds": measure_warm_seconds(run_workload, 2, 5) / 5}


def time_epochs(data: str, count: int) -> dict:
    """Returns the seconds per epoch at 640 px and batch size 16."""
    experiment = _create_experiment(data, 640, 16)
    state = detect.init(experiment)

    def run_workload(count: int) -> None:
        nonlocal state
        for _ in range(count):
            state, _ = detect.advance(experiment, state)

    return {"seconds": measure_warm_seconds(run_workload, 2, count) / count}


if __name__ == "__main__":
    launch.speed_up()
    run_named_function(globals())
