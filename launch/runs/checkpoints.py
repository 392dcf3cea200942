"""Saves and restores training state. This is the only module that imports orbax."""

import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import serialization

from launch.errors import UsageError
from launch.progress import log_message
from launch.runs import run_files
from roadjax_common.lfs import reject_lfs_pointer

_MAX_CHECKPOINT_COUNT = 2


class _CheckpointManager(ocp.CheckpointManager):
    """Never queries JAX's preemption service, which `launch.runs.distributed` disables."""

    def reached_preemption(self, step: int) -> bool:
        return False


def save_state(workdir: Path, step: int, state: Any) -> None:
    """Saves the pytree `state` as the checkpoint of `step`, and keeps the latest two."""
    # Nested dicts of NumPy arrays store no class or device, so any machine can restore them.
    state_dict = jax.tree.map(np.asarray, serialization.to_state_dict(jax.device_get(state)))
    contents = {"state": state_dict, "crc32": _compute_checksum(state_dict)}
    (workdir / run_files.CHECKPOINT_DIRECTORY).mkdir(exist_ok=True)
    with _open_manager(workdir, is_writable=True) as manager:
        manager.save(step, args=ocp.args.PyTreeSave(contents))


def load_latest(workdir: Path) -> tuple[int, dict] | None:
    """Returns the latest checkpoint's step and state as nested dicts, or None if there is none."""
    directory = workdir / run_files.CHECKPOINT_DIRECTORY
    if not directory.is_dir():
        return None
    with _open_manager(workdir, is_writable=False) as manager:
        step = manager.latest_step()
        if step is None:
            return None
        try:
            contents = manager.restore(step, args=ocp.args.PyTreeRestore())
            if contents["crc32"] == _compute_checksum(contents["state"]):
                return step, contents["state"]
            cause = "its checksum differs"
        except Exception as error:  # orbax and tensorstore raise many types for a corrupt file
            cause = type(error).__name__
    for path in sorted((directory / str(step)).rglob("*")):
        reject_lfs_pointer(path)
    raise UsageError(
        f"{directory / str(step)} is damaged ({cause}); delete it and any "
        f"{run_files.RESULT_FILE}, and `roadjax train` resumes from the previous checkpoint"
    )


def load_trained_state(workdir: Path, task_name: str) -> dict:
    """Returns the latest state of a run of `task_name` for inference, and warns if not final."""
    run_files.read_record(workdir, task_name)
    checkpoint = load_latest(workdir)
    if checkpoint is None:
        raise UsageError(f"{workdir} has no checkpoint yet; run `roadjax train` on it again")
    step, state = checkpoint
    has_later_metrics = any(row["step"] > step for row in run_files.read_metrics(workdir))
    if has_later_metrics or not (workdir / run_files.RESULT_FILE).exists():
        log_message(f"warning: {workdir} is not complete; using its checkpoint at step {step}")
    return state


def restore_state(workdir: Path, initial_state: Any) -> tuple[int, Any]:
    """Returns the latest step and state, with the structure of `initial_state`.

    Without a checkpoint, it returns 0 and `initial_state`.
    """
    checkpoint = load_latest(workdir)
    if checkpoint is None:
        return 0, initial_state
    step, state_dict = checkpoint
    return step, jax.device_put(serialization.from_state_dict(initial_state, state_dict))


def _open_manager(workdir: Path, is_writable: bool) -> ocp.CheckpointManager:
    options = ocp.CheckpointManagerOptions(
        max_to_keep=_MAX_CHECKPOINT_COUNT if is_writable else None,
        read_only=not is_writable,
        create=False,
        cleanup_tmp_directories=is_writable,
        enable_async_checkpointing=False,
        # Only host 0 writes checkpoints, so it must not wait at a barrier for the others.
        multiprocessing_options=ocp.options.MultiprocessingOptions(
            active_processes={jax.process_index()}
        ),
    )
    directory = (workdir / run_files.CHECKPOINT_DIRECTORY).resolve()
    return _CheckpointManager(directory, options=options)


def _compute_checksum(state_dict: dict) -> int:
    """Returns the CRC-32 of all leaves, because orbax does not detect corrupt array data."""
    checksum = 0
    for leaf in jax.tree.leaves(state_dict):
        checksum = zlib.crc32(np.asarray(leaf).tobytes(), checksum)
    return checksum
