"""Every release must open what earlier ones stored. Never regenerate an archive; add another."""

import json
import shutil
from pathlib import Path

import chex
import numpy as np
import pytest
from PIL import Image

import launch
import tsc
from launch.config_loader import build_config
from launch.errors import UsageError
from launch.runs import checkpoints, run_files
from launch.task import Run
from roadjax_common.settings import flatten_settings
from tests.helpers import run_json, unpack_stored_archive
from tsc.models.weights import load_weights

pytestmark = pytest.mark.usefixtures("single_worker")

TSC_RUN, DETECT_RUN = Path("signals"), Path("detector")


@pytest.fixture(autouse=True)
def unpack_archive(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack_stored_archive(tmp_path))


def convert_lists_to_tuples(settings):
    return {key: tuple(value) if type(value) is list else value for key, value in settings.items()}


def read_recorded_settings(workdir):
    """Returns the settings in `config.json`, without the defaults of later ones."""
    return convert_lists_to_tuples(flatten_settings(run_files.read_record(workdir)["config"]))


def test_stored_controller_reproduces_its_metrics(capsys):
    flags = "--controller=signals", "--episodes=2", "--duration=30", "--protocol=safe"
    actual = run_json(capsys, "tsc", "evaluate", "paper", *flags)[0]["controllers"]["signals"]
    expected = run_files.read_json(TSC_RUN / "result.json")["controllers"]["learned"]
    for metric in ("delay_s", "paper_wait_s", "travel_time_s", "stops", "unfinished"):
        assert actual[metric]["values"] == pytest.approx(expected[metric]["values"])
    weights = load_weights("signals/weights.npz")[1]
    chex.assert_trees_all_equal(weights, checkpoints.load_latest(TSC_RUN)[1]["params"])


def test_stored_run_resumes_from_its_replay_dataset(capsys):
    expected = checkpoints.load_latest(TSC_RUN)
    shutil.rmtree(TSC_RUN / "checkpoints/4")
    (TSC_RUN / "result.json").unlink()
    Path("recorded.py").write_text(
        "from launch.config_loader import build_config\n"
        f"get_config = lambda: build_config('tsc', {read_recorded_settings(TSC_RUN)})"
    )
    _, stderr = run_json(capsys, "train", "--config=recorded.py", "--workdir=signals")
    assert "resuming from step 2" in stderr
    chex.assert_trees_all_close(checkpoints.load_latest(TSC_RUN), expected, atol=1e-3, rtol=1e-3)


def test_setting_added_after_run_has_its_default():
    assert "full_rate_signals" not in (TSC_RUN / "config.json").read_text()
    settings = convert_lists_to_tuples(run_files.read_settings(TSC_RUN))
    assert settings["nfqi.full_rate_signals"] == 0
    changed_config = build_config("tsc", settings | {"nfqi.full_rate_signals": 16})
    with pytest.raises(UsageError, match="full_rate_signals=0, not 16"):
        run_files.require_compatible_directory(Run(changed_config, TSC_RUN))


def test_stored_detector_reproduces_its_scores():
    detector = launch.load(DETECT_RUN)
    detector.config.prediction.update(min_score=0.0, max_boxes=1)
    [detections] = detector.stream([Image.linear_gradient("L")], sizes_wh=[(256, 256)])
    expected = json.loads(Path("detected.json").read_text())
    np.testing.assert_allclose(detections.scores, expected["scores"], rtol=1e-3)
    config = build_config("detect", read_recorded_settings(DETECT_RUN))
    run_files.require_compatible_directory(Run(config, DETECT_RUN))


def test_stored_sweep_dataset_and_network_open(capsys):
    tables = run_json(capsys, "report", "sweep")[0]["tables"]
    assert tables["results"]["Seeds"] == {"eca_5": 1}
    result = json.loads(Path("sweep/runs/eca_5/seed_0/result.json").read_text())
    assert tables["results"]["Parameters"] == {"eca_5": result["fused_parameters"]}
    assert tables["results"]["mAP50"]["eca_5"]["mean"] == result["map50"]
    dataset = tsc.open_dataset("logs")
    assert [episode.sensed.zones.shape for episode in dataset] == [(7, 72, 37)] * 2
    assert tsc.read_network("network.json") == dataset.network


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("signals/config.json", "train --config=tsc/network --workdir=signals"),
        ("signals/config.json", "tsc evaluate paper --controller=signals"),
        ("detector/config.json", "detect evaluate synthetic:cabins --model=detector"),
        ("sweep/sweep.json", "report sweep"),
        ("sweep/sweep.json", "sweep --config=tsc/paper_sweep --workdir=sweep"),
        ("logs/metadata.json", "train --config=tsc/paper --workdir=new --config.replay.path=logs"),
        ("logs/metadata.json", "tsc collect paper --out=logs"),
    ],
)
def test_later_format_is_refused_regardless_of_contents(capsys, name, command):
    Path(name).write_text('{"format": 2}')
    _, stderr = run_json(capsys, *command.split(), status=2)
    assert "format 2, and this roadjax reads 1; upgrade" in stderr
