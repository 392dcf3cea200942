import json
import os
import shutil
import subprocess

import chex
import filelock
import pytest

import launch
from launch.errors import UsageError
from launch.runs import checkpoints
from tests.helpers import ROADJAX, read_tensorboard_scalars, run_cli, run_cli_subprocess

pytestmark = pytest.mark.usefixtures("single_worker")

SMALL_SETTINGS = {
    "duration_s": 200,
    "replay.episodes": 40,
    "nfqi.updates": 900,
    "nfqi.round_updates": 300,
    "validation.episodes": 2,
    "evaluation.episodes": 3,
    "evaluation.baselines": "fixed",
}


def build_command(workdir, **overrides):
    settings = SMALL_SETTINGS | {key.replace("__", "."): value for key, value in overrides.items()}
    if "replay.path" in settings:
        del settings["replay.episodes"]
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    return ["train", "--config=tsc/quickstart", f"--workdir={workdir}", *flags]


def read_json(workdir, name):
    return json.loads((workdir / name).read_text())


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("runs") / "small"
    process = run_cli_subprocess(*build_command(workdir, sumo__workers=2), "--json")
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout) == read_json(workdir, "result.json")
    return workdir


def test_learned_controller_outperforms_behavior_policy(run_directory):
    summaries = read_json(run_directory, "result.json")["controllers"]
    for metric in ("delay_s", "paper_wait_s"):
        assert summaries["learned"][metric]["mean"] < 0.8 * summaries["fixed"][metric]["mean"]


def test_run_directory_contains_config_metrics_and_figures(run_directory):
    record = read_json(run_directory, "config.json")
    assert (record["format"], record["config"]["nfqi"]["updates"]) == (1, 900)
    assert record["versions"]["libsumo"] == "1.28.0"
    rows = [json.loads(line) for line in (run_directory / "metrics.jsonl").read_text().splitlines()]
    assert [row["step"] for row in rows] == [300, 600, 900]
    [events] = (run_directory / "tensorboard").iterdir()
    assert events.read_bytes().count(b"validation/delay_s_ci95") == 3
    for name in ("comparison", "learning_curve"):
        assert (run_directory / f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")


def test_complete_run_prints_stored_table_without_rewriting_result(run_directory):
    modified_ns = (run_directory / "result.json").stat().st_mtime_ns
    process = run_cli(*build_command(run_directory, sumo__workers=2))
    delay = read_json(run_directory, "result.json")["controllers"]["learned"]["delay_s"]
    assert f"{delay['mean']:.1f} ± {delay['ci95']:.1f}" in process.stdout
    assert (run_directory / "result.json").stat().st_mtime_ns == modified_ns


def test_copied_run_directory_evaluates_without_cache(run_directory, tmp_path):
    copied_directory = shutil.copytree(run_directory, tmp_path / "运行 [1]")
    flags = [
        f"--controller={copied_directory}",
        "--episodes=3",
        "--config.duration_s=200",
        "--json",
    ]
    process = run_cli_subprocess(
        "tsc", "evaluate", "paper", *flags, env=os.environ | {"ROADJAX_CACHE": "/none"}
    )
    expected = read_json(run_directory, "result.json")["controllers"]["learned"]
    assert json.loads(process.stdout)["controllers"][str(copied_directory)] == expected
    assert launch.load(copied_directory).training_seeds == tuple(range(1_000_000, 1_000_040))


def test_killed_run_resumes_to_identical_result(run_directory, tmp_path):
    with subprocess.Popen([*ROADJAX, *build_command(tmp_path)], stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if line.startswith(b"step 300"))
        process.kill()
    process = run_cli(*build_command(tmp_path))
    assert "resuming from step" in process.stderr
    chex.assert_trees_all_equal(
        checkpoints.load_latest(tmp_path), checkpoints.load_latest(run_directory)
    )
    assert read_tensorboard_scalars(tmp_path) == read_tensorboard_scalars(run_directory)
    for name in ("metrics.jsonl", "result.json"):
        assert (tmp_path / name).read_text() == (run_directory / name).read_text()


def test_damaged_checkpoint_is_reported_and_previous_one_resumes(run_directory, tmp_path):
    copied_directory = shutil.copytree(run_directory, tmp_path / "copy")
    (copied_directory / "result.json").unlink()
    for path in (copied_directory / "checkpoints/900").rglob("manifest.ocdbt"):
        path.write_bytes(b"noise")
    process = run_cli(*build_command(copied_directory))
    assert process.returncode == 2
    assert "900 is damaged" in process.stderr
    shutil.rmtree(copied_directory / "checkpoints/900")
    assert "resuming from step 600" in run_cli(*build_command(copied_directory)).stderr
    assert (copied_directory / "metrics.jsonl").read_text() == (
        run_directory / "metrics.jsonl"
    ).read_text()


def test_training_from_stored_dataset_needs_no_sumo(run_directory, tmp_path):
    dataset_directory, workdir = tmp_path / "logs", tmp_path / "run"
    flags = [
        "--episodes=40",
        "--exploration=0.3",
        "--config.duration_s=200",
        f"--out={dataset_directory}",
    ]
    assert run_cli("tsc", "collect", "paper", "--controller=fixed", *flags).returncode == 0
    for module in ("libsumo", "traci", "sumolib", "sumo"):
        (tmp_path / f"{module}.py").write_text("raise ImportError('absent')")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    process = run_cli_subprocess(
        *build_command(workdir, replay__path=dataset_directory), env=environment
    )
    assert process.returncode == 0
    assert "without evaluation" in process.stderr
    chex.assert_trees_all_equal(
        checkpoints.load_latest(workdir), checkpoints.load_latest(run_directory)
    )

    assert run_cli(*build_command(workdir, replay__path=dataset_directory)).returncode == 0
    assert read_json(workdir, "result.json") == read_json(run_directory, "result.json")

    (workdir / "result.json").unlink()
    shutil.rmtree(dataset_directory)
    run_cli("tsc", "collect", "paper", "--episodes=2", f"--out={dataset_directory}")
    assert (
        "has changed since"
        in run_cli(*build_command(workdir, replay__path=dataset_directory)).stderr
    )


def test_incompatible_locked_or_unrelated_directory_is_rejected(run_directory, tmp_path):
    assert "seed=0, not 1" in run_cli(*build_command(run_directory, seed=1)).stderr
    with filelock.FileLock(run_directory / ".lock"):
        assert "another run is using" in run_cli(*build_command(run_directory)).stderr
    (tmp_path / "config.json").write_text('{"unrelated": true}')
    assert run_cli(*build_command(tmp_path)).returncode == 2
    assert [path.name for path in tmp_path.iterdir()] == ["config.json"]
    assert read_json(tmp_path, "config.json") == {"unrelated": True}


def test_diverging_run_stops_before_checkpoint(tmp_path):
    process = run_cli(*build_command(tmp_path, nfqi__learning_rate=1e30))
    assert process.returncode == 2
    assert "lower the learning rate" in process.stderr
    assert checkpoints.load_latest(tmp_path) is None


@pytest.mark.parametrize("name", ["config.json", "agent.json"])
def test_damaged_run_file_is_reported(run_directory, tmp_path, name):
    copied_directory = shutil.copytree(run_directory, tmp_path / "copy")
    (copied_directory / name).write_text((run_directory / name).read_text()[:100])
    with pytest.raises(UsageError, match=f"{name} is damaged"):
        launch.load(copied_directory)
