"""The command-line interface, run directories, sweeps and reports around the two libraries."""

from os import PathLike
from pathlib import Path
from typing import Any

from launch.performance import speed_up
from launch.sweep.declaration import Sweep, grid, sample

__all__ = ["Sweep", "grid", "load", "sample", "speed_up"]


def load(path: str | PathLike, trust_code: bool = False) -> Any:
    """Returns a trained model: a `tsc.Controller` or a `detect.Detector`.

    Args:
        path: A run directory, whose latest checkpoint is loaded, or a YOLOv5 `.pt` file.
        trust_code: Whether to execute the plug-ins that the run stores. A run that needs one
            cannot be loaded otherwise.
    """
    from launch.plugins import allow_stored_code
    from launch.progress import silence_library_logs
    from launch.runs import run_files
    from launch.task import get_task, get_tasks

    silence_library_logs()
    model_path = Path(path).expanduser()
    if model_path.is_file():
        task = next(task for task in get_tasks().values() if task.supports_model_files)
    else:
        task = get_task(run_files.read_record(model_path)["config"]["task"])
    with allow_stored_code(trust_code):
        return task.load_model(model_path, name=str(path))
