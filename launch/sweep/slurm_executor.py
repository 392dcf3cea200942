"""Submits jobs as Slurm arrays, which keep running if the submitting command exits."""

import contextlib
import getpass
import hashlib
import os
import re
import shutil
import subprocess
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path

import submitit
from more_itertools import chunked
from submitit.core.utils import FailedJobError

from launch.errors import UsageError
from launch.progress import log_message
from launch.sweep.jobs import Job
from launch.sweep.local_executor import PYTHON_COMMAND

_DEFAULT_OPTIONS = {"time": "4:00:00", "requeue": True}
_RESERVED_OPTIONS = ("array", "job_name", "output", "error", "signal")
_MAX_TIMEOUT_REQUEUES = 50
_MAX_ARRAY_SIZE = 1000  # within Slurm's default MaxArraySize
_MAX_POLL_INTERVAL_S = 30
# The suffixes of the SBATCH_* variables that override an option, where they differ from its name.
_SBATCH_SUFFIXES = {
    "array": "ARRAY_INX",
    "cpus_per_task": "CPUS_PER_GPU",
    "mem": "MEM_PER_NODE",
    "time": "TIMELIMIT",
}
# sbatch sets these only on request, so a job would inherit them from an enclosing allocation.
_ALLOCATION_PREFIXES = ("SLURM_CPU", "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_TRES_PER_TASK")

# srun may bind a task to one CPU unless SRUN_CPUS_PER_TASK is set: Slurm 22.05 to 23.11 does not
# pass --cpus-per-task on from sbatch. CPUs from --cpus-per-gpu, --mincpus or --exclusive are
# divided among each node's tasks, unless Slurm derives the task or thread count itself.
_EXPORT_CPUS_PER_TASK = r"""
sort_counts() { tr , '\n' <<<"$1" | cut -d '(' -f 1 | sort -n; }  # as in 72(x2),36
if [ -n "$SLURM_CPUS_PER_TASK" ]; then
    export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
elif [ -z "$SLURM_NTASKS_PER_GPU$SLURM_THREADS_PER_CORE$SLURM_HINT" ]; then
    if [ -n "$SLURM_NTASKS$SLURM_NTASKS_PER_NODE" ]; then
        max_task_count=$(sort_counts "$SLURM_TASKS_PER_NODE" | tail -n 1)
    else
        max_task_count=1
        export SLURM_NTASKS=$SLURM_JOB_NUM_NODES
    fi
    cpu_count=$(($(sort_counts "$SLURM_JOB_CPUS_PER_NODE" | head -n 1) / max_task_count))
    export SRUN_CPUS_PER_TASK=$((cpu_count > 1 ? cpu_count : 1))
    unset SLURM_CPUS_PER_GPU  # srun does not accept both
fi
"""
# A partition's GraceTime starts with SIGTERM, and Slurm does not requeue a job that exits then.
_REQUEUE_IF_PREEMPTED = """
status=$?
if [ $status = 143 ] && scontrol show job "$SLURM_JOB_ID" | grep -q 'PreemptTime=[0-9]'; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
"""


class SlurmExecutor:
    """Submits jobs under a Slurm job name that is derived from `log_directory`."""

    slot_count = 1  # the cluster's capacity is unknown, so groups get their maximum size

    def __init__(
        self, log_directory: Path, concurrency: int | None, option_flags: Sequence[str]
    ) -> None:
        """`concurrency` limits each array, and `option_flags` are the values of `--slurm`."""
        self._options = _parse_options(option_flags)
        if not all(map(shutil.which, ("sbatch", "squeue", "srun"))):
            raise UsageError("Slurm is not installed here; use a login node, or --executor=local")
        self._log_directory = log_directory
        self._concurrency = concurrency
        path_digest = hashlib.sha256(bytes(log_directory.resolve())).hexdigest()
        self._job_name = f"roadjax-{path_digest[:10]}"

    def wait_for_earlier_jobs(self) -> None:
        """Blocks until no job that an earlier command submitted for this sweep is queued."""
        for poll_index, queued_ids in enumerate(self._poll_queue()):
            if not queued_ids:
                return
            if poll_index == 0:
                log_message(
                    f"waiting for {len(queued_ids)} jobs that are still in Slurm as "
                    f"{self._job_name}"
                )

    def run_jobs(self, jobs: Sequence[Job], total_job_count: int) -> Generator[tuple[Job, Path]]:
        """Yields each job when it leaves the queue, with the path of its log.

        Slurm allocates the cores, so `total_job_count` is unused.
        """
        pending: dict[str, tuple[Job, Path]] = {}
        for array in chunked(jobs, _MAX_ARRAY_SIZE):
            for job, submission in zip(array, self._submit_array(array), strict=True):
                pending[submission.job_id] = job, submission.paths.stdout
        log_message(
            "the jobs keep running if this command exits; "
            f"`scancel --name={self._job_name}` stops them"
        )
        for queued_ids in self._poll_queue():
            yield from (pending.pop(job_id) for job_id in list(pending) if job_id not in queued_ids)
            if not pending:
                return

    def _submit_array(self, jobs: Sequence[Job]) -> list[submitit.Job]:
        executor = submitit.SlurmExecutor(
            self._log_directory, _MAX_TIMEOUT_REQUEUES, python=PYTHON_COMMAND
        )
        executor.update_parameters(
            job_name=self._job_name,
            array_parallelism=self._concurrency or _MAX_ARRAY_SIZE,
            stderr_to_stdout=True,
            wckey=None,
            additional_parameters=_DEFAULT_OPTIONS | self._options,
            setup=[_EXPORT_CPUS_PER_TASK],
            teardown=[_REQUEUE_IF_PREEMPTED],
        )
        try:
            with _unset_overriding_variables([*_RESERVED_OPTIONS, *self._options]):
                return executor.submit_array(jobs)
        except FailedJobError as error:
            raise UsageError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from None

    def _poll_queue(self) -> Iterator[set[str]]:
        """Yields this sweep's queued job IDs, with backoff. squeue needs no accounting database."""
        command = ["squeue", "--noheader", "--all", "--array", "--format=%i"]
        command += [f"--user={getpass.getuser()}", f"--name={self._job_name}"]
        interval_s = 1.0
        while True:
            process = subprocess.run(command, capture_output=True, text=True, check=False)
            if process.returncode:
                log_message(f"warning: retrying squeue after {' '.join(process.stderr.split())}")
            else:
                yield set(process.stdout.split())
            time.sleep(interval_s)
            interval_s = min(1.05 * interval_s, _MAX_POLL_INTERVAL_S)


def _parse_options(option_flags: Sequence[str]) -> dict[str, str | bool]:
    options: dict[str, str | bool] = {}
    for flag in option_flags:
        if not (match := re.fullmatch(r"(?:--)?([a-z][a-z_-]+)(?:=(.+))?", flag)):
            raise UsageError(f"--slurm={flag!r} must be a long option of sbatch, as in mem=8G")
        if (name := match[1].replace("-", "_")) in _RESERVED_OPTIONS:
            raise UsageError(f"the sweep sets Slurm's {match[1]} itself; remove that --slurm flag")
        options[name] = match[2] or True
    return options


@contextlib.contextmanager
def _unset_overriding_variables(option_names: Iterable[str]) -> Generator[None]:
    """Unsets the variables that would take precedence over the batch script's options."""
    names = {f"SBATCH_{_SBATCH_SUFFIXES.get(name, name.upper())}" for name in option_names}
    if "SLURM_JOB_ID" in os.environ:
        names |= {name for name in os.environ if name.startswith(_ALLOCATION_PREFIXES)}
    original_values = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(original_values)
