"""The layout of a sweep's directory: its record, its run directories and its failure files."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from ml_collections import ConfigDict

from launch.errors import UsageError
from launch.plugins.storage import digest_plugins
from launch.runs import run_files
from launch.task import get_task
from roadjax_common.errors import require_format

FORMAT = 1
RECORD_FILE = "sweep.json"
COSTS_FILE = "costs.json"
JOBS_DIRECTORY = "jobs"
TIMING_JOB = "timing"  # used like a run name, for the job that writes COSTS_FILE


@dataclass(frozen=True)
class SweepRecord:
    """The contents of `sweep.json`. The field names are the stored format."""

    format: int
    task: str
    source: str  # name or path of the config
    variants: dict[str, dict[str, Any]]  # the settings that each variant overrides
    seeds: list[int]
    baseline: str
    metric: str
    timed: dict[str, dict[str, Any]]  # all the settings of each timed structure
    groups: list[list[str]]  # names of the runs that train in one process

    @property
    def run_names(self) -> list[str]:
        return [format_run_name(variant, seed) for variant in self.variants for seed in self.seeds]


def format_run_name(variant_name: str, seed: int) -> str:
    """Returns the name of a sweep's run, which is also its path under `runs/`."""
    return f"{variant_name}/seed_{seed}"


def get_run_directory(workdir: Path, run_name: str) -> Path:
    """Returns the directory of `run_name` in the sweep directory `workdir`."""
    return workdir / "runs" / run_name


def read_record(workdir: Path) -> SweepRecord | None:
    """Returns the sweep's record, or None if `workdir` is empty or does not exist."""
    if run_files.is_empty_directory(workdir):
        return None
    path = workdir / RECORD_FILE
    if not path.is_file():
        raise UsageError(f"{workdir} holds other files; choose a new or empty --workdir")
    require_format(workdir, "sweep", run_files.read_json(path).get("format"), FORMAT)
    return run_files.read_json(path, SweepRecord)


def write_record(workdir: Path, record: SweepRecord) -> None:
    """Writes `sweep.json` atomically."""
    run_files.write_json(workdir / RECORD_FILE, msgspec.to_builtins(record))


def describe_structures(configs: Mapping[str, ConfigDict]) -> dict[str, dict[str, Any]]:
    """Returns `SweepRecord.timed`: each structure's settings and the digests of its plug-ins."""
    return {
        name: run_files.select_result_settings(config) | digest_plugins(config)
        for name, config in configs.items()
    }


def read_costs(workdir: Path, record: SweepRecord) -> dict | None:
    """Returns the measurements of `record.timed`, or None if they are missing or outdated."""
    path = workdir / COSTS_FILE
    costs = run_files.read_json(path) if path.exists() else {}
    defaults = run_files.select_result_settings(get_task(record.task).create_default_config())
    measured, declared = (
        {name: defaults | settings for name, settings in structures.items()}  # may predate a key
        for structures in (costs.get("settings", {}), record.timed)
    )
    return costs if costs and measured == declared else None


def get_failure_path(workdir: Path, run_name: str) -> Path:
    """Returns the file that states why `run_name` failed. It exists only after a failure."""
    return workdir / JOBS_DIRECTORY / "failures" / f"{run_name.replace('/', ' ')}.txt"


def write_failure(workdir: Path, run_name: str, reason: str) -> None:
    """Stores why a run failed, as a single line."""
    path = get_failure_path(workdir, run_name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(" ".join(reason.split()), "utf-8", "backslashreplace")


def is_complete(workdir: Path, record: SweepRecord, run_name: str) -> bool:
    """Returns whether the run, or `TIMING_JOB`, has stored its result."""
    if run_name == TIMING_JOB:
        return read_costs(workdir, record) is not None
    return (get_run_directory(workdir, run_name) / run_files.RESULT_FILE).exists()


def list_incomplete_runs(workdir: Path, record: SweepRecord) -> tuple[dict[str, str], list[str]]:
    """Returns the reason for each failed run, and the names of the other incomplete runs."""
    failures, unfinished = {}, []
    for name in [*record.run_names, *([TIMING_JOB] if record.timed else [])]:
        if is_complete(workdir, record, name):
            continue
        if (path := get_failure_path(workdir, name)).exists():
            failures[name] = path.read_text("utf-8")
        else:
            unfinished.append(name)
    return failures, unfinished
