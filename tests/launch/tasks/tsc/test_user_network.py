"""Training, inspection and playback on a user-supplied network, through the CLI."""

import json
import subprocess

import av
import chex
import numpy as np
import pytest

from launch.runs import checkpoints
from tests.helpers import ROADJAX, read_directory_contents, run_cli, write_grid_scenario

pytestmark = pytest.mark.usefixtures("single_worker")

SMALL_SETTINGS = (
    "nfqi.updates=1200 nfqi.round_updates=300 evaluation.episodes=3 evaluation.baselines=fixed"
)


def build_command(sumocfg, workdir, *settings):
    settings += () if "replay.path=logs" in settings else ("replay.most_episodes=5",)
    flags = [
        f"--config.{setting}"
        for setting in (f"scenario={sumocfg}", *SMALL_SETTINGS.split(), *settings)
    ]
    return ["train", "--config=tsc/network", f"--workdir={workdir}", "--json", *flags]


def read_mean_delays_s(process):
    assert process.returncode == 0, process.stderr
    controllers = json.loads(process.stdout)["controllers"]
    return [summary["delay_s"]["mean"] for summary in controllers.values()]


@pytest.fixture(scope="module")
def sumocfg(tmp_path_factory):
    return write_grid_scenario(tmp_path_factory.mktemp("city"), "--turn-lanes=1")


@pytest.fixture(scope="module")
def run_directory(sumocfg, tmp_path_factory):
    workdir, before = (
        tmp_path_factory.mktemp("runs") / "small",
        read_directory_contents(sumocfg.parent),
    )
    learned_s, fixed_s = read_mean_delays_s(run_cli(*build_command(sumocfg, workdir)))
    assert learned_s < 0.7 * fixed_s
    assert read_directory_contents(sumocfg.parent) == before
    return workdir


def test_killed_growing_batch_run_resumes_to_identical_result_without_recollecting(
    sumocfg, run_directory, tmp_path
):
    with subprocess.Popen(
        [*ROADJAX, *build_command(sumocfg, tmp_path)], stderr=subprocess.PIPE
    ) as process:
        next(line for line in process.stderr if line.startswith(b"step 600"))
        process.kill()
    modified_ns = (tmp_path / "rounds/1/metadata.json").stat().st_mtime_ns
    process = run_cli(*build_command(sumocfg, tmp_path, "sumo.workers=2"))
    assert "resuming from step 600" in process.stderr
    assert (tmp_path / "rounds/1/metadata.json").stat().st_mtime_ns == modified_ns
    chex.assert_trees_all_equal(
        checkpoints.load_latest(tmp_path), checkpoints.load_latest(run_directory)
    )
    assert (tmp_path / "metrics.jsonl").read_text() == (run_directory / "metrics.jsonl").read_text()
    assert json.loads(process.stdout)["episodes"] == 5
    assert sorted(path.name for path in (tmp_path / "rounds").iterdir()) == ["1", "2"]


def test_trained_controller_transfers_to_another_network_and_protocol(run_directory, tmp_path):
    other_sumocfg = write_grid_scenario(tmp_path, "--lefthand", size=3, lanes=1)
    flags = [f"--controller={run_directory},fixed", "--episodes=2", "--protocol=resco", "--json"]
    process = run_cli("tsc", "evaluate", other_sumocfg, *flags)
    learned_s, fixed_s = read_mean_delays_s(process)
    assert learned_s < fixed_s
    assert "runs under Timing(decision_s=10.0" in process.stderr


def test_offline_training_outperforms_fixed_time(sumocfg, tmp_path):
    flags = ["--controller=max-pressure", "--exploration=0.3", "--episodes=6", "--out=logs"]
    assert run_cli("tsc", "collect", sumocfg, *flags, cwd=tmp_path).returncode == 0
    rejected = run_cli(
        *build_command(sumocfg, "run", "replay.path=logs", "protocol=resco"), cwd=tmp_path
    )
    assert rejected.stderr.endswith("pass --config.protocol=safe\n")
    learned_s, fixed_s = read_mean_delays_s(
        run_cli(*build_command(sumocfg, "run", "replay.path=logs"), cwd=tmp_path)
    )
    assert learned_s < 0.7 * fixed_s
    assert not (tmp_path / "run/rounds").exists()


def test_inspect_explains_uncontrolled_signal_and_leaves_scenario_unchanged(tmp_path):
    sumocfg = write_grid_scenario(tmp_path, options="<additional-files value='off.xml'/>", lanes=1)
    (tmp_path / "off.xml").write_text(
        '<additional><tlLogic id="B1" type="static" programID="1">'
        f'<phase duration="9" state="{"g" * 16}"/></tlLogic></additional>'
    )
    before = read_directory_contents(tmp_path)
    document = json.loads(run_cli("tsc", "inspect", sumocfg.name, "--json", cwd=tmp_path).stdout)
    assert list(document["signals"]) == ["A0", "A1", "B0"]
    assert document["signals"]["A0"]["change_s"] == [3]
    assert "nothing to choose" in document["uncontrolled"]["B1"]
    assert (tmp_path / document["picture"]).read_bytes().startswith(b"\x89PNG")
    assert read_directory_contents(tmp_path) == before


@pytest.mark.parametrize("name", ["video.mp4", "video.webm", "video.gif"])
def test_video_shows_two_controllers_on_same_episode(sumocfg, tmp_path, name):
    flags = ["--controller=fixed,max-wave", "--duration=30", f"--out={tmp_path / name}", "--json"]
    process = run_cli("tsc", "play", sumocfg, *flags)
    assert len(set(json.loads(process.stdout)["delay_s"].values())) == 2
    with av.open(tmp_path / name) as video:
        frames = [frame.to_ndarray(format="gray").astype(int) for frame in video.decode(video=0)]
    assert len(frames) == 30
    left, right = np.split(frames[-1][60:], 2, axis=1)
    assert 20 < (abs(left - right) > 60).sum() < 0.02 * left.size
    assert "exists" in run_cli("tsc", "play", sumocfg, *flags).stderr
