"""One run on several hosts.

The leader (host 0) runs the training loop and writes every file. It broadcasts commands to the
followers, which take part only in the training rounds.
"""

import contextlib
import enum
import json
import os
import signal
import threading
import zlib
from collections.abc import Generator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax._src.distributed import global_state
from jax.experimental.multihost_utils import broadcast_one_to_all, process_allgather
from tqdm import tqdm

from launch.errors import REPORTED_ERRORS, UsageError
from launch.interrupts import exit_on_signal
from launch.plugins.storage import digest_plugins
from launch.runs import loop, run_files
from launch.task import ExperimentOpener, RoundOutput, Run, RunGroup

_LOOPBACK_PREFIXES = ("localhost:", "127.", "[::1]:")
_SHUTDOWN_TIMEOUT_S = 30  # how long a failed host waits for the others
_STOP_KEY_PREFIX = "roadjax/stop"  # in the coordination service's key-value store
_STOP_POLL_INTERVAL_S = 0.25
# JAX aborts every process whose coordinator has exited, so host 0 must exit last.
_FOLLOWER_GRACE_PERIOD_S, _LEADER_GRACE_PERIOD_S = 1.0, 3.0


class _LeaderCommand(enum.IntEnum):
    OPEN_EXPERIMENT = 0
    TRAIN_ROUND = 1
    FINISH = 2
    ABORT = 3


def join_cluster(
    coordinator: str | None, process_count: int | None, process_id: int | None
) -> None:
    """Initializes `jax.distributed`, unless `coordinator` is None.

    Args:
        coordinator: `HOST:PORT` of host 0, or "auto" to query Slurm, MPI or the TPU pod.
        process_count: The number of hosts, with `HOST:PORT`.
        process_id: The index of this host, with `HOST:PORT`.
    """
    if coordinator in (None, "auto"):
        if (process_count, process_id) != (None, None):
            raise UsageError("--processes and --process-id need --coordinator=HOST:PORT")
        if coordinator:
            try:
                _initialize_distributed(local_device_ids=_list_local_gpus())
            except ValueError:
                raise UsageError("JAX found no cluster; give --coordinator=HOST:PORT") from None
        return
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdigit()):
        raise UsageError(f"--coordinator is {coordinator!r}, but must be HOST:PORT or auto")
    if process_id not in range(process_count or 0):
        raise UsageError("--coordinator needs --processes=N, and a --process-id from 0 to N − 1")
    is_loopback = coordinator.startswith(_LOOPBACK_PREFIXES)
    _initialize_distributed(
        coordinator_address=coordinator,
        num_processes=process_count,
        process_id=process_id,
        cluster_detection_method="deactivate",
        # By default, JAX listens on every interface.
        coordinator_bind_address=coordinator if is_loopback else None,
    )


def _initialize_distributed(**options: Any) -> None:
    # The preemption service would replace the SIGTERM handler with one that only sets a flag.
    jax.config.update("jax_enable_preemption_service", False)
    # tqdm's default lock is a named semaphore, which exit_on_signal would leak with a warning.
    tqdm.set_lock(threading.RLock())
    with exit_on_signal(_FOLLOWER_GRACE_PERIOD_S):  # this blocks until every host has connected
        jax.distributed.initialize(shutdown_timeout_seconds=_SHUTDOWN_TIMEOUT_S, **options)


def _list_local_gpus() -> list[int] | None:
    """Returns every visible GPU if no other Slurm task can see them. JAX's default is one."""
    gpu_count = len([*filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))])
    is_only_task = os.environ.get("SLURM_NTASKS", "") == os.environ.get("SLURM_JOB_NUM_NODES")
    return list(range(gpu_count)) if gpu_count == 1 or (gpu_count and is_only_task) else None


def train_run(run: Run, open_experiment: ExperimentOpener) -> dict:
    """Returns the result of `loop.train_run` on host 0, and an empty dict on the other hosts."""
    is_distributed = jax.distributed.is_initialized()
    with _stop_all_hosts_on_signal() if is_distributed else contextlib.nullcontext():
        if jax.process_count() == 1:
            return loop.train_run(run, open_experiment)
        with _redirect_stdout_to_stderr():
            if jax.process_index() == 0:
                return _run_leader(run, open_experiment)
            _run_follower(run, open_experiment)
            return {}


@contextlib.contextmanager
def _stop_all_hosts_on_signal() -> Generator[None]:
    """SIGINT or SIGTERM on one host makes every other host send itself SIGTERM.

    The hosts exit without unwinding, because their peers may be blocked in a collective operation.
    The run resumes from its last checkpoint, as it does after SIGKILL.
    """
    client, process_id = global_state.client, global_state.process_id
    assert client is not None
    is_finished = threading.Event()

    def publish_stop() -> None:
        client.key_value_set(f"{_STOP_KEY_PREFIX}/{process_id}", "stopped")

    def poll_for_stop() -> None:
        while not is_finished.wait(_STOP_POLL_INTERVAL_S):
            if client.key_value_dir_get(_STOP_KEY_PREFIX):
                os.kill(os.getpid(), signal.SIGTERM)
                return

    grace_period_s = _FOLLOWER_GRACE_PERIOD_S if process_id else _LEADER_GRACE_PERIOD_S
    with exit_on_signal(grace_period_s, publish_stop):
        poller = threading.Thread(target=poll_for_stop, daemon=True)
        poller.start()
        try:
            yield
        finally:
            is_finished.set()
            poller.join()


@contextlib.contextmanager
def _redirect_stdout_to_stderr() -> Generator[None]:
    """Gloo, the CPU collectives library, logs its connections to file descriptor 1."""
    stdout_fd = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(stdout_fd, 1)
        os.close(stdout_fd)


def _run_leader(run: Run, open_experiment: ExperimentOpener) -> dict:
    @contextlib.contextmanager
    def open_leader_experiment(_: Sequence[Run]) -> Generator[RunGroup]:
        _send_command(_LeaderCommand.OPEN_EXPERIMENT)
        with _open_on_all_hosts(run, open_experiment) as group:

            def train_round(states: Mapping[int, Any]) -> Mapping[int, RoundOutput]:
                _send_command(_LeaderCommand.TRAIN_ROUND)
                return _train_on_all_hosts(group, states[0])

            yield group._replace(train_round=train_round)

    try:
        result = loop.train_run(run, open_leader_experiment)
    except REPORTED_ERRORS:
        _send_command(_LeaderCommand.ABORT)
        raise
    _send_command(_LeaderCommand.FINISH)
    return result


def _run_follower(run: Run, open_experiment: ExperimentOpener) -> None:
    if (command := _receive_command()) == _LeaderCommand.OPEN_EXPERIMENT:
        with contextlib.ExitStack() as stack:
            try:
                group = stack.enter_context(_open_on_all_hosts(run, open_experiment))
            except REPORTED_ERRORS:
                _receive_command()  # the leader's ABORT
                raise
            template_state = group.trainers[0].create_state()
            while (command := _receive_command()) == _LeaderCommand.TRAIN_ROUND:
                _train_on_all_hosts(group, template_state)
    if command == _LeaderCommand.ABORT:
        raise UsageError("the run failed on host 0, which names the cause")


def _send_command(command: _LeaderCommand) -> None:
    jax.block_until_ready(broadcast_one_to_all(np.int32(command)))


def _receive_command() -> _LeaderCommand:
    return _LeaderCommand(int(broadcast_one_to_all(np.int32(-1))))


def _train_on_all_hosts(group: RunGroup, state: Any) -> Mapping[int, RoundOutput]:
    """Trains one round from the leader's state, so that the followers need no checkpoint."""
    return jax.device_get(group.train_round({0: broadcast_one_to_all(jax.device_get(state))}))


@contextlib.contextmanager
def _open_on_all_hosts(run: Run, open_experiment: ExperimentOpener) -> Generator[RunGroup]:
    """Raises on every host unless all open the experiment with the same settings and data."""
    with contextlib.ExitStack() as stack:
        checksum = 0
        try:
            group = stack.enter_context(open_experiment([run]))
            settings = json.dumps(
                run_files.select_result_settings(run.config) | digest_plugins(run.config)
            )
            checksum = zlib.crc32(f"{settings}{group.trainers[0].data_digest}".encode())
        finally:
            checksums = process_allgather(np.uint32(checksum))
        if mismatched_hosts := np.flatnonzero(checksums != checksum).tolist():
            raise UsageError(
                f"host {mismatched_hosts[0]} failed to start, or has other settings or data than "
                "this one"
            )
        yield group
