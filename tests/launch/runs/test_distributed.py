"""Detector training in two processes on this machine, compared with one device."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from detect.data.formats.discovery import read_labels
from launch.cli.main import main
from launch.runs import checkpoints
from tests.helpers import ROADJAX, run_cli_subprocess
from tests.image_datasets import write_file

# Ten steps of SGD. AdamW would scale a gradient of rounding noise up to the learning rate.
SETTINGS = {
    "data.size": 64,
    "model.attention_at": "2,4,6,8,13,17,20",  # few layers compile quickly
    "train.batch_size": 8,
    "train.epochs": 2,
    "train.optimiser": "sgd",
    "train.learning_rate": 0.002,
}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("dataset")
    splits = read_labels("synthetic:cabins").splits
    for split, count in (("train", 40), ("val", 2)):
        for i, sample in enumerate(splits[split][:count]):
            write_file(root / f"images/{split}/{i}.png", sample.read_bytes())
            write_file(root / f"labels/{split}/{i}.txt", f"{i % 2} .5 .4 {0.2 + i / 100} .3")
    return root


def build_arguments(data_directory, workdir, **changes):
    settings = SETTINGS | {"data.path": data_directory} | changes
    flags = (f"--config.{key}={value}" for key, value in settings.items())
    return ["train", "--config=detect/quickstart", f"--workdir={workdir}", "--json", *flags]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_on_two_hosts(*commands):
    """Runs each of two commands as a host with two CPU devices."""
    address = f"--coordinator=127.0.0.1:{find_free_port()}"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}

    def run_host(process_id):
        flags = address, "--processes=2", f"--process-id={process_id}"
        return run_cli_subprocess(*commands[process_id], *flags, env=environment)

    with ThreadPoolExecutor() as pool:
        return list(pool.map(run_host, range(2)))


@pytest.mark.slow
def test_ten_steps_on_two_hosts_match_one_device(data_directory, tmp_path):
    leader, follower = run_on_two_hosts(
        build_arguments(data_directory, tmp_path / "distributed"),
        build_arguments(data_directory, tmp_path / "unused"),
    )
    assert (leader.returncode, follower.returncode) == (0, 0), leader.stderr + follower.stderr
    assert json.loads(leader.stdout)["images"] == 2
    assert "on 4 devices" in leader.stderr
    assert not (tmp_path / "unused").exists()
    assert main(build_arguments(data_directory, tmp_path / "single")) == 0

    single_state, distributed_state = (
        checkpoints.load_latest(tmp_path / name)[1] for name in ("single", "distributed")
    )
    assert single_state["step"] == distributed_state["step"] == 10
    for field in ("variables", "average"):
        for path, expected in flatten_dict(single_state[field]).items():
            actual = flatten_dict(distributed_state[field])[path]
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, err_msg=str(path))
    # Momentum is a sum of gradients, so it exposes an error that the learning rate would shrink.
    single_momentum, distributed_momentum = (
        np.hstack([*map(np.ravel, jax.tree.leaves(state["optimiser"]))])
        for state in (single_state, distributed_state)
    )
    error_norm = np.linalg.norm(single_momentum - distributed_momentum)
    assert error_norm < 2e-4 * np.linalg.norm(single_momentum)


def test_hosts_with_different_settings_stop_before_training(data_directory, tmp_path):
    hosts = run_on_two_hosts(
        build_arguments(data_directory, tmp_path / "run"),
        build_arguments(data_directory, tmp_path / "run", seed=1),
    )
    assert [host.returncode for host in hosts] == [2, 2]
    assert "host 1 failed to start, or has other settings" in hosts[0].stderr
    assert not (tmp_path / "run").exists()


@contextlib.contextmanager
def start_host(arguments, port, process_id):
    flags = [f"--coordinator=127.0.0.1:{port}", "--processes=2", f"--process-id={process_id}"]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    with subprocess.Popen(
        [*ROADJAX, *arguments, *flags], env=environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def assert_stopped_by_sigterm(process):
    process.wait(timeout=60)
    stderr = process.stderr.read()
    assert process.returncode == 128 + signal.SIGTERM, stderr
    assert stderr.splitlines()[-1] == "roadjax: stopped by SIGTERM; the same command resumes"
    assert "Traceback" not in stderr


@pytest.mark.parametrize("signaled_id", [0, 1])
def test_sigterm_on_one_host_stops_every_host_with_143(data_directory, tmp_path, signaled_id):
    arguments = build_arguments(data_directory, tmp_path / "run", **{"train.epochs": 1000})
    port = find_free_port()
    with start_host(arguments, port, 0) as leader, start_host(arguments, port, 1) as follower:
        assert any("on 2 devices" in line for line in leader.stderr)
        (leader, follower)[signaled_id].terminate()
        assert_stopped_by_sigterm(leader)
        assert_stopped_by_sigterm(follower)


def test_sigterm_stops_a_host_that_is_waiting_for_its_peer(data_directory, tmp_path):
    port = find_free_port()
    with start_host(build_arguments(data_directory, tmp_path / "run"), port, 0) as leader:
        while leader.poll() is None:
            with (
                contextlib.suppress(ConnectionError),
                socket.create_connection(("127.0.0.1", port)),
            ):
                break
            time.sleep(0.1)
        leader.terminate()
        assert_stopped_by_sigterm(leader)
