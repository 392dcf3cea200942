"""The training loop of every task: resume, train a round, validate, log, checkpoint."""

import contextlib
import functools
import math
import time
from collections.abc import Generator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from launch.errors import UsageError
from launch.plugins.tracebacks import translate_error
from launch.progress import log_message, track_progress
from launch.runs import checkpoints, provenance, run_files
from launch.runs.code_version import CodeVersion, read_current_code
from launch.runs.metrics_log import MetricsLog
from launch.runs.state_reader import read_state_in_subprocess
from launch.runs.trackers.clients import check_trackers
from launch.runs.trackers.tracking import RunTrackers, send_complete_run
from launch.task import ExperimentOpener, RoundOutput, Run, RunGroup

Outcome = dict | Exception  # the contents of `result.json`, or the exception that ended the run
# Yields (end step of the next round, state), receives that round's output, and returns the result.
_RunCoroutine = Generator[tuple[int, Any], Any, dict]


def train_run(run: Run, open_experiment: ExperimentOpener) -> dict:
    """Trains or resumes one run, and returns the contents of its `result.json`."""
    [outcome] = train_group([run], open_experiment)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def train_group(runs: Sequence[Run], open_experiment: ExperimentOpener) -> list[Outcome]:
    """Trains or resumes runs of one task round by round, and returns each run's outcome.

    A run that fails leaves the group. A run that resumes from a later step waits for the others.
    """
    # Read first: the source can be edited while `open_experiment` collects data.
    code = read_current_code(runs[0].config.task)
    read_state = functools.cache(read_state_in_subprocess)  # the runs name the same inputs
    outcomes: dict[int, Outcome] = {}
    with contextlib.ExitStack() as stack:
        for run in runs:
            stack.enter_context(run_files.lock_run(run))
        check_trackers(runs)
        for index, run in enumerate(runs):
            if result := run_files.read_final_result(run.workdir):
                provenance.check_complete_run(run, code, read_state)
                log_message(f"{run.workdir} is already complete")
                send_complete_run(run)
                outcomes[index] = result
        if len(outcomes) < len(runs):
            group = stack.enter_context(open_experiment(runs))
            coroutines = {
                index: stack.enter_context(
                    contextlib.closing(_run_training(group, index, run, code))
                )
                for index, run in enumerate(runs)
                if index not in outcomes
            }
            outcomes |= _schedule_rounds(group, coroutines)
    return [outcomes[index] for index in range(len(runs))]


def _schedule_rounds(
    group: RunGroup, coroutines: Mapping[int, _RunCoroutine]
) -> dict[int, Outcome]:
    """Calls `group.train_round` once per round, with the states of the runs that request it."""
    outcomes: dict[int, Outcome] = {}
    requests: dict[int, tuple[int, Any]] = {}  # by run index: (end step, state)

    def resume_run(index: int, round_output: RoundOutput | None) -> None:
        try:
            requests[index] = coroutines[index].send(round_output)
        except StopIteration as stop:
            outcomes[index] = stop.value
        except Exception as error:  # the caller reports it after the other runs finish
            outcomes[index] = translate_error(error)

    for index in coroutines:
        resume_run(index, None)
    if not requests:  # no round remains, or the runs train nothing
        return outcomes
    steps = group.trainers[0].round_end_steps
    first_round = min(steps.index(step) for step, _ in requests.values())
    for step in track_progress(steps[first_round:], len(steps), "training", first_round):
        due_indices = [index for index, (end_step, _) in requests.items() if end_step == step]
        if states := {index: requests.pop(index)[1] for index in due_indices}:
            for index, round_output in group.train_round(states).items():
                resume_run(index, round_output)
    return outcomes


def _run_training(group: RunGroup, index: int, run: Run, code: CodeVersion) -> _RunCoroutine:
    """Resumes run `index` from its latest checkpoint, trains it, and writes `result.json`."""
    trainer, workdir = group.trainers[index], run.workdir
    steps, unit = trainer.round_end_steps, trainer.step_unit
    prefix = f"{workdir}: " if len(group.trainers) > 1 else ""
    provenance.record_start(run, trainer.data_digest, group.input_digests, code)
    for name, document in trainer.json_files.items():
        run_files.write_json(workdir / name, document)
    start_step, state = checkpoints.restore_state(workdir, trainer.create_state())
    if start_step:
        log_message(f"{prefix}resuming from {unit} {start_step}")
    last_save_s = -math.inf
    with contextlib.closing(MetricsLog(workdir, start_step)) as log, RunTrackers(run) as trackers:
        trackers.send_rows(log.rows)
        for step in (step for step in steps if step > start_step):
            collection_metrics = trainer.collect_data(state)
            state, metrics = yield step, state
            # The last update of a round can make the weights non-finite after a finite loss.
            if not _is_finite(state, metrics):
                raise UsageError(
                    f"the loss or weights stopped being finite by {unit} {step}; "
                    "lower the learning rate and use a new --workdir"
                )
            metrics |= collection_metrics | trainer.validate_state(state)
            # Log before saving: resuming removes a row after the checkpoint, but cannot add one.
            log.append_row(step, metrics)
            is_save_due = time.monotonic() - last_save_s >= trainer.checkpoint_interval_s
            if is_save_due or step in steps[-2:]:
                checkpoints.save_state(workdir, step, state)
                last_save_s = time.monotonic()
                trackers.send_rows(log.rows)
            names = (name for name in trainer.progress_metrics if name in metrics)
            summary = ", ".join(f"{name} {metrics[name]:.3g}" for name in names)
            log_message(f"{prefix}{unit} {step}/{steps[-1]}: {summary}")
        (figure_directory := workdir / run_files.FIGURE_DIRECTORY).mkdir(exist_ok=True)
        result = trainer.build_result(state, log.rows, figure_directory)
        run_files.write_json(workdir / run_files.RESULT_FILE, result)
        trackers.send_result(result)
    return result


def _is_finite(*trees: Any) -> bool:
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.device_get(trees)))
