"""The callable that submitit executes in a job's process."""

import contextlib
import os
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import submitit
from ml_collections import ConfigDict

from launch.errors import REPORTED_ERRORS
from launch.interrupts import exit_on_signal
from launch.performance import enable_compilation_cache
from launch.plugins.context import PluginContext
from launch.plugins.tracebacks import TRACEBACK_VARIABLE, translate_error
from launch.progress import log_message, silence_library_logs
from launch.runs import run_files, sweep_directory
from launch.runs.launcher import train_runs
from launch.task import Run, get_task


@dataclass(frozen=True)
class Job:
    """Trains one group of runs, or measures the timed structures.

    For each of its `run_names` it stores a result or a failure file.
    """

    workdir: Path  # of the sweep
    runs: Mapping[str, Run] = field(default_factory=dict)  # by name
    timed_configs: Mapping[str, ConfigDict] = field(default_factory=dict)  # by structure name
    plugin_context: PluginContext = field(default=PluginContext())

    @property
    def run_names(self) -> list[str]:
        return list(self.runs) or [sweep_directory.TIMING_JOB]

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """Returns the job for submitit to requeue. Its runs resume from their checkpoints."""
        return submitit.helpers.DelayedSubmission(self)

    def __call__(self) -> None:
        silence_library_logs()
        enable_compilation_cache()
        os.environ[TRACEBACK_VARIABLE] = "1"  # for the job's log
        log_message(f"starting {', '.join(self.run_names)}")
        environment = submitit.JobEnvironment()
        is_distributed = environment.num_tasks > 1
        try:
            # submitit ignores SIGTERM, but the processes of a distributed job must stop together.
            with (
                exit_on_signal() if is_distributed else contextlib.nullcontext(),
                self.plugin_context.activate(),
            ):
                errors = self._execute_on_rank(environment.global_rank, is_distributed)
        except Exception as error:
            errors = dict.fromkeys(self.run_names, translate_error(error))
        for run_name, error in errors.items():
            self._record_failure(run_name, error, environment)

    def _execute_on_rank(self, rank: int, is_distributed: bool) -> dict[str, Exception]:
        """Returns the error of each failed run. Single-process work is left to rank 0."""
        if not self.runs:
            if rank == 0:
                _write_costs(self.workdir, self.timed_configs)
            return {}
        runs = list(self.runs.values())
        uses_all_ranks = is_distributed and get_task(runs[0].config.task).supports_multiple_hosts
        if rank != 0 and not uses_all_ranks:
            return {}
        outcomes = zip(self.runs, train_runs(runs, "auto" if uses_all_ranks else None), strict=True)
        return {
            name: translate_error(outcome)
            for name, outcome in outcomes
            if isinstance(outcome, Exception)
        }

    def _record_failure(
        self, run_name: str, error: Exception, environment: submitit.JobEnvironment
    ) -> None:
        reason = str(error)
        if not isinstance(error, REPORTED_ERRORS):
            traceback.print_exception(error)
            log_path = f"{sweep_directory.JOBS_DIRECTORY}/{environment.paths.stdout.name}"
            reason = f"{type(error).__name__}: {reason}; see {log_path}"
        log_message(f"{run_name} failed: {reason}")
        if environment.global_rank == 0:
            sweep_directory.write_failure(self.workdir, run_name, reason)


def _write_costs(workdir: Path, configs: Mapping[str, ConfigDict]) -> None:
    measure_structures = get_task(next(iter(configs.values())).task).measure_structures
    assert measure_structures is not None  # checked by build_plan
    settings = sweep_directory.describe_structures(configs)
    costs = measure_structures(configs) | {"settings": settings}
    run_files.write_json(workdir / sweep_directory.COSTS_FILE, costs)
