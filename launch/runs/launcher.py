"""Starts training in this process, for `roadjax train` and for a sweep's jobs."""

from collections.abc import Sequence

from launch.task import Run, get_task


def train_runs(
    runs: Sequence[Run],
    coordinator: str | None = None,
    process_count: int | None = None,
    process_id: int | None = None,
) -> list[dict | Exception]:
    """Trains or resumes a group, and returns each run's result or the exception that ended it.

    An error that affects the entire group is raised. Hosts other than 0 return an empty result.

    Args:
        runs: Runs of one task that differ only in its `vmapped_keys`.
        coordinator: `HOST:PORT` of host 0, "auto" to detect the cluster, or None for one host.
        process_count: The number of hosts, with `HOST:PORT`.
        process_id: The index of this host, with `HOST:PORT`.
    """
    task = get_task(runs[0].config.task)
    task.configure_process()  # before the imports below load JAX
    if not task.supports_multiple_hosts:
        from launch.runs import loop

        return loop.train_group(runs, task.open_experiment)
    from launch.runs import distributed

    distributed.join_cluster(coordinator, process_count, process_id)
    return [distributed.train_run(run, task.open_experiment) for run in runs]
