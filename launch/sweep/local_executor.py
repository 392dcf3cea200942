"""Runs jobs as local processes, each with dedicated CPU cores and at most one GPU."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Generator, Sequence
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import loky
import psutil
import submitit
from more_itertools import divide

from launch.errors import UsageError
from launch.sweep.jobs import Job
from roadjax_common.watchdog import start_parent_watchdog

# Without -P, a detect.py or tsc.py in the working directory would shadow the package.
PYTHON_COMMAND = f"{shlex.quote(sys.executable)} -P"
_MEMORY_PER_JOB_GB = 4  # limits the default number of concurrent jobs
_UNLIMITED_TIMEOUT_MIN = 10**7
_POLL_INTERVAL_S = 0.1
_TPU_ID = ""
_DEVICE_QUERY_SCRIPT = "import jax; print(jax.default_backend(), jax.local_device_count())"


class Slot(NamedTuple):
    """The resources of one concurrent job."""

    core_ids: list[int]
    gpu_id: str  # the value of CUDA_VISIBLE_DEVICES
    is_gpu_shared: bool


class LocalExecutor:
    """Runs up to `slot_count` jobs concurrently. They exit when this process does."""

    def __init__(self, log_directory: Path, concurrency: int | None) -> None:
        """By default `concurrency` is the GPU count, or else the core count, limited by memory."""
        self._log_directory = log_directory
        self._core_ids = sorted(os.sched_getaffinity(0))
        self._accelerator_ids = _list_accelerators()
        if self._accelerator_ids == [_TPU_ID]:
            max_jobs, resource = 1, "TPU"
        else:
            max_jobs, resource = min(loky.cpu_count(), len(self._core_ids)), "core"
        if concurrency and concurrency > max_jobs:
            raise UsageError(
                f"--jobs is {concurrency}, but each needs a {resource}; give at most {max_jobs}"
            )
        max_jobs_in_memory = max(psutil.virtual_memory().total // (_MEMORY_PER_JOB_GB * 10**9), 1)
        self.slot_count = concurrency or min(
            len(self._accelerator_ids) or max_jobs, max_jobs, max_jobs_in_memory
        )

    def allocate_slots(self, slot_count: int) -> list[Slot]:
        """Returns slots with equally many cores. GPUs are assigned round-robin."""
        cores_per_slot = len(self._core_ids) // slot_count
        core_groups = divide(slot_count, self._core_ids[: cores_per_slot * slot_count])
        gpu_ids = cycle(self._accelerator_ids or [""])
        is_gpu_shared = 0 < len(self._accelerator_ids) < slot_count
        return [Slot(list(core_ids), next(gpu_ids), is_gpu_shared) for core_ids in core_groups]

    def wait_for_earlier_jobs(self) -> None:
        """Returns immediately, because local jobs exit with the command that started them."""

    def run_jobs(self, jobs: Sequence[Job], total_job_count: int) -> Generator[tuple[Job, Path]]:
        """Yields each job when it exits, with the path of its log.

        Args:
            jobs: The jobs to run.
            total_job_count: Number of jobs in the sweep, including completed ones. It sets the
                cores per slot, so that a resumed job has the same thread count and rounding.
        """
        free_slots = self.allocate_slots(min(self.slot_count, total_job_count))
        queue = deque(jobs)
        running: dict[submitit.Job, tuple[Job, Slot]] = {}
        executor = submitit.LocalExecutor(self._log_directory, python=PYTHON_COMMAND)
        executor.update_parameters(timeout_min=_UNLIMITED_TIMEOUT_MIN, stderr_to_stdout=True)
        try:
            while queue or running:
                while queue and free_slots:
                    job, slot = queue.popleft(), free_slots.pop()
                    with _ignore_sigint():
                        running[executor.submit(_run_in_slot, job, slot, os.getpid())] = job, slot
                time.sleep(_POLL_INTERVAL_S)
                for submission in [submission for submission in running if submission.done()]:
                    job, slot = running.pop(submission)
                    free_slots.append(slot)
                    yield job, submission.paths.stdout
        finally:
            for submission in running:
                _kill_job(int(submission.job_id))


def _list_accelerators() -> list[str]:
    """Returns the GPU IDs as in CUDA_VISIBLE_DEVICES, or `[_TPU_ID]` on a TPU host.

    A subprocess runs the query, because a JAX backend holds its devices until its process exits.
    """
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    command = [sys.executable, "-P", "-c", _DEVICE_QUERY_SCRIPT]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if process.returncode:
        raise UsageError(f"JAX cannot start: {process.stderr.strip().rpartition('\n')[2]}")
    backend, count_text = process.stdout.split()[-2:]
    if backend != "gpu":
        return [] if backend == "cpu" else [_TPU_ID]
    if visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return visible_devices.split(",")[: int(count_text)]
    return [str(index) for index in range(int(count_text))]


@contextlib.contextmanager
def _ignore_sigint() -> Generator[None]:
    """Child processes inherit the disposition, so that only this process handles Ctrl-C."""
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _kill_job(controller_pid: int) -> None:
    """Sends SIGKILL. The run resumes from its checkpoint, and its workers exit by themselves."""
    with contextlib.suppress(psutil.NoSuchProcess):
        controller = psutil.Process(controller_pid)
        for process in (controller, *controller.children()):
            process.kill()


def _run_in_slot(job: Job, slot: Slot, sweep_pid: int) -> None:
    os.sched_setaffinity(0, slot.core_ids)
    os.environ["CUDA_VISIBLE_DEVICES"] = slot.gpu_id
    if slot.is_gpu_shared:  # otherwise the first job preallocates most of the GPU's memory
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    # This process's parent is submitit's controller, which is a child of the sweep's process.
    start_parent_watchdog(sweep_pid, child_pid=os.getppid())
    job()
