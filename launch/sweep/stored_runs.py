"""Checks the runs that a sweep's directory already holds, before more runs are trained."""

from collections.abc import Iterable

from launch.errors import UsageError
from launch.plugins.storage import digest_plugins
from launch.progress import log_message
from launch.runs import provenance, run_files
from launch.runs.code_version import describe_code_change, read_current_code
from launch.sweep.plan import SweepPlan
from launch.task import Run, StateReader, Task, get_task


def check_stored_runs(plan: SweepPlan, allow_mixed_code: bool, read_state: StateReader) -> None:
    """Raises `UsageError` if a stored run's inputs changed, or if code versions would be mixed.

    Args:
        plan: The sweep, whose runs may have stored results or checkpoints.
        allow_mixed_code: Whether a code change only causes a warning. It also does if no run
            remains to be trained.
        read_state: Reads a checkpoint that a config names, without initializing a JAX backend.
    """
    stored_runs = {
        name: run
        for name, run in plan.runs.items()
        if (run.workdir / run_files.RESULT_FILE).exists()
        or (provenance.has_training_state(run.workdir) and not provenance.needs_restart(run))
    }
    if not stored_runs:
        return
    _check_inputs(get_task(plan.task_name), stored_runs.values(), read_state)
    current_code = read_current_code(plan.task_name)
    problems = (
        f"{name} was trained before a change of {change}"
        for name, run in stored_runs.items()
        for stored_code in provenance.read_provenance(run.workdir).code
        if (change := describe_code_change(stored_code, current_code))
    )
    if not (problem := next(problems, None)):
        return
    is_complete = all(run_files.read_final_result(run.workdir) for run in plan.runs.values())
    if not (is_complete or allow_mixed_code):
        raise UsageError(
            f"{problem}; restore that, choose another --workdir, or pass --allow-mixed-code to "
            "average runs from before and after"
        )
    log_message(f"warning: {problem}")


def _check_inputs(task: Task, runs: Iterable[Run], read_state: StateReader) -> None:
    """Digests each set of inputs once, and warns once per input that cannot be compared."""
    digests_by_paths: dict[tuple, dict[str, str]] = {}
    warnings: set[str] = set()
    for run in runs:
        paths = tuple(run.config[key] for key in task.input_keys)
        if paths not in digests_by_paths:
            digests_by_paths[paths] = task.digest_inputs(run.config, read_state)
        digests = digests_by_paths[paths] | digest_plugins(run.config)
        provenance.require_unchanged_inputs(run, digests)
        warnings.update(provenance.list_unchecked_inputs(run.workdir, digests))
    for warning in sorted(warnings):
        log_message(warning)
