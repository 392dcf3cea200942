"""Changes of code and inputs between the commands of a run, and between the runs of a sweep."""

import shutil
from pathlib import Path

import jax
import pytest

from launch.config_loader import build_config
from launch.runs import code_version, run_files, sweep_directory
from launch.runs.code_version import describe_code_change, read_current_code
from launch.runs.provenance import find_changed_input, read_provenance, record_start
from launch.task import Run
from launch.tasks.tsc.inputs import digest_inputs
from tests.helpers import run_cli, run_json, unpack_stored_archive
from tests.tsc.sumo.single_junction import write_scenario
from tsc.models.weights import load_weights, save_weights

pytestmark = pytest.mark.usefixtures("single_worker")

TRAIN = (
    *("train", "--config=tsc/network", "--workdir=run", "--config.scenario=city/grid.sumocfg"),
    *("--config.model.weights=network/weights.npz", "--config.replay.path=logs"),
    *("--config.nfqi.updates=4", "--config.nfqi.round_updates=2"),
    *("--config.evaluation.episodes=1", "--config.evaluation.baselines=offline"),
)


@pytest.fixture
def edit_source(tmp_path, monkeypatch):
    """Returns a function that appends to a file in a copy of the source, which runs then digest."""
    root = tmp_path / "source"
    for package in ("tsc", "detect", "launch", "roadjax_common"):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(code_version._SOURCE_ROOT / package, root / package, ignore=ignore)
    monkeypatch.setattr(code_version, "_SOURCE_ROOT", root)

    def append_line(name):
        with (root / name).open("a") as file:
            file.write("EDITED = True\n")

    return append_line


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = unpack_stored_archive(tmp_path_factory.mktemp("provenance"), "format_1_3fdcb0f")
    process = run_cli(*TRAIN, cwd=directory)
    assert process.returncode == 0, process.stderr
    return directory


@pytest.fixture
def run_directory(trained_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained_directory, tmp_path / "copy"))
    return Path("run")


def edit_routes():
    Path("city/rou.xml").write_text(Path("city/rou.xml").read_text().replace("0.15", "0.3"))


def edit_weights():
    architecture, params = load_weights("network/weights.npz")
    save_weights(Path("network/weights.npz"), architecture, jax.tree.map(lambda x: 2 * x, params))


def replace_dataset():
    shutil.rmtree("logs")
    shutil.copytree("network/rounds/1", "logs")


def replace_baseline():
    shutil.rmtree("offline")
    shutil.copytree("finetune", "offline")


@pytest.mark.parametrize("is_complete", [True, False])
@pytest.mark.parametrize(
    ("edit_input", "label"),
    [
        (edit_routes, "the scenario city/grid.sumocfg"),
        (edit_weights, "the weights file network/weights.npz"),
        (replace_dataset, "the replay dataset logs"),
        (replace_baseline, "the checkpoint of the controller offline"),
    ],
)
def test_refusal_names_changed_input(run_directory, edit_input, label, is_complete):
    if not is_complete:
        (run_directory / "result.json").unlink()
    edit_input()
    process = run_cli(*TRAIN)
    assert (process.returncode, process.stdout) == (2, "")
    assert f"roadjax: {label} has changed since run began" in process.stderr


def test_complete_run_warns_only_after_code_change(run_directory, edit_source):
    assert "warning" not in run_cli(*TRAIN).stderr
    edit_source("tsc/nfqi.py")
    process = run_cli(*TRAIN)
    assert process.returncode == 0
    assert "stored results, from before a change of the code (tsc/nfqi.py)" in process.stderr


def test_resumed_run_records_both_code_versions(run_directory, edit_source):
    first = read_current_code("tsc")
    (run_directory / "result.json").unlink()
    edit_source("tsc/nfqi.py")
    assert run_cli(*TRAIN).returncode == 0
    digests = [code.digest for code in read_provenance(run_directory).code]
    assert digests == [first.digest, read_current_code("tsc").digest]


def test_run_without_checkpoint_restarts_under_current_code(tmp_path, edit_source):
    (workdir := tmp_path / "run").mkdir()
    run = Run(build_config("tsc", {}), workdir)
    record_start(run, "arrays", {})
    edit_source("tsc/nfqi.py")
    record_start(run, "other arrays", {})
    assert read_provenance(workdir).code == [read_current_code("tsc")]


@pytest.mark.parametrize(
    ("edited_file", "label", "suffix"),
    [
        (
            "detect/data/formats/yolo.py",
            "the data x",
            ", or is read differently after a change of the code",
        ),
        ("detect/training/loss.py", "the data x", "; restore it"),
        ("detect/data/formats/yolo.py", "the weights x", "; restore it"),
    ],
)
def test_changed_data_digest_names_a_changed_parser(
    tmp_path, edit_source, edited_file, label, suffix
):
    (workdir := tmp_path / "run").mkdir()
    run = Run(build_config("detect", {}), workdir)
    record_start(run, "arrays", {label: "1"})
    (workdir / "checkpoints").mkdir()
    edit_source(edited_file)
    with pytest.raises(ValueError, match=f"{label} has changed since .* began{suffix}"):
        record_start(run, "arrays", {label: "2"})


def test_complete_sweep_warns_once_of_an_input_without_digest(run_directory):
    unrecorded = {"code": [{"release": "0.1.0", "commit": None}], "input_digests": {}}
    for path in Path("sweep").glob("runs/*/*/config.json"):
        run_files.write_json(path, run_files.read_json(path) | unrecorded)
    process = run_cli("sweep", "--config=sweep.py", "--workdir=sweep", "--list")
    assert process.returncode == 0
    assert process.stderr.count("the scenario city/grid.sumocfg was not checked") == 1


def test_changed_episodes_are_attributed_to_changed_code(tmp_path, edit_source):
    (workdir := tmp_path / "run").mkdir()
    run = Run(build_config("tsc", {}), workdir)
    record_start(run, "arrays", {"the scenario x": "1"})
    (workdir / "checkpoints").mkdir()
    edit_source("tsc/zones.py")
    with pytest.raises(ValueError, match=r"after a change of the code \(tsc/zones\.py\); restore"):
        record_start(run, "other arrays", {"the scenario x": "1"})


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tsc/sumo/outputs/trips.py", "the code (tsc/sumo/outputs/trips.py)"),
        ("tsc/new_module.py", "the code (tsc/new_module.py)"),
        ("launch/runs/loop.py", "the code (launch/runs/loop.py)"),
        ("tsc/pretrained.npz", "the pretrained weights (tsc/pretrained.npz)"),
        ("tsc/models/new.npz", "the pretrained weights (tsc/models/new.npz)"),
        ("detect/training/loss.py", None),
        ("launch/tasks/detect/training.py", None),
        ("launch/tasks/tsc/training.py", "the code (launch/tasks/tsc/training.py)"),
        ("roadjax_common/files.py", "the code (roadjax_common/files.py)"),
        ("launch/tasks/tsc/report/blocks.py", None),
        ("launch/runs/sweep_directory.py", None),
        ("launch/sweep/plan.py", None),
        ("launch/report/charts.py", None),
        ("tsc/.#nfqi.py", None),
    ],
)
def test_source_digest_covers_files_that_affect_the_task(edit_source, name, expected):
    before = read_current_code("tsc")
    edit_source(name)
    assert describe_code_change(before, read_current_code("tsc")) == expected


def test_sweep_averages_across_code_versions_only_on_request(
    tmp_path, edit_source, monkeypatch, capsys
):
    monkeypatch.chdir(unpack_stored_archive(tmp_path / "stored", "format_1_3fdcb0f"))

    def record_current_code(seed):
        for variant in ("base", "slow"):
            workdir = sweep_directory.get_run_directory(
                Path("sweep"), sweep_directory.format_run_name(variant, seed)
            )
            provenance = read_provenance(workdir)
            record = run_files.read_record(workdir) | {"input_digests": provenance.input_digests}
            record["code"] = [vars(read_current_code("tsc"))]
            run_files.write_json(workdir / run_files.CONFIG_FILE, record)

    record_current_code(seed=0)
    edit_source("tsc/nfqi.py")
    sweep = "sweep", "--config=sweep.py", "--workdir=sweep"
    _, stderr = run_json(capsys, *sweep, "--seeds=3", status=2)
    assert "base/seed_0 was trained before a change of the code (tsc/nfqi.py)" in stderr

    record_current_code(seed=1)
    for command in (sweep, ("report", "sweep")):
        document, stderr = run_json(capsys, *command, status=2)
        assert document is None
        assert "the code (tsc/nfqi.py) changed between base/seed_0 and base/seed_1" in stderr
    tables = run_json(capsys, *sweep, "--allow-mixed-code")[0]["tables"]
    assert tables["results"]["Seeds"] == {"base": 2, "slow": 2}
    assert len(set(tables["code"]["Code"].values())) == 2


def test_input_digests_cover_speed_sign_file(tmp_path):
    sign = '<variableSpeedSign id="s" lanes="left0A0_0" file="speeds.xml"/>'
    config = build_config("tsc", {"scenario": str(write_scenario(tmp_path, additional=sign))})
    digests = []
    for speed_mps in (5, 10):
        (tmp_path / "speeds.xml").write_text(f'<vss><step time="0" speed="{speed_mps}"/></vss>')
        digests.append(digest_inputs(config))
    assert find_changed_input(*digests).startswith("a speed sign's")
