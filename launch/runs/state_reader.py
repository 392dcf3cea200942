"""Reads a checkpoint for a process that must not start a JAX backend, such as a sweep's parent."""

from pathlib import Path

from launch.progress import silence_library_logs


def read_state_in_subprocess(workdir: Path, task_name: str) -> dict:
    """Returns `checkpoints.load_trained_state(workdir, task_name)` from a CPU-only subprocess.

    orbax starts the backend, which would reserve the accelerators. Each call imports JAX in a
    new process, so a caller that reads a run repeatedly wraps this in `functools.cache`.
    """
    import loky

    with loky.ProcessPoolExecutor(1, env={"JAX_PLATFORMS": "cpu"}) as executor:
        return executor.submit(_load_state, workdir, task_name).result()


def _load_state(workdir: Path, task_name: str) -> dict:
    silence_library_logs()
    from launch.runs import checkpoints

    return checkpoints.load_trained_state(workdir, task_name)
