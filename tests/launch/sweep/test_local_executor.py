"""Complete sweeps as local processes, with real SUMO."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import chex
import psutil
import pytest

import launch
from launch.runs import checkpoints
from tests.helpers import ROADJAX, read_directory_contents, run_cli, run_json
from tests.launch.sweep.small_sweep import (
    CONFIG_FILE,
    SWEEP_SOURCE,
    WORKDIR,
    run_sweep_process,
    write_sweep_arguments,
)

COMPLETED_RUNS = [f"{variant}/seed_{seed}" for variant in ("default", "k_1") for seed in (0, 1)]
GROUP_SIZE_FLAG = "--group-size=4"


class SweepOutput(NamedTuple):
    directory: Path
    process: subprocess.CompletedProcess
    document: dict

    def get_run_directory(self, run_name):
        return self.directory / WORKDIR / "runs" / run_name


@pytest.fixture(scope="module")
def reference_sweep(tmp_path_factory):
    """An uninterrupted sweep. Its working directory has a tsc.py, which must not be imported."""
    directory = tmp_path_factory.mktemp("reference")
    (directory / "tsc.py").write_text("raise SystemExit('shadowed')")
    environment = os.environ | {"ROADJAX_CACHE": str(directory / "cache"), "PYTHONSAFEPATH": "1"}
    process, document = run_sweep_process(
        directory, GROUP_SIZE_FLAG, cwd=directory, env=environment
    )
    return SweepOutput(directory, process, document)


def assert_equal_checkpoints(first_run, second_run):
    chex.assert_trees_all_equal(*map(checkpoints.load_latest, (first_run, second_run)))


def test_failed_run_is_reported_and_does_not_stop_its_group(reference_sweep):
    directory, process, document = reference_sweep
    groups = json.loads((directory / WORKDIR / "sweep.json").read_text())["groups"]
    assert groups[0] == ["default/seed_0", "diverging/seed_0", "default/seed_1", "diverging/seed_1"]
    assert process.returncode == 1
    assert "Traceback" not in process.stderr
    assert list(document["failed"]) == ["diverging/seed_0", "diverging/seed_1"]
    assert "lower the learning rate" in document["failed"]["diverging/seed_0"]
    assert document["tables"]["results"]["Seeds"] == {"default": 2, "k_1": 2}


def test_concurrent_runs_share_one_dataset(reference_sweep):
    assert len(list(reference_sweep.directory.glob("cache/replay/*/"))) == 1


def test_run_loads_and_its_demand_scale_results_equal_those_of_evaluate(reference_sweep):
    run = reference_sweep.get_run_directory("k_1/seed_1")
    assert launch.load(run).training_seeds == tuple(range(1_000_000, 1_000_006))
    flags = [f"--controller={run},fixed", "--episodes=4", "--duration=60", "--demand-scale=3"]
    evaluation = json.loads(run_cli("tsc", "evaluate", "paper", *flags, "--json").stdout)
    demands = json.loads((run / "result.json").read_text())["demands"]
    at_scale_1, at_scale_3 = (demand["controllers"] for demand in demands)
    for name, expected in zip(at_scale_3, evaluation["controllers"].values(), strict=True):
        assert at_scale_3[name]["delay_s"] == expected["delay_s"]
        assert at_scale_1[name]["delay_s"] != expected["delay_s"]


def test_grouped_run_equals_standalone_run(reference_sweep, tmp_path, capsys):
    config_flag = f"--config={reference_sweep.directory / CONFIG_FILE}"
    flags = "--config.seed=1", "--config.evaluation.episodes=0", f"--workdir={tmp_path}"
    run_json(capsys, "train", config_flag, *flags)
    assert_equal_checkpoints(tmp_path, reference_sweep.get_run_directory("default/seed_1"))


def test_killed_sweep_terminates_its_jobs_and_resumes_to_equal_tables(reference_sweep, tmp_path):
    runs = tmp_path / WORKDIR / "runs"
    checkpoint = runs / "default/seed_1/checkpoints/120"
    with subprocess.Popen([*ROADJAX, *write_sweep_arguments(tmp_path, GROUP_SIZE_FLAG)]) as process:
        while not checkpoint.exists():
            assert process.poll() is None
            time.sleep(0.02)
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    _, remaining = psutil.wait_procs(descendants, timeout=5)
    assert all(descendant.status() == psutil.STATUS_ZOMBIE for descendant in remaining)
    assert not (runs / "default/seed_1/result.json").exists()
    shutil.rmtree(checkpoint)  # so that the runs of its group resume from different steps

    _, document = run_sweep_process(tmp_path)  # the groups come from sweep.json
    assert document["tables"] == reference_sweep.document["tables"]
    for name in COMPLETED_RUNS:
        assert_equal_checkpoints(runs / name, reference_sweep.get_run_directory(name))


def test_repeated_sweep_does_not_retrain_completed_runs(reference_sweep, tmp_path, capsys):
    workdir = shutil.copytree(reference_sweep.directory / WORKDIR, tmp_path / WORKDIR)
    expected_files = read_directory_contents(workdir / "runs")
    source = SWEEP_SOURCE.replace('"diverging": {"nfqi.learning_rate": 1e30},', "")
    document, stderr = run_json(capsys, *write_sweep_arguments(tmp_path, source=source))
    assert document["failed"] == {}
    assert "0 of 4 runs to train" in stderr
    assert read_directory_contents(workdir / "runs") == expected_files
    arguments = write_sweep_arguments(tmp_path, "--config.nfqi.updates=100")
    assert "nfqi.updates=240, not 100" in run_json(capsys, *arguments, status=2)[1]


def test_report_of_single_run_pairs_it_with_first_baseline(reference_sweep, tmp_path):
    run = shutil.copytree(reference_sweep.get_run_directory("default/seed_0"), tmp_path / "run")
    tables = json.loads(run_cli("report", run, "--json").stdout)["tables"]
    controllers = json.loads((run / "result.json").read_text())["controllers"]
    fixed_minus_learned = controllers["fixed"]["delay_over_first_s"]
    expected = {"mean": -fixed_minus_learned["mean"], "ci95": fixed_minus_learned["ci95"]}
    assert tables["differences"]["Delay (s)"]["learned"] == pytest.approx(expected)
    assert (run / "report.html").read_text().count("data:image/png") == 2
