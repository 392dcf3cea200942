"""The commands that apply to every task: `train`, `sweep` and `report`."""

from argparse import Namespace

from ml_collections import ConfigDict

from launch.arguments import CommandOutput
from launch.errors import UsageError
from launch.plugins import list_references
from launch.plugins.checks import check_shapes
from launch.plugins.storage import digest_plugins
from launch.runs import provenance, run_files
from launch.runs.config_history import find_earlier_values
from launch.runs.launcher import train_runs
from launch.task import Run, get_task


def run_train(config: ConfigDict, flags: Namespace) -> CommandOutput:
    """Trains or resumes the run in `--workdir`. Only host 0 has a result to return."""
    task, workdir = get_task(config.task), flags.workdir
    stored_runs = [workdir] if (workdir / run_files.CONFIG_FILE).is_file() else []
    earlier_values = find_earlier_values(flags.config, flags.overrides, stored_runs)
    config.update_from_flattened_dict(earlier_values)
    if flags.coordinator is not None and not task.supports_multiple_hosts:
        raise UsageError(f"{task.name} trains on one device; remove --coordinator")
    if flags.coordinator is None and (flags.processes, flags.process_id) != (None, None):
        raise UsageError("--processes and --process-id need --coordinator=HOST:PORT")
    # One of several hosts must join the cluster first, to report its error to the others.
    if not (flags.coordinator or run_files.read_final_result(workdir)):
        task.check_input_files(config)
        _check_plugins(Run(config, workdir))
    [result] = train_runs(
        [Run(config, workdir)], flags.coordinator, flags.processes, flags.process_id
    )
    if isinstance(result, Exception):
        raise result
    if not result:
        return result, ""
    figure_paths = sorted((workdir / run_files.FIGURE_DIRECTORY).glob("*.png"))
    paths = "\n".join([f"Run: {workdir}", *(f"Figure: {path}" for path in figure_paths)])
    return result, f"{task.format_result(result)}\n\n{paths}".lstrip()


def _check_plugins(run: Run) -> None:
    """Raises a `UserError` for a faulty or edited plug-in, before any data is collected."""
    if not list_references(run.config):
        return
    run_files.require_compatible_directory(run)
    if provenance.has_progress(run.workdir):
        provenance.require_unchanged_inputs(run, digest_plugins(run.config))
    else:
        get_task(run.config.task).configure_process()  # tracing starts JAX
        check_shapes(run.config)


def run_sweep(_: object, flags: Namespace) -> CommandOutput:
    """Trains the incomplete runs of a sweep, and writes its report."""
    from launch.sweep import command

    return command.run_sweep(flags)


def run_report(_: object, flags: Namespace) -> CommandOutput:
    """Writes the report of a run or a sweep."""
    from launch.report import command

    return command.write_report(flags.directory, flags.baseline, flags.allow_mixed_code)
