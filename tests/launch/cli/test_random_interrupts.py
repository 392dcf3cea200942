"""Commands that are interrupted at random times must give the outputs of an uninterrupted run."""

import contextlib
import os
import random
import re
import shutil
import signal
import subprocess
import time

import chex
import psutil
import pytest

from launch.runs import checkpoints
from tests.helpers import INTERRUPTIBLE, read_tensorboard_scalars
from tests.launch.sweep.small_sweep import SWEEP_SOURCE
from tsc.data.dataset import open_dataset

pytestmark = pytest.mark.slow

INTERRUPTS = [
    (os.kill, signal.SIGKILL, -9),
    (os.kill, signal.SIGTERM, 143),
    (os.killpg, signal.SIGINT, 130),
    (os.killpg, signal.SIGKILL, -9),
]
INTERRUPT_COUNT = 12
TSC_OVERRIDES = (
    "nfqi.updates=600 nfqi.round_updates=100 evaluation.episodes=2 evaluation.baselines=fixed"
)
DETECT_OVERRIDES = "data.size=64 train.epochs=3 model.attention_at=2,4,6,8,13,17,20"
COMMANDS = {
    "collect": "tsc collect paper --episodes=40 --exploration=0.3 --out=out",
    "paper": f"train tsc/quickstart {TSC_OVERRIDES} duration_s=100 replay.episodes=20",
    "network": f"train tsc/network {TSC_OVERRIDES} scenario=town:1 duration_s=100 "
    "replay.most_episodes=6",
    "pretrain": "train tsc/pretrain towns.decisions=8 replay.episodes=2 replay.round_episodes=1 "
    "nfqi.updates=6 nfqi.round_updates=2 model.width=8 evaluation.episodes=1",
    "detector": f"train detect/quickstart {DETECT_OVERRIDES}",
    "signal sweep": "sweep ../sweep.py",
    "detector sweep": f"sweep detect/quickstart --seeds=2 {DETECT_OVERRIDES}",
}


def start_command(command, directory):
    """Each directory has a separate cache, so that building a dataset is interrupted too."""
    arguments = command.split()
    if arguments[0] != "tsc":
        name, config, *options = arguments
        flags = (option if option[0] == "-" else f"--config.{option}" for option in options)
        arguments = [name, f"--config={config}", "--workdir=out", *flags]
    directory.mkdir(exist_ok=True)
    with (directory / "stderr").open("w") as stderr:
        return subprocess.Popen(
            [*INTERRUPTIBLE, *arguments],
            cwd=directory,
            env=os.environ | {"ROADJAX_CACHE": str(directory / "cache"), "TMPDIR": str(directory)},
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            start_new_session=True,
        )


def find_descendants(directory):
    """Matches processes by TMPDIR, because an orphan is reparented."""
    processes = psutil.process_iter(["environ"])
    return [p for p in processes if (p.info["environ"] or {}).get("TMPDIR") == str(directory)]


def read_outputs(directory):
    """Returns the outputs to compare with `==`, and those that are pytrees of arrays."""
    patterns = ("metrics.jsonl", "result.json", "metadata.json", "*.csv")
    paths = (path for pattern in patterns for path in directory.rglob(pattern))
    files = {path.relative_to(directory): path.read_bytes() for path in paths}
    assert files
    workdirs = sorted(path.parent for path in directory.rglob("result.json"))
    dataset_paths = sorted(path.parent for path in directory.rglob("metadata.json"))
    scalars = [read_tensorboard_scalars(workdir) for workdir in workdirs]
    states = [checkpoints.load_latest(workdir) for workdir in workdirs]
    episodes = [list(open_dataset(path)) for path in dataset_paths]
    return (files, scalars), (states, episodes)


@pytest.mark.parametrize("name", COMMANDS)
def test_randomly_interrupted_command_matches_uninterrupted_run(name, tmp_path):
    sweep_source = re.sub(r'"\w+": \{"nfqi.learning_rate": 1e30\},', "", SWEEP_SOURCE)
    (tmp_path / "sweep.py").write_text(sweep_source)  # without the variant that diverges
    command, directory, rng = COMMANDS[name], tmp_path / "interrupted", random.Random(name)
    start_s = time.monotonic()
    assert start_command(command, tmp_path / "reference").wait() == 0
    max_delay_s = 0.7 * (time.monotonic() - start_s)
    expected_values, expected_arrays = read_outputs(tmp_path / "reference/out")
    sent_count = 0
    while True:
        process = start_command(command, directory)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(rng.uniform(1, max_delay_s) if sent_count < INTERRUPT_COUNT else None)
        allowed_statuses = {0}
        if process.returncode is None:
            send_signal, signal_number, exit_status = INTERRUPTS[sent_count % len(INTERRUPTS)]
            send_signal(process.pid, signal_number)
            allowed_statuses |= {exit_status, -signal_number}
            sent_count += 1
        process.wait(timeout=30)
        stderr = (directory / "stderr").read_text()
        print(process.returncode, stderr.splitlines()[-2:])
        assert "Traceback" not in stderr, stderr
        psutil.wait_procs(find_descendants(directory), timeout=5)
        assert find_descendants(directory) == []
        assert process.returncode in allowed_statuses, stderr
        if process.returncode == 0:
            values, arrays = read_outputs(directory / "out")
            assert values == expected_values
            chex.assert_trees_all_equal(arrays, expected_arrays)
            if sent_count >= INTERRUPT_COUNT:
                return
            shutil.rmtree(directory)
