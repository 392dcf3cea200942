"""A pool of processes that each run one simulation at a time, and exit with their parent."""

import contextlib
import os
import pickle
import shutil
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

import loky
import psutil
from loky.backend import reduction

from roadjax_common.watchdog import start_parent_watchdog
from tsc.errors import SimulationError
from tsc.sumo.runtime.installation import parse_error_log
from tsc.sumo.runtime.paths import open_literal_path
from tsc.sumo.runtime.session import SERVER_START_LOCK
from tsc.sumo.runtime.warning_log import WarningLog

# Workers use no accelerator, and one thread each, which avoids oversubscribing the cores.
WORKER_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "PJRT_NPROC": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
_SUMO_EXCEPTION_NAMES = {"TraCIException", "FatalTraCIError"}
CRASH_ADVICE = "check that memory has not run out and that the scenario runs in sumo itself"
_MAX_REMOVAL_ATTEMPTS = 100


class WorkerPool:
    """Runs jobs of the form `job(item, scratch_directory)` in worker processes.

    Each job gets an empty scratch directory, which is removed when the job ends.

    Args:
        worker_count: The number of processes, or 0 for one per core.

    Attributes:
        scratch_directory: A temporary directory that exists until `close`, or until this process
            is killed.
        warnings: SUMO's warnings in the jobs of `map`.
    """

    def __init__(self, worker_count: int) -> None:
        # SUMO leaks memory in each episode, so loky is expected to restart workers.
        warnings.filterwarnings("ignore", "A worker was restarted", UserWarning)
        self._exit_stack = contextlib.ExitStack()
        temporary = tempfile.TemporaryDirectory(prefix="roadjax-", ignore_cleanup_errors=True)
        directory = Path(self._exit_stack.enter_context(temporary))
        self.scratch_directory = self._exit_stack.enter_context(open_literal_path(directory))
        self.warnings = WarningLog()
        self._executor = loky.ProcessPoolExecutor(
            worker_count or loky.cpu_count(),
            initializer=initialize_worker,
            initargs=(os.getpid(), directory),
            env=WORKER_ENVIRONMENT,
        )

    def map[Result](
        self, job: Callable[[Any, Path], Result], items: Iterable, log_warnings: bool = True
    ) -> Iterator[Result]:
        """Submits a job for each of `items` immediately, and yields the results in order.

        `job` is pickled once, and each item runs on a separate copy of it. With `log_warnings`,
        SUMO's warnings in each job are added to `self.warnings`.
        """
        pickled_job = partial(_call_pickled_job, bytes(reduction.dumps(job)))
        with translate_worker_crashes():
            # The executor's `map` cancels futures, which breaks `shutdown(kill_workers=True)`.
            futures = [self.submit(pickled_job, item) for item in items][::-1]

        def generate_results() -> Iterator[Result]:
            with translate_worker_crashes():
                while futures:
                    result, job_warnings = futures.pop().result()
                    if log_warnings:
                        self.warnings.merge(job_warnings)
                    yield result

        return generate_results()

    def submit[Result](
        self, job: Callable[[Any, Path], Result], item: Any
    ) -> Future[tuple[Result, WarningLog]]:
        """Returns a future of the job's result and SUMO's warnings."""
        return self._executor.submit(run_job, job, self.scratch_directory, item)

    def close(self) -> None:
        """Kills the workers and their TraCI servers, and removes `scratch_directory`."""
        self._executor.shutdown(kill_workers=True)
        _kill_servers(self.scratch_directory)
        self._exit_stack.close()


@contextlib.contextmanager
def translate_worker_crashes() -> Generator[None]:
    """Raises SimulationError in place of loky's error for a terminated worker."""
    try:
        yield
    except loky.process_executor.TerminatedWorkerError as error:
        status = str(error).partition("{")[2].partition("}")[0] or "cause unknown"
        raise SimulationError(f"SUMO crashed or was killed ({status}); {CRASH_ADVICE}") from None


def _kill_servers(scratch_directory: Path) -> None:
    """A TraCI server blocks indefinitely if its worker terminates before connecting."""
    path_component = f"/{scratch_directory.name}/"
    for process in psutil.process_iter(["cmdline"]):
        arguments = process.info["cmdline"] or []
        if "--remote-port" in arguments and any(path_component in value for value in arguments):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def _remove_directory(directory: Path) -> None:
    """Retries, because a job that starts during the removal creates a subdirectory."""
    for _ in range(_MAX_REMOVAL_ATTEMPTS):
        shutil.rmtree(directory, ignore_errors=True)
        if not directory.exists():
            return


def initialize_worker(parent_pid: int, scratch_directory: Path) -> None:
    """Makes this process remove `scratch_directory` and exit when `parent_pid` has exited."""

    def release_resources() -> None:
        SERVER_START_LOCK.acquire()  # or the next queued job could start an orphaned server
        _kill_servers(scratch_directory)
        _remove_directory(scratch_directory)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # stdout is reserved for results
    start_parent_watchdog(parent_pid, release_resources)


def _call_pickled_job(serialized_job: bytes, item: Any, scratch_directory: Path) -> Any:
    return pickle.loads(serialized_job)(item, scratch_directory)


def run_job[Result](
    job: Callable[[Any, Path], Result], parent_directory: Path, item: Any
) -> tuple[Result, WarningLog]:
    """Runs a job with stderr captured, since SUMO reports warnings and errors only there."""
    with (
        tempfile.TemporaryDirectory(dir=parent_directory) as scratch_directory,
        tempfile.TemporaryFile(dir=parent_directory) as log,
    ):
        os.dup2(log.fileno(), 2)
        try:
            result = job(item, Path(scratch_directory))
        except Exception as error:
            is_sumo_exception = type(error).__name__ in _SUMO_EXCEPTION_NAMES
            if not is_sumo_exception and not isinstance(error, ConnectionError):
                raise
            log.seek(0)
            cause = parse_error_log(log.read().decode(errors="replace"))
            if cause is None and type(error).__module__.startswith("libsumo"):
                cause = parse_error_log(f"Error: {error}")
            raise cause or SimulationError(f"SUMO crashed ({error}); {CRASH_ADVICE}") from None
        log.seek(0)
        return result, WarningLog(line.decode(errors="replace") for line in log)
