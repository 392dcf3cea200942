"""Writes a run's metrics to `metrics.jsonl` and to TensorBoard event files."""

import json
import time
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from launch.runs.run_files import METRICS_FILE, TENSORBOARD_DIRECTORY, read_metrics
from roadjax_common.files import write_atomically


class MetricsLog:
    """An append-only log of one row per round.

    Opening it removes the rows after `checkpoint_step`, including a partially written one, because
    the resumed run writes them again.
    """

    def __init__(self, workdir: Path, checkpoint_step: int) -> None:
        self._path = workdir / METRICS_FILE
        self.rows: list[dict] = []
        if checkpoint_step:
            stored_rows = read_metrics(workdir, checkpoint_step)
            self.rows = [row for row in stored_rows if row["step"] <= checkpoint_step]
        write_atomically(self._path, "".join(map(_format_row, self.rows)))
        (event_directory := workdir.absolute() / TENSORBOARD_DIRECTORY).mkdir(exist_ok=True)
        # SummaryWriter queues events in a thread, and would lose them on SIGKILL.
        self._events = EventsWriter(str(event_directory / "events"), f".{checkpoint_step:09}")
        self._write_event(checkpoint_step + 1, session_log=SessionLog(status=SessionLog.START))

    def append_row(self, step: int, metrics: dict[str, float]) -> None:
        """Appends the metrics of `step` to both files, and flushes them."""
        self.rows.append({"step": step, **metrics})
        with self._path.open("a", encoding="utf-8") as file:
            file.write(_format_row(self.rows[-1]))
        for name, value in metrics.items():
            self._write_event(step, summary=scalar(name, value))
        self._events.flush()

    def close(self) -> None:
        """Flushes and closes the TensorBoard event file."""
        self._events.close()

    def _write_event(self, step: int, **fields: Any) -> None:
        self._events.write_event(Event(wall_time=time.time(), step=step, **fields))


def _format_row(row: dict) -> str:
    return json.dumps(row) + "\n"
