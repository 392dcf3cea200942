import contextlib
import os
import signal
from functools import partial

import loky
import psutil
import pytest

import tsc
from tests.helpers import TIMING, build_config
from tsc.sumo.runtime.workers import WorkerPool, _remove_directory


def test_workers_start_without_jax_and_use_cpu_backend(monkeypatch):
    def inspect_worker(item, scratch_directory):
        import sys

        was_preloaded = "jax" in sys.modules
        import jax

        return was_preloaded, jax.default_backend(), os.environ["CUDA_VISIBLE_DEVICES"]

    monkeypatch.setenv("JAX_PLATFORMS", "cuda")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with contextlib.closing(WorkerPool(1)) as workers:
        assert list(workers.map(inspect_worker, [0])) == [(False, "cpu", "")]


def test_default_pool_runs_one_concurrent_job_per_core(tmp_path):
    core_count = loky.cpu_count()

    def wait_for_all_jobs(item, scratch_directory):
        import time

        (tmp_path / str(item)).touch()
        for _ in range(6000):
            if len(list(tmp_path.iterdir())) == core_count:
                break
            time.sleep(0.01)
        return os.getpid()

    with contextlib.closing(WorkerPool(0)) as workers:
        assert len(set(workers.map(wait_for_all_jobs, range(core_count)))) == core_count


@pytest.mark.parametrize("backend", ["libsumo", "traci"])
def test_sumo_crash_raises_simulation_error_and_releases_resources(tmp_path, backend):
    def crash_in_second_episode(observation):
        if observation.time_s == 10:
            if (tmp_path / "first").exists():
                [sumo] = psutil.Process().children() or [psutil.Process()]
                sumo.send_signal(signal.SIGSEGV)
            (tmp_path / "first").touch()
        return observation.phases

    def list_child_processes():
        children = psutil.Process().children(recursive=True)
        return {child for child in children if "resource_tracker" not in str(child.cmdline())}

    initial_children = list_child_processes()
    config = build_config(sumo__backend=backend, sumo__workers=1, duration_s=20.0)
    controller = tsc.Controller("crash", TIMING, crash_in_second_episode)
    with (
        pytest.raises(tsc.SimulationError, match="SUMO crashed"),
        tsc.Simulator(config) as simulator,
    ):
        tsc.collect(simulator, controller, range(4), tmp_path / "out" / "dataset")
    assert list_child_processes() <= initial_children
    assert list((tmp_path / "out").iterdir()) == []
    assert not simulator.scratch_directory.exists()


def test_map_pickles_job_once_and_runs_each_item_on_separate_copy():
    pickled_jobs = []

    class AppendJob:
        def __reduce__(self):
            pickled_jobs.append(self)
            return partial, (lambda items, item, _: items.append(item) or items, [])

    with contextlib.closing(WorkerPool(1)) as workers:
        assert list(workers.map(AppendJob(), range(3))) == [[0], [1], [2]]
    assert len(pickled_jobs) == 1


def test_scratch_directory_is_removed_if_job_starts_during_removal(tmp_path, monkeypatch):
    (directory := tmp_path / "scratch").mkdir()
    remove_empty_directory = os.rmdir

    def start_job_and_remove(*args, **kwargs):
        monkeypatch.undo()
        (directory / "job").mkdir()
        remove_empty_directory(*args, **kwargs)

    monkeypatch.setattr(os, "rmdir", start_job_and_remove)
    _remove_directory(directory)
    assert not directory.exists()


def test_policy_exception_propagates_unchanged(simulator):
    controller = tsc.Controller("failing", TIMING, lambda observation: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        simulator.measure_episodes(controller, [0])
