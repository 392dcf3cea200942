"""The layout of a run directory, its JSON files and its lock."""

import contextlib
import json
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import filelock
import msgspec
from ml_collections import ConfigDict

from launch.errors import UsageError
from launch.plugins.options import OPTION_PREFIX
from launch.task import Run, get_task
from roadjax_common.errors import require_format
from roadjax_common.files import TEMPORARY_PREFIX, write_atomically
from roadjax_common.settings import flatten_settings

FORMAT = 1
CONFIG_FILE = "config.json"
METRICS_FILE = "metrics.jsonl"
RESULT_FILE = "result.json"
CHECKPOINT_DIRECTORY = "checkpoints"
FIGURE_DIRECTORY = "figures"
TENSORBOARD_DIRECTORY = "tensorboard"
# A key of every result. If it is true, running the command again retries the evaluation.
EVALUATION_SKIPPED = "evaluation_skipped"
_LOCK_FILE = ".lock"


def write_json(path: Path, document: Any) -> None:
    """Writes `document` atomically as indented JSON."""
    write_atomically(path, json.dumps(document, indent=1) + "\n")


@contextlib.contextmanager
def decode_file(path: Path) -> Generator[bytes]:
    """Yields the contents of `path`, and converts a decoding error in the block to `UsageError`."""
    try:
        yield path.read_bytes()
    except (ValueError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} is damaged ({error}); restore it or start a new run") from None


def read_json(path: Path, value_type: Any = dict) -> Any:
    """Returns the contents of a JSON file, validated as `value_type` by msgspec."""
    with decode_file(path) as contents:
        return msgspec.json.decode(contents, type=value_type)


def read_record(workdir: Path, task_name: str = "") -> dict:
    """Returns the contents of `config.json`. The run must be of `task_name`, if that is given."""
    record = read_json(workdir / CONFIG_FILE) if (workdir / CONFIG_FILE).is_file() else {}
    require_format(workdir, "run", record.get("format"), FORMAT)
    if record.get("format") != FORMAT or not {"config", "inputs"} <= record.keys():
        raise UsageError(f"{workdir} is not a run directory; give the --workdir of `roadjax train`")
    if task_name and (stored_name := record["config"].get("task")) != task_name:
        raise UsageError(
            f"{workdir} is a run of {stored_name}, but this needs a run of {task_name}"
        )
    return record


def read_settings(workdir: Path, task_name: str = "") -> dict[str, Any]:
    """Returns a run's settings by dotted key.

    A setting that the run predates has its default, so a new default must keep the old behavior.
    """
    stored = flatten_settings(read_record(workdir, task_name)["config"])
    defaults = json.loads(json.dumps(get_task(stored["task"]).default_settings))  # tuples to lists
    return stored | {key: value for key, value in defaults.items() if key not in stored}


def read_metrics(workdir: Path, checkpoint_step: int = 0) -> list[dict]:
    """Returns the rows of `metrics.jsonl`, without a last row whose write was interrupted.

    Args:
        workdir: The run directory.
        checkpoint_step: Rows up to this step were written completely, as were all rows of a run
            with a result. A partial one among them is an error.
    """
    with decode_file(workdir / METRICS_FILE) as contents:
        *lines, unterminated_line = contents.split(b"\n")
        rows = [json.loads(line) for line in lines]
        last_step = rows[-1]["step"] if rows else 0
        if unterminated_line and (last_step < checkpoint_step or (workdir / RESULT_FILE).exists()):
            rows.append(json.loads(unterminated_line))
        return rows


def read_final_result(workdir: Path) -> dict | None:
    """Returns the contents of `result.json`, or None if training or evaluation remains."""
    result = read_json(workdir / RESULT_FILE) if (workdir / RESULT_FILE).exists() else {}
    return result if result.get(EVALUATION_SKIPPED) is False else None


def lock_run(run: Run) -> contextlib.AbstractContextManager[None]:
    """Locks a run directory that is absent, empty, or holds a run of the same config."""
    return lock_directory(run.workdir, lambda: require_compatible_directory(run))


@contextlib.contextmanager
def lock_directory(workdir: Path, check_directory: Callable[[], object]) -> Generator[None]:
    """Creates and locks `workdir`. A new directory that is still empty on exit is removed.

    Args:
        workdir: The directory. If another process has locked it, this raises `UsageError`.
        check_directory: Raises if the directory is unusable. Called before and after locking.
    """
    check_directory()
    is_new = not workdir.exists()
    try:
        lock = filelock.FileLock(workdir / _LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout:
        raise UsageError(f"another run is using {workdir}; wait, or choose another") from None
    with lock:
        try:
            check_directory()
            yield
        finally:
            if is_new and is_empty_directory(workdir):
                (workdir / _LOCK_FILE).unlink(missing_ok=True)
                workdir.rmdir()


def is_empty_directory(workdir: Path) -> bool:
    """Returns whether `workdir` is absent, or holds only a lock and temporary files."""
    if not workdir.is_dir():
        return not workdir.exists()
    return all(
        path.name == _LOCK_FILE or path.name.startswith(TEMPORARY_PREFIX)
        for path in workdir.iterdir()
    )


def select_result_settings(config: ConfigDict) -> dict[str, Any]:
    """Returns the settings that affect results, by dotted key and with JSON's types."""
    execution_keys = get_task(config.task).execution_keys
    settings = json.loads(json.dumps(flatten_settings(config)))
    return {key: value for key, value in settings.items() if key not in execution_keys}


def require_compatible_directory(run: Run) -> None:
    """Raises `UsageError` unless the run directory is empty or has the same result settings."""
    config, workdir = run
    if is_empty_directory(workdir):
        return
    if not (workdir / CONFIG_FILE).is_file():
        raise UsageError(f"{workdir} holds other files; choose a new or empty --workdir")
    stored = read_settings(workdir, config.task)
    settings = select_result_settings(config)
    for key in [*settings, *(key for key in stored if key.startswith(OPTION_PREFIX))]:
        if key not in stored:
            difference = f"without {key}"
        elif key not in settings:
            difference = f"with {key}={stored[key]!r}, which this command does not set"
        elif stored[key] != settings[key]:
            difference = f"with {key}={stored[key]!r}, not {settings[key]!r}"
        else:
            continue
        raise UsageError(
            f"{workdir} holds a run {difference}; repeat its settings to resume it, or choose "
            "another --workdir"
        )
