"""Pretraining, the pretrained controller and fine-tuning, through the CLI."""

import json
import shutil
import subprocess
import time

import chex
import jax
import numpy as np
import pytest

from launch.cli.main import main
from launch.runs import checkpoints
from launch.runs.run_files import read_metrics
from tests.helpers import ROADJAX, run_cli, unpack_stored_archive, write_grid_scenario
from tsc.data.dataset import open_dataset
from tsc.models.weights import load_weights

pytestmark = pytest.mark.usefixtures("single_worker")

SMALL_SETTINGS = (
    "towns.decisions=8 replay.episodes=2 replay.round_episodes=1 nfqi.updates=6 model.width=8"
)
SMALL_SETTINGS += (
    " nfqi.round_updates=2 nfqi.batch_size=2 evaluation.episodes=1 evaluation.baselines=fixed"
)


def build_command(config, workdir, settings):
    flags = [f"--config.{setting}" for setting in settings.split()]
    return ["train", f"--config={config}", f"--workdir={workdir}", "--json", *flags]


def run_json_command(*arguments):
    process = run_cli(*arguments)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def test_pretraining_samples_network_per_episode_and_resumes_to_identical_weights(tmp_path):
    uninterrupted, killed = tmp_path / "uninterrupted", tmp_path / "killed"
    result = run_json_command(
        *build_command("tsc/pretrain", uninterrupted, SMALL_SETTINGS + " sumo.workers=2")
    )
    assert list(result["controllers"]) == ["learned", "fixed"]
    datasets = [open_dataset(path) for path in sorted((uninterrupted / "towns").iterdir())]
    assert len({dataset.network.lanes for dataset in datasets}) == result["episodes"] == 4
    assert [d.provenance.controller for d in datasets] == ["max-wave"] * 3 + ["learned"]

    command = build_command("tsc/pretrain", killed, SMALL_SETTINGS + " sumo.workers=1")
    with subprocess.Popen([*ROADJAX, *command]) as process:  # killed during the initial collection
        while not (killed / "towns/1000000").exists():
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    with subprocess.Popen([*ROADJAX, *command], stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if line.startswith(b"step 2/"))
        process.kill()
    assert run_json_command(*command)["controllers"] == result["controllers"]
    weights = load_weights(str(killed / "weights.npz"))[1]
    chex.assert_trees_all_equal(weights, checkpoints.load_latest(uninterrupted)[1]["params"])
    assert main(["report", str(uninterrupted)]) == 0


def test_released_pretraining_run_resumes_from_its_stored_episode(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack_stored_archive(tmp_path, "format_1_3fdcb0f"))
    workdir = tmp_path / "pretrain"
    expected_params = load_weights("pretrain/weights.npz")[1]
    modified_ns = (workdir / "towns/1000000/metadata.json").stat().st_mtime_ns
    [expected_row] = read_metrics(workdir)
    shutil.rmtree(workdir / "checkpoints")
    (workdir / "result.json").unlink()
    run_json_command(*(tmp_path / "printed/pretrain.command").read_text().split(), "--json")
    assert (workdir / "towns/1000000/metadata.json").stat().st_mtime_ns == modified_ns
    chex.assert_trees_all_close(load_weights("pretrain/weights.npz")[1], expected_params, atol=1e-3)
    [row] = read_metrics(workdir)
    assert (row.keys(), row["episodes"]) == (expected_row.keys(), expected_row["episodes"])


def test_pretrained_weights_outperform_baselines_and_initialize_fine_tuning(tmp_path):
    sumocfg = write_grid_scenario(tmp_path, "--lefthand", "--turn-lanes=1")
    settings = f"scenario={sumocfg} nfqi.updates=5 evaluation.episodes=2"
    summaries = run_json_command(*build_command("tsc/finetune", tmp_path / "run", settings))[
        "controllers"
    ]
    delay_s = {name: summary["delay_s"]["mean"] for name, summary in summaries.items()}
    assert delay_s["pretrained"] < min(0.5 * delay_s["fixed"], delay_s["max-pressure"])
    start, end = (load_weights(name)[1] for name in ("pretrained", f"{tmp_path}/run/weights.npz"))
    max_change = max(jax.tree.leaves(jax.tree.map(lambda a, b: np.abs(a - b).max(), start, end)))
    # An Adam step is about the learning rate, here 1e-3 * 4 signals / 16. The 5 cosine factors
    # sum to 3.
    assert max_change == pytest.approx(3 * 1e-3 * 4 / 16, rel=0.2)


@pytest.mark.parametrize(
    ("config", "setting", "message"),
    [
        ("tsc/pretrain", "protocol=resco", "since each synthetic scenario sets it"),
        ("tsc/pretrain", "evaluation.baselines=tuned", "tuned cannot run on towns"),
        ("tsc/paper", "model.weights=pretrained", "must be shared to start from model.weights"),
        ("tsc/finetune", "model.weights=absent.npz", "no weights at absent.npz"),
    ],
)
def test_invalid_setting_is_rejected_before_run_directory_is_created(
    tmp_path, capsys, config, setting, message
):
    assert main(build_command(config, tmp_path / "run", setting)) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_lfs_pointer_as_initial_weights_is_reported(tmp_path, capsys):
    (pointer := tmp_path / "weights.npz").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert main(build_command("tsc/finetune", tmp_path / "run", f"model.weights={pointer}")) == 2
    assert "git lfs pull" in capsys.readouterr().err
