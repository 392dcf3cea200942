"""`roadjax sweep`: plans the runs, trains the incomplete ones, and writes the report."""

import contextlib
import functools
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from launch.errors import UsageError
from launch.plugins.context import capture_context
from launch.progress import log_message, track_progress
from launch.runs import run_files, sweep_directory
from launch.runs.state_reader import read_state_in_subprocess
from launch.runs.sweep_directory import JOBS_DIRECTORY, TIMING_JOB, SweepRecord
from launch.runs.trackers.clients import check_trackers
from launch.runs.trackers.tracking import send_complete_run
from launch.sweep.groups import group_runs
from launch.sweep.jobs import Job
from launch.sweep.local_executor import LocalExecutor
from launch.sweep.plan import SweepPlan, build_plan
from launch.sweep.slurm_executor import SlurmExecutor
from launch.sweep.stored_runs import check_stored_runs
from launch.tables import format_table

Executor = LocalExecutor | SlurmExecutor


def run_sweep(flags: Namespace) -> tuple[dict, str]:
    """Returns the command's JSON document and its text output."""
    workdir = flags.workdir.absolute()
    if flags.slurm and flags.executor != "slurm":
        raise UsageError("--slurm needs --executor=slurm")
    if "%" in str(workdir):
        raise UsageError(
            f"Slurm and submitit would expand the % in {workdir}; choose another --workdir"
        )
    sweep_directory.read_record(workdir)  # raises for a directory with unrelated files
    read_state = functools.cache(read_state_in_subprocess)
    plan = build_plan(
        flags.config,
        flags.overrides,
        flags.seeds or 0,
        workdir,
        read_state,
        traces_built_ins=flags.list,
    )
    check_stored_runs(plan, flags.allow_mixed_code, read_state)
    if flags.list:
        return _list_runs(workdir, plan)
    if flags.executor == "slurm":
        executor = SlurmExecutor(workdir / JOBS_DIRECTORY, flags.jobs, flags.slurm)
    else:
        executor = LocalExecutor(workdir / JOBS_DIRECTORY, flags.jobs)
    with run_files.lock_directory(workdir, lambda: sweep_directory.read_record(workdir)):
        executor.wait_for_earlier_jobs()
        stored_groups = _read_stored_groups(workdir, plan)
        groups = group_runs(plan.runs, stored_groups, executor.slot_count, flags.group_size)
        record = _build_record(plan, flags.config, groups)
        sweep_directory.write_record(workdir, record)
        check_trackers(plan.runs.values())
        _train_incomplete_runs(executor, workdir, plan, record)
        if plan.timed_configs and not sweep_directory.is_complete(workdir, record, TIMING_JOB):
            log_message(f"timing {len(plan.timed_configs)} structures")
            context = capture_context(plan.timed_configs.values())
            _execute_jobs(executor, [Job(workdir, {}, plan.timed_configs, context)], 1, record)
        return _write_sweep_report(flags.workdir, flags.allow_mixed_code)


def _read_stored_groups(workdir: Path, plan: SweepPlan) -> list[list[str]]:
    if not (record := sweep_directory.read_record(workdir)):
        return []
    if record.task != plan.task_name:
        raise UsageError(f"{workdir} holds a sweep of {record.task}; choose another --workdir")
    if removed_names := [name for name in record.run_names if name not in plan.runs]:
        log_message(
            f"warning: {len(removed_names)} runs, such as {removed_names[0]}, were removed from "
            "the sweep; their directories remain, but the report omits them"
        )
    return record.groups


def _build_record(plan: SweepPlan, source: str, groups: list[list[str]]) -> SweepRecord:
    return SweepRecord(
        format=sweep_directory.FORMAT,
        task=plan.task_name,
        source=source,
        variants=plan.variants,
        seeds=plan.seeds,
        baseline=plan.baseline,
        metric=plan.metric,
        timed=sweep_directory.describe_structures(plan.timed_configs),
        groups=groups,
    )


def _train_incomplete_runs(
    executor: Executor, workdir: Path, plan: SweepPlan, record: SweepRecord
) -> None:
    jobs = [
        Job(workdir, runs, plugin_context=capture_context(run.config for run in runs.values()))
        for group in record.groups
        if (runs := {name: plan.runs[name] for name in group if name in plan.runs})
    ]
    incomplete_names = {
        name for name, run in plan.runs.items() if not run_files.read_final_result(run.workdir)
    }
    log_message(
        f"{len(incomplete_names)} of {len(plan.runs)} runs to train; "
        f"their logs are written to {workdir / JOBS_DIRECTORY}"
    )
    if incomplete_jobs := [job for job in jobs if incomplete_names & job.runs.keys()]:
        _execute_jobs(executor, incomplete_jobs, len(jobs), record)
    for name, run in plan.runs.items():  # after the jobs, which must not inherit a client's state
        if name not in incomplete_names:
            send_complete_run(run)


def _execute_jobs(
    executor: Executor, jobs: Sequence[Job], total_job_count: int, record: SweepRecord
) -> None:
    for job in jobs:
        for name in job.run_names:
            sweep_directory.get_failure_path(job.workdir, name).unlink(missing_ok=True)
    with contextlib.closing(executor.run_jobs(jobs, total_job_count)) as exited_jobs:
        for job, log_path in track_progress(exited_jobs, len(jobs), "jobs"):
            for name in job.run_names:
                _log_outcome(job.workdir, record, name, log_path)


def _log_outcome(workdir: Path, record: SweepRecord, run_name: str, log_path: Path) -> None:
    """Also writes the failure file of a run whose job exited without writing one."""
    if sweep_directory.is_complete(workdir, record, run_name):
        log_message(f"{run_name} is complete")
        return
    failure_path = sweep_directory.get_failure_path(workdir, run_name)
    if not failure_path.exists():
        reason = f"its job was killed or canceled; see {JOBS_DIRECTORY}/{log_path.name}"
        sweep_directory.write_failure(workdir, run_name, reason)
    log_message(f"{run_name} failed: {failure_path.read_text('utf-8')}")


def _write_sweep_report(workdir: Path, allow_mixed_code: bool) -> tuple[dict, str]:
    from launch.report.command import write_report  # imports Matplotlib

    document, text = write_report(workdir, allow_mixed_code=allow_mixed_code)
    if failures := document["failed"]:
        document["error"] = (
            f"{len(failures)} failed, first {min(failures)}; the same command retries"
        )
    return document, text


def _list_runs(workdir: Path, plan: SweepPlan) -> tuple[dict, str]:
    def read_status(name: str) -> str:
        run_directory = plan.runs[name].workdir
        if (run_directory / run_files.RESULT_FILE).exists():
            return "complete"
        if sweep_directory.get_failure_path(workdir, name).exists():
            return "failed"
        return "begun" if (run_directory / run_files.CONFIG_FILE).exists() else "new"

    statuses = {name: read_status(name) for name in plan.runs}
    counts = ", ".join(f"{count} {status}" for status, count in Counter(statuses.values()).items())
    table = format_table([*map(list, statuses.items())], ["run", "state"], left_aligned_count=2)
    document = {"variants": plan.variants, "seeds": plan.seeds, "points": statuses}
    return document, f"{table}\n\n{len(statuses)} valid runs: {counts}"
