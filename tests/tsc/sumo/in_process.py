"""A simulator that runs its jobs in the test process, which avoids the cost of starting workers."""

import tempfile
from pathlib import Path

import pytest

import tsc
from tsc.sumo import simulator


class InProcessPool:
    """Replaces WorkerPool. It neither translates SUMO's errors nor collects its warnings."""

    def __init__(self, worker_count):
        self._directory = tempfile.TemporaryDirectory()
        self.scratch_directory = Path(self._directory.name)

    def map(self, job, items, log_warnings=True):
        for item in items:
            with tempfile.TemporaryDirectory(dir=self.scratch_directory) as directory:
                result = job(item, Path(directory))
            yield result

    def close(self):
        self._directory.cleanup()


def open_in_process_simulator(config, plugins=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simulator, "WorkerPool", InProcessPool)
        return tsc.Simulator(config, plugins=plugins)
