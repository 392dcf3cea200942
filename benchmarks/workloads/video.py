"""End-to-end `detect predict` on a video, for a run or an untrained architecture."""

from pathlib import Path

import detect
import launch
from benchmarks.timing import run_named_function
from detect.models.weights import create_random_weights, resolve_architecture
from launch.settings import load
from launch.tasks.detect.commands.predict_video import predict_video


def time_video(model: str, video_path: str, size: int, output_directory: str) -> dict:
    """Returns the frame rate of `model`: a run directory, or a config with random weights."""
    if Path(model).is_dir():
        detector = launch.load(model)
    else:
        architecture = resolve_architecture(load(model)[0].model, None)
        detector = detect.Detector(
            create_random_weights(architecture, ("phone", "drinking"), size, 0)
        )
    assert isinstance(detector, detect.Detector)
    with detect.Video(video_path) as video:
        result = predict_video(detector, video, Path(output_directory))
    return {"frames_per_s": result["frames_per_s"]}


if __name__ == "__main__":
    launch.speed_up()
    run_named_function(globals())
