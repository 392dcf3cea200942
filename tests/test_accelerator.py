"""Training on JAX's default device, without SUMO or network access: `pytest -m accelerator`."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import chex
import numpy as np
import pytest

from launch.runs import checkpoints, run_files
from tests.helpers import run_cli_subprocess, unpack_stored_archive

pytestmark = [pytest.mark.accelerator, pytest.mark.slow]

NFQI_SETTINGS = "replay.path=logs protocol=safe validation.episodes=0 evaluation.episodes=0"
NFQI_SETTINGS += " nfqi.updates=40 nfqi.round_updates=20"
EXPERIMENTS = {
    "gcnn": f"tsc/paper {NFQI_SETTINGS}",
    "shared": f"tsc/network {NFQI_SETTINGS}",
    "detector": "detect/quickstart data.size=96 train.epochs=3",
}
# Without the compilation cache, each process autotunes its kernels independently.
ENVIRONMENT = {"JAX_ENABLE_COMPILATION_CACHE": "false", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def run_training(workdir, experiment, **environment):
    config, *settings = EXPERIMENTS[experiment].split()
    flags = [f"--config.{setting}" for setting in settings]
    process = run_cli_subprocess(
        *("train", f"--config={config}", f"--workdir={workdir}", *flags),
        cwd=workdir.parent,
        env=os.environ | ENVIRONMENT | environment,
    )
    assert process.returncode == 0, process.stderr
    return process.stderr


def read_losses(workdir):
    return [row["loss"] for row in run_files.read_metrics(workdir)]


@pytest.fixture
def stored_directory(tmp_path):
    return unpack_stored_archive(tmp_path, "format_1_3fdcb0f")


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_resumed_run_equals_uninterrupted_run(stored_directory, experiment):
    uninterrupted, resumed = stored_directory / "uninterrupted", stored_directory / "resumed"
    run_training(uninterrupted, experiment)
    last_step, expected_state = checkpoints.load_latest(uninterrupted)
    shutil.copytree(uninterrupted, resumed)
    shutil.rmtree(resumed / f"checkpoints/{last_step}")
    (resumed / run_files.RESULT_FILE).unlink()
    assert "resuming from" in run_training(resumed, experiment)
    chex.assert_trees_all_equal(checkpoints.load_latest(resumed), (last_step, expected_state))
    assert run_files.read_metrics(resumed) == run_files.read_metrics(uninterrupted)


@pytest.mark.parametrize(
    ("experiment", "tolerance"), [("gcnn", 0.01), ("shared", 0.01), ("detector", 0.05)]
)
def test_loss_curve_matches_cpu(stored_directory, experiment, tolerance):
    """On an accelerator, the detector's activations are bfloat16, and the CPU's float32."""
    with ThreadPoolExecutor() as pool:
        reference = pool.submit(
            run_training, stored_directory / "cpu", experiment, JAX_PLATFORMS="cpu"
        )
        run_training(stored_directory / "default", experiment)
        reference.result()
    losses = read_losses(stored_directory / "default")
    assert losses[-1] < losses[0]
    np.testing.assert_allclose(losses, read_losses(stored_directory / "cpu"), rtol=tolerance)
