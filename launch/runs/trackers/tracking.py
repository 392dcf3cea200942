"""Sends one run to each of its trackers. A tracker's failure never ends the run."""

import contextlib
import json
import sys
import uuid
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence

from launch.progress import log_message
from launch.runs import run_files, sweep_directory
from launch.runs.trackers.clients import describe_error, import_tracker
from launch.runs.trackers.interface import RunDescription, RunStatus, TrackerRun
from launch.task import Run, get_task
from roadjax_common.settings import flatten_settings

ID_FILE = "tracker.json"


class RunTrackers:
    """The open tracker runs of one run. Without `config.trackers`, it imports and writes nothing.

    As a context manager, it closes them with a status that reflects the exception.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._tracker_runs: dict[str, TrackerRun] = {}
        self._failed_names: set[str] = set()
        self._last_step = 0

    def __enter__(self) -> RunTrackers:
        for name in dict.fromkeys(self._run.config.trackers):
            with self._warn_on_failure(name):
                self._tracker_runs[name] = import_tracker(name).open_run(describe_run(self._run))
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        status: RunStatus = "FINISHED"
        if error:
            status = "KILLED" if _find_interrupt(error) else "FAILED"
        for name, tracker_run in self._tracker_runs.items():
            with self._warn_on_failure(name):
                tracker_run.close("FAILED" if name in self._failed_names else status)

    def send_rows(self, rows: Sequence[dict]) -> None:
        """Sends the rows that follow those of the previous call.

        Args:
            rows: The rows of `metrics.jsonl` up to the latest checkpoint. A resumed run recomputes
                later rows, and a tracker cannot replace a row.
        """
        for row in (row for row in rows if row["step"] > self._last_step):
            metrics = {key: value for key, value in row.items() if key != "step"}
            for name, tracker_run in self._list_working_runs():
                with self._warn_on_failure(name):
                    tracker_run.send_row(row["step"], metrics)
            self._last_step = row["step"]

    def send_result(self, result: dict) -> None:
        """Sends the metrics in the contents of `result.json` that can rank a sweep's variants."""
        metric_names = get_task(self._run.config.task).metric_formats
        for name, tracker_run in self._list_working_runs():
            with self._warn_on_failure(name):
                metrics = dict(list_result_metrics(result, metric_names))
                tracker_run.send_summary(self._last_step, metrics)

    def _list_working_runs(self) -> list[tuple[str, TrackerRun]]:
        return [item for item in self._tracker_runs.items() if item[0] not in self._failed_names]

    @contextlib.contextmanager
    def _warn_on_failure(self, name: str) -> Generator[None]:
        earlier_interrupt = _find_interrupt(sys.exception())
        try:
            yield
        except Exception as error:  # each client raises its own types, and its dependencies'
            if (interrupt := _find_interrupt(error)) and interrupt is not earlier_interrupt:
                raise interrupt from None  # the client converted it to another exception
            if name not in self._failed_names:
                log_message(
                    f"warning: the tracker {name} failed for {self._run.workdir} "
                    f"({describe_error(error)}); repeat the command later to send the rest"
                )
            self._failed_names.add(name)


def send_complete_run(run: Run) -> None:
    """Sends whatever its trackers lack of a run that has a final result."""
    if run.config.trackers:
        rows, result = run_files.read_metrics(run.workdir), run_files.read_final_result(run.workdir)
        with RunTrackers(run) as trackers:
            trackers.send_rows(rows)
            trackers.send_result(result or {})


def describe_run(run: Run) -> RunDescription:
    """Returns the run's identity and settings. The first call stores a random ID in `ID_FILE`."""
    workdir = run.workdir.resolve()
    if not (id_path := workdir / ID_FILE).exists():
        run_files.write_json(id_path, {"id": uuid.uuid4().hex})
    name, group = workdir.name, None
    sweep_path = workdir.parent.parent.parent  # SWEEP/runs/VARIANT/seed_N
    if (sweep_path / sweep_directory.RECORD_FILE).is_file():
        group = f"{sweep_path.name}/{workdir.parent.name}"
        name = f"{group}/{name}"
    settings = json.loads(json.dumps(flatten_settings(run.config)))
    return RunDescription(run_files.read_json(id_path)["id"], name, group, settings, workdir)


def list_result_metrics(
    document: Mapping, metric_names: Collection[str], prefix: str = "result"
) -> Iterator[tuple[str, float]]:
    """Yields the path and value of `metric_names` in the outermost mappings that have any.

    An estimate yields its mean, and the half-width of its interval with the suffix `_ci95`.
    """
    if not (names := [name for name in metric_names if name in document]):
        for key, value in document.items():
            if isinstance(value, Mapping):
                yield from list_result_metrics(value, metric_names, f"{prefix}/{key}")
    for name in names:
        estimate = value if isinstance(value := document[name], Mapping) else {"mean": value}
        for field, suffix in (("mean", ""), ("ci95", "_ci95")):
            if estimate.get(field) is not None:
                yield f"{prefix}/{name}{suffix}", estimate[field]


def _find_interrupt(error: BaseException | None) -> KeyboardInterrupt | None:
    """Returns the interrupt that was being handled when `error` was raised, or `error` itself."""
    if error is None or isinstance(error, KeyboardInterrupt):
        return error
    return _find_interrupt(error.__context__)
