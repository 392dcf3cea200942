"""The examples of docs/extending.md run against the installed wheel, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from launch.runs.run_files import read_json, read_metrics
from tests.helpers import run_json
from tests.image_datasets import write_image, write_yolo_dataset
from tests.manual.pages import PAGES, ROOT, parse_example_files, write_example_files

pytestmark = pytest.mark.usefixtures("single_worker")

EXAMPLES = parse_example_files(PAGES["extending"])
SIGNAL_SETTINGS = (
    "duration_s=120 nfqi.updates=20 replay.episodes=1 evaluation.episodes=3 evaluation.baselines="
)
# Replacing every C3 layer with an attention block removes most of the compilation.
DETECTION_SETTINGS = (
    "data.path=images data.size=64 train.epochs=1 train.batch_size=2 model.width=0.0625 "
    "model.attention_mode=replace model.attention_at=2,4,6,8,13,17,20,23"
)


@pytest.fixture(scope="module")
def wheel_scripts(tmp_path_factory):
    """The `bin` directory of an environment with the wheel, and this one's other packages."""
    directory = tmp_path_factory.mktemp("wheel")

    def run_uv(*arguments):
        command = [sys.executable, "-m", "uv", "--quiet", *arguments]
        return subprocess.run(command, cwd=directory, capture_output=True, text=True)

    build = "build", "--wheel", f"--python={sys.executable}", "--out-dir=.", ROOT
    if run_uv("--offline", *build).returncode:  # the build backend is not in uv's cache
        assert not (process := run_uv(*build)).returncode, process.stderr
    [wheel_path] = directory.glob("*.whl")
    run_uv("venv", f"--python={sys.executable}", "venv").check_returncode()
    run_uv("pip", "install", "--python=venv", "--no-deps", wheel_path).check_returncode()
    # A path in a .pth file is not a site directory, so its editable roadjax is not activated.
    [site_packages] = directory.glob("venv/lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return directory / "venv/bin"


@pytest.fixture
def run_installed(wheel_scripts, tmp_path, monkeypatch):
    """Returns a function that runs a program of the wheel, and parses the JSON that it prints."""
    monkeypatch.chdir(tmp_path)
    write_example_files(tmp_path)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run_program(name, *arguments):
        command = [wheel_scripts / name, *arguments]
        process = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout)

    return run_program


@pytest.fixture(scope="module")
def built_in_run(tmp_path_factory):
    """Where the first signal sweep leaves its `built_in` run, which is equal in the others."""
    return tmp_path_factory.mktemp("built_in") / "run"


def format_overrides(settings):
    return [f"--config.{setting}" for setting in settings.split()]


def estimate_paired_difference(values, baseline_values):
    """Returns a cell of a report: the mean difference, with Student's t interval."""
    differences = np.subtract(values, baseline_values)
    half_width = stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
    return pytest.approx({"mean": differences.mean(), "ci95": half_width})


def test_page_has_five_examples_of_under_60_lines():
    assert list(EXAMPLES) == ["gat.py", "queue_cost.py", "soft_q.py", "context.py", "control.py"]
    assert all(source.count("\n") < 60 for source, _ in EXAMPLES.values())


def test_packages_are_imported_from_wheel(run_installed, wheel_scripts):
    for package in ("tsc", "detect", "launch"):
        script = f"import json, {package}; print(json.dumps({package}.__file__))"
        path = run_installed("python", "-c", script)
        assert Path(path).is_relative_to(wheel_scripts.parent)


@pytest.mark.parametrize(
    ("name", "variant"), [("gat", "attention"), ("queue_cost", "queue"), ("soft_q", "soft")]
)
def test_signal_example_reports_paired_interval(run_installed, built_in_run, name, variant):
    sweep, *evaluations = EXAMPLES[f"{name}.py"][1]
    variants = Path("runs", name, "runs")
    if built_in_run.exists():
        shutil.copytree(built_in_run, variants.parent)
    flags = "--seeds=1", "--json", *format_overrides(SIGNAL_SETTINGS)
    tables = run_installed("roadjax", *sweep, *flags)["tables"]
    if not built_in_run.exists():
        shutil.copytree(variants.parent, built_in_run, ignore=shutil.ignore_patterns(variant))

    results = (read_json(variants / each / "seed_0/result.json") for each in (variant, "built_in"))
    delays_s = (result["controllers"]["learned"]["delay_s"]["values"] for result in results)
    difference = tables["differences"]["Delay (s)"][variant]
    assert difference == estimate_paired_difference(*delays_s)
    assert difference["ci95"] > 0  # the plug-in changed the controller
    assert "Differences from built_in" in Path("runs", name, "report.html").read_text()
    Path(f"{name}.py").unlink()  # a run has its own copy
    for command in evaluations:
        document = run_installed("roadjax", *command, "--json", "--episodes=1", "--duration=60")
        assert all(summary["delay_s"]["mean"] > 0 for summary in document["controllers"].values())


def test_attention_example_reports_paired_interval(run_installed):
    [sweep] = EXAMPLES["context.py"][1]
    dataset = write_yolo_dataset(Path("images"))
    write_image(dataset / "images/val/e.png")  # the report splits the validation images in two
    shutil.copy(dataset / "labels/val/d.txt", dataset / "labels/val/e.txt")
    flags = "--seeds=2", "--json", *format_overrides(DETECTION_SETTINGS)
    tables = run_installed("roadjax", *sweep, *flags)["tables"]
    workdirs = [
        sorted(Path("runs/context/runs", name).iterdir()) for name in ("context", "built_in")
    ]
    scores = ([read_json(path / "result.json")["map50"] for path in paths] for paths in workdirs)
    assert tables["differences"]["mAP50"]["context"] == estimate_paired_difference(*scores)
    # After one step both scores can be 0, so only the losses show that the blocks differ.
    losses = ([read_metrics(path)[-1]["loss"] for path in paths] for paths in workdirs)
    difference = tables["losses"]["Last epoch, less built_in"]["context"]
    assert difference == estimate_paired_difference(*losses)
    assert difference["ci95"] > 0


def test_round_robin_and_rule_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_example_files(tmp_path)
    round_robin, with_rule = EXAMPLES["control.py"][1]

    def measure_last_delay_s(*arguments):
        document, _ = run_json(capsys, *arguments, "--episodes=1", "--duration=100")
        return [*document["controllers"].values()][-1]["delay_s"]["mean"]

    # A green as long as the episode keeps both controllers in the first phase.
    held_delay_s = measure_last_delay_s(*with_rule, "--config.options.hold_s=100")
    assert measure_last_delay_s(*round_robin, "--config.options.green_s=100") == held_delay_s
    assert measure_last_delay_s(*round_robin) != held_delay_s
