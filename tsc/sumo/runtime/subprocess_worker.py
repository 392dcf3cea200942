"""One worker process whose jobs exchange messages with the parent while they run.

It is started with `subprocess`, because `multiprocessing` and loky refuse to start a process from a
daemon process, which is where vectorized environments run.
"""

import contextlib
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
import weakref
from collections.abc import Callable, Generator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from loky.backend import reduction

from tsc.errors import SimulationError
from tsc.sumo.runtime.paths import open_literal_path
from tsc.sumo.runtime.workers import CRASH_ADVICE, WORKER_ENVIRONMENT, initialize_worker, run_job

type Job = Callable[[Connection, Path], Any]  # (connection to the parent, scratch directory)

# SUMO leaks memory in each episode, so a process that has grown by this much is replaced.
_MAX_MEMORY_GROWTH_BYTES = 300 * 2**20
_EXIT_TIMEOUT_S = 1.0


class _Failure(NamedTuple):
    error: Exception


class SubprocessWorker:
    """Runs one job at a time in a child process, which it starts when a job needs one.

    The process ends on `close`, on garbage collection and when the parent exits. It also ends if
    `send` or `receive` raises, since the order of the messages is then unknown.

    Attributes:
        scratch_directory: A temporary directory that exists until `close`, or until this process
            is killed.
    """

    def __init__(self) -> None:
        self._directory = Path(tempfile.mkdtemp(prefix="roadjax-"))
        self._process_stack, resources = contextlib.ExitStack(), contextlib.ExitStack()
        resources.callback(shutil.rmtree, self._directory, ignore_errors=True)
        self.scratch_directory = resources.enter_context(open_literal_path(self._directory))
        resources.callback(self._process_stack.close)
        self._finalize = weakref.finalize(self, _close_in_parent, resources, os.getpid())
        self._process: subprocess.Popen | None = None
        self._initial_memory_bytes = 0

    def start_job(self, job: Job) -> None:
        """Starts `job`, whose last message is its return value. The previous job must be done."""
        if self._process and (self._process.poll() is not None or self._has_leaked_memory()):
            self._stop_process()
        if self._process is None:
            self._start_process()
        self.send(bytes(reduction.dumps(job)))

    def send(self, message: object) -> None:
        """Sends `message` to the running job."""
        with self._stop_process_on_error():
            self._connection.send(message)

    def receive(self) -> Any:
        """Returns the job's next message, or raises the job's exception."""
        with self._stop_process_on_error():
            message = self._connection.recv()
        if isinstance(message, _Failure):
            self._stop_process()
            raise message.error
        return message

    def close(self) -> None:
        """Kills the process and its TraCI server, and removes `scratch_directory`."""
        self._finalize()

    def _start_process(self) -> None:
        self._connection, child_connection = multiprocessing.Pipe()
        self._process_stack.enter_context(self._connection)
        with child_connection:
            descriptor = child_connection.fileno()
            arguments = os.getpid(), descriptor, self._directory, self.scratch_directory
            code = f"import sys, {__name__} as worker; worker.serve_jobs(*sys.argv[1:])"
            import_path = os.pathsep.join(str(Path(path).absolute()) for path in sys.path)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", code, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                env=os.environ | WORKER_ENVIRONMENT | {"PYTHONPATH": import_path},
                pass_fds=[descriptor],
                process_group=0,  # so that one signal also reaches a TraCI server
            )
        self._process_stack.callback(_kill_process_group, self._process)

    def _stop_process(self) -> None:
        self._process_stack.close()
        self._process, self._initial_memory_bytes = None, 0

    def _has_leaked_memory(self) -> bool:
        """Compares the resident size with its value after the process's first job."""
        assert self._process
        memory_bytes = psutil.Process(self._process.pid).memory_info().rss
        self._initial_memory_bytes = self._initial_memory_bytes or memory_bytes
        return memory_bytes - self._initial_memory_bytes > _MAX_MEMORY_GROWTH_BYTES

    @contextlib.contextmanager
    def _stop_process_on_error(self) -> Generator[None]:
        process = self._process
        assert process
        try:
            yield
        except EOFError, ConnectionError:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_TIMEOUT_S)
            self._stop_process()
            raise SimulationError(
                f"SUMO crashed or was killed (exit status {process.returncode}); {CRASH_ADVICE}"
            ) from None
        except BaseException:
            self._stop_process()
            raise


def serve_jobs(parent_pid: str, descriptor: str, directory: str, scratch_directory: str) -> None:
    """The entry point of the worker process. The arguments are those of its command line."""
    initialize_worker(int(parent_pid), Path(directory))
    connection = Connection(int(descriptor))
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            serialized_job = connection.recv()
            try:
                result, _ = run_job(
                    pickle.loads(serialized_job), Path(scratch_directory), connection
                )
            except Exception as error:
                result = _Failure(_prepare_for_pickling(error))
            connection.send(result)
    threading.Event().wait()  # the parent has exited, so the watchdog cleans up and exits


def _prepare_for_pickling(error: Exception) -> Exception:
    """Returns a picklable exception with the traceback of `error` as a note."""
    note = f"In the SUMO worker:\n{''.join(traceback.format_exception(error))}"
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    error.add_note(note)
    return error


def _kill_process_group(process: subprocess.Popen) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _close_in_parent(resources: contextlib.ExitStack, parent_pid: int) -> None:
    """A forked child inherits the finalizer, but does not own the resources."""
    if os.getpid() == parent_pid:
        resources.close()
