"""Non-finite weights, a corrupt checkpoint and a full disk."""

import errno
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from launch.errors import UsageError, translate_disk_full_error
from launch.runs import checkpoints
from launch.runs.run_files import read_json, read_metrics, write_json
from tests.helpers import read_tensorboard_scalars
from tests.launch.runs.stub_trainer import train_stub


def test_non_finite_weights_with_finite_loss_are_not_saved(tmp_path):
    with pytest.raises(UsageError, match="finite by step 2"):
        train_stub(tmp_path, lambda step, weights: weights.put(7, np.nan if step == 2 else 0))
    assert checkpoints.load_latest(tmp_path)[0] == 1


def test_bit_flip_in_checkpoint_is_detected(tmp_path, capsys):
    expected_result = train_stub(tmp_path)
    data_path = max((tmp_path / "checkpoints/3").rglob("*"), key=lambda path: path.stat().st_size)
    contents = bytearray(data_path.read_bytes())
    contents[len(contents) // 2] ^= 16
    data_path.write_bytes(contents)
    with pytest.raises(UsageError, match="checkpoints/3 is damaged"):
        checkpoints.load_trained_state(tmp_path, "tsc")
    (tmp_path / "checkpoints/3").rename(tmp_path / "corrupt")
    assert checkpoints.load_trained_state(tmp_path, "tsc")["step"] == 2
    assert "using its checkpoint at step 2" in capsys.readouterr().err
    (tmp_path / "result.json").unlink()
    assert train_stub(tmp_path) == expected_result


def fill_disk_at_step_2(filler_path, free_bytes, step, weights):
    if step == 2:
        status = os.statvfs(filler_path.parent)
        filler_path.write_bytes(bytes(status.f_bavail * status.f_frsize - free_bytes))


def check_resume_after_full_disk(mount_point):
    """Runs in a private mount namespace, and fails the same round at increasing free space."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", mount_point], check=True)
    reference, workdir, filler_path = (mount_point / n for n in ("reference", "run", "filler"))
    expected_result = train_stub(reference)
    for free_bytes in (0, 4096, 8192, 12_288, 100_000):
        with pytest.raises(UsageError, match=r"^the disk is full"):
            train_stub(workdir, partial(fill_disk_at_step_2, filler_path, free_bytes))
        assert checkpoints.load_latest(workdir)[0] == 1
        filler_path.unlink()
    assert train_stub(workdir) == expected_result
    assert read_metrics(workdir) == read_metrics(reference)
    assert read_tensorboard_scalars(workdir) == read_tensorboard_scalars(reference)
    assert sorted(path.name for path in (workdir / "checkpoints").iterdir()) == ["2", "3"]


def test_full_disk_is_reported_and_run_resumes_after_space_is_freed(tmp_path):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("mounting a tmpfs needs a private mount namespace")
    program = "import sys, pathlib, tests.launch.runs.test_failures as module\n"
    program += "module.check_resume_after_full_disk(pathlib.Path(sys.argv[1]))"
    command = [*unshare, sys.executable, "-c", program, tmp_path]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_full_disk_is_detected_in_cause_of_library_error():
    error = RuntimeError("the split failed")
    assert translate_disk_full_error(error) is error
    error.__cause__ = OSError(errno.ENOSPC, "No space left on device", "/data/replay/shard")
    assert str(translate_disk_full_error(error)).startswith("the disk is full at /data/replay;")


def test_failed_json_write_keeps_only_the_previous_file(tmp_path, monkeypatch):
    def write_one_byte_then_fail(path, contents):
        path.write_text(contents[:1].decode())
        raise OSError(errno.ENOSPC, "No space left on device")

    write_json(tmp_path / "result.json", {"version": 1})
    monkeypatch.setattr(Path, "write_bytes", write_one_byte_then_fail)
    with pytest.raises(OSError, match="No space"):
        write_json(tmp_path / "result.json", {"version": 2})
    assert [read_json(path) for path in tmp_path.iterdir()] == [{"version": 1}]
