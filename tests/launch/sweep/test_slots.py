"""How the local executor allocates a machine's cores and accelerators to jobs."""

import pytest

from launch.errors import UsageError
from launch.sweep import local_executor


@pytest.fixture
def allocate_slots(monkeypatch, tmp_path):
    """A function that returns the slots of a machine with six cores and unlimited memory."""
    monkeypatch.setattr(local_executor.os, "sched_getaffinity", lambda _: set(range(6)))
    monkeypatch.setattr(local_executor.loky, "cpu_count", lambda: 6)
    monkeypatch.setattr(local_executor, "_MEMORY_PER_JOB_GB", 1e-3)

    def allocate_for_devices(accelerator_ids, concurrency=None):
        monkeypatch.setattr(local_executor, "_list_accelerators", lambda: accelerator_ids)
        executor = local_executor.LocalExecutor(tmp_path, concurrency)
        return executor.allocate_slots(executor.slot_count)

    return allocate_for_devices


def test_default_is_one_job_per_gpu_or_else_per_core(allocate_slots):
    assert allocate_slots(["3", "5"]) == [([0, 1, 2], "3", False), ([3, 4, 5], "5", False)]
    assert allocate_slots([]) == [([core_id], "", False) for core_id in range(6)]


def test_jobs_that_outnumber_gpus_share_them(allocate_slots):
    expected = [([0, 1], "3", True), ([2, 3], "5", True), ([4, 5], "3", True)]
    assert allocate_slots(["3", "5"], 3) == expected


@pytest.mark.parametrize(
    ("accelerator_ids", "concurrency", "resource"), [(["0"], 7, "core"), ([""], 2, "TPU")]
)
def test_concurrency_above_capacity_is_rejected(
    allocate_slots, accelerator_ids, concurrency, resource
):
    with pytest.raises(UsageError, match=f"each needs a {resource}"):
        allocate_slots(accelerator_ids, concurrency)
