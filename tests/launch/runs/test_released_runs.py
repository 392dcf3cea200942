"""Runs that commits 3fdcb0f and 06e2e46 stored, with their commands and printed output."""

import json
import re
import shutil
from pathlib import Path

import chex
import numpy as np
import pytest
from PIL import Image

import launch
import tsc
from launch.runs import checkpoints, run_files
from launch.runs.config_history import find_earlier_values
from launch.settings import load
from launch.task import Run
from tests.helpers import read_directory_contents, run_cli, run_json, unpack_stored_archive

pytestmark = pytest.mark.usefixtures("single_worker")


@pytest.fixture(autouse=True)
def unpack_archive(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack_stored_archive(tmp_path, "format_1_3fdcb0f"))


def read_command(name):
    return Path(f"printed/{name}.command").read_text().split()


def list_table_rows(text):
    """Returns the lines that end in a decimal number."""
    return [line for line in text.splitlines() if re.search(r" \d+\.\d+$", line)]


def edit_scenario():
    routes = Path("city/rou.xml")
    routes.write_text(routes.read_text().replace("exp(0.15)", "exp(0.3)"))


@pytest.mark.parametrize(
    "name", ["network", "finetune", "offline", "pretrain", "detector", "finetune_06e2e46"]
)
def test_complete_run_prints_stored_tables_for_its_original_command(name):
    files = read_directory_contents(Path(name))
    process = run_cli(*read_command(name))
    assert process.returncode == 0, process.stderr
    expected_rows = list_table_rows(Path(f"printed/{name}.txt").read_text())
    assert len(expected_rows) >= 3
    assert set(expected_rows) <= set(process.stdout.splitlines())
    assert "from before a change of the release" in process.stderr
    assert files.items() <= read_directory_contents(Path(name)).items()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.seed=1", "seed=0, not 1"),
        ("--config.nfqi.updates=4000", "nfqi.updates=400, not 4000"),
        ("--config=tsc/network", "holds a run with"),
    ],
)
def test_earlier_config_revision_does_not_match_another_command(flag, message):
    process = run_cli(*read_command("finetune_06e2e46"), flag)
    assert (process.returncode, process.stdout) == (2, "")
    assert message in process.stderr


def test_every_released_config_still_matches_its_runs():
    """A failure means that `launch/runs/config_history.py` lacks a config's earlier values."""
    record = run_files.read_record(Path("network"))
    for name, config in json.loads(Path("configs.json").read_text()).items():
        (workdir := Path("runs", name)).mkdir(parents=True)
        run_files.write_json(workdir / run_files.CONFIG_FILE, record | {"config": config})
        current = load(name)[0]
        current.update_from_flattened_dict(find_earlier_values(name, (), [workdir]))
        run_files.require_compatible_directory(Run(current, workdir))


def test_stored_controllers_reproduce_their_stored_metrics(capsys):
    flags = "--controller=network,finetune,sweep/runs/slow/seed_1", "--episodes=2"
    summaries = run_json(capsys, "tsc", "evaluate", "city/grid.sumocfg", *flags)[0]["controllers"]
    for name, summary in summaries.items():
        expected = run_files.read_json(Path(name, "result.json"))["controllers"]["learned"]
        for metric in ("delay_s", "paper_wait_s", "stops", "throughput"):
            assert summary[metric]["values"] == pytest.approx(expected[metric]["values"])


@pytest.mark.parametrize("name", ["network", "offline"])
def test_unfinished_run_resumes_to_stored_weights(name, capsys):
    expected_state = checkpoints.load_latest(Path(name))
    expected = run_files.read_json(Path(name, "result.json"))["controllers"]["learned"]["delay_s"]
    shutil.rmtree(f"{name}/checkpoints/4")
    Path(name, "result.json").unlink()
    result, stderr = run_json(capsys, *read_command(name))
    assert "resuming from step 2" in stderr
    chex.assert_trees_all_close(checkpoints.load_latest(Path(name)), expected_state, atol=1e-3)
    assert result["controllers"]["learned"]["delay_s"]["values"] == pytest.approx(
        expected["values"]
    )
    commits = [code["commit"] for code in run_files.read_record(Path(name))["code"]]
    assert (len(commits), commits[0][:7]) == (2, "3fdcb0f")


def test_stored_detector_reproduces_its_detection():
    detector = launch.load("detector")
    detector.config.prediction.update(min_score=0.0, max_boxes=1)
    [detections] = detector.stream([Image.linear_gradient("L")], sizes_wh=[(256, 256)])
    expected = json.loads(Path("detected.json").read_text())
    np.testing.assert_allclose(detections.scores, expected["scores"], rtol=1e-3)
    assert detections.classes.tolist() == expected["classes"]


def test_complete_sweep_reports_stored_metrics(capsys):
    tables = run_json(capsys, *read_command("sweep"))[0]["tables"]
    expected = json.loads(Path("printed/sweep.json").read_text())["tables"]
    for name in ("results", "differences", "best", "delay_differences", "intersection_means"):
        assert tables[name] == expected[name]


def test_stored_dataset_and_network_open():
    dataset = tsc.open_dataset("logs")
    assert [episode.seed for episode in dataset] == [1_000_000, 1_000_001]
    assert tsc.read_network("network.json") == dataset.network


@pytest.mark.parametrize("name", ["network", "finetune_06e2e46", "sweep"])
def test_complete_run_refuses_edited_scenario(name):
    edit_scenario()
    process = run_cli(*read_command(name))
    assert (process.returncode, process.stdout) == (2, "")
    assert "the scenario city/grid.sumocfg has changed since" in process.stderr


def test_complete_run_refuses_edited_labels():
    Path("images/val/0.txt").write_text("phone 0.5 0.5 0.2 0.2")
    process = run_cli(*read_command("detector"))
    assert (process.returncode, process.stdout) == (2, "")
    assert "the data images (images, labels or splits) has changed" in process.stderr


@pytest.mark.parametrize(
    ("name", "directory"), [("network", "city"), ("offline", "logs"), ("detector", "images")]
)
def test_complete_run_prints_with_warning_when_input_is_absent(name, directory):
    shutil.rmtree(directory)
    process = run_cli(*read_command(name))
    assert process.returncode == 0
    assert "was not checked for changes, because it cannot be opened" in process.stderr


def test_sweep_refuses_new_seeds_from_another_release():
    command = [*read_command("sweep"), "--seeds=3"]
    process = run_cli(*command)
    assert process.returncode == 2
    assert "a change of the release (roadjax 0.1.0, commit 3fdcb0f" in process.stderr
    assert not Path("sweep/runs/base/seed_2").exists()
    assert "2 new" in run_cli(*command, "--list", "--allow-mixed-code").stdout
