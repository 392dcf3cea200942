"""Overrides that are never read, and sweep variants that cannot differ."""

import json
from pathlib import Path

import pytest

from launch import config_loader
from launch.runs.effective_settings import describe_unread_settings
from launch.sweep.plan import build_plan
from tests.helpers import run_cli, unpack_stored_archive

pytestmark = pytest.mark.usefixtures("single_worker")

SWEEP = """
import launch
from launch.settings import load
get_config = lambda: load({config!r})[0]
get_sweep = lambda: launch.Sweep({variants!r})
"""
ECA = {"model.attention_at": (13,)}
CLASSES = ("phone", "drinking")
KEEP_ANCHORS = {"model.anchors": "keep"}
LOW_MAX_RATIO = {"loss.max_ratio": 1.1}  # the standard anchors then match few boxes
STORED_DETECTOR = {"model.weights": "detector", "model.version": "", "model.width": 0.0}


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """Has `images` with a val split, `unsplit` without, `logs`, `city` and the run `detector`."""
    directory = unpack_stored_archive(tmp_path_factory.mktemp("inputs"), "format_1_3fdcb0f")
    (directory / "unsplit").symlink_to("images/train")
    return directory


@pytest.fixture(autouse=True)
def enter_input_directory(input_directory, monkeypatch):
    monkeypatch.chdir(input_directory)


def list_sweep(tmp_path, config, variants, *flags):
    (tmp_path / "sweep.py").write_text(SWEEP.format(config=config, variants=variants))
    paths = f"--config={tmp_path / 'sweep.py'}", f"--workdir={tmp_path / 'out'}"
    return run_cli("sweep", *paths, "--list", *flags)


@pytest.mark.parametrize(
    ("config", "overrides", "reason"),
    [
        ("detect/yolov5s", "model.attention_form=dense", "model.attention_at is empty"),
        ("detect/eca_5", "model.attention_reduction=8", "model.attention_form is eca"),
        ("detect/quickstart", "train.frozen_layers=9", "model.weights is empty"),
        (
            "detect/quickstart",
            "data.path=images data.split_seed=1",
            "images already has a val split",
        ),
        (
            "detect/quickstart",
            "data.path=images data.val_share=0.5",
            "images already has a val split",
        ),
        ("detect/quickstart", "augment.mosaic=0 train.plain_share=0.5", "augment.mosaic is 0"),
        ("tsc/pretrain", "nfqi.full_rate_signals=16", "scenario is towns"),
        (
            "tsc/pretrain",
            "evaluation.episodes=0 validation.episodes=1 evaluation.baselines=fixed",
            "evaluation.episodes is 0",
        ),
        ("tsc/paper", "model.width=64", "model.kind is gcnn"),
        ("tsc/paper", "model.kind=fcnn model.neighbours=both", "model.kind is fcnn"),
        ("tsc/paper", "towns.decisions=8", "scenario is not towns"),
        ("tsc/paper", "replay.round_exploration=0.5", "replay.round_episodes is 0"),
        ("tsc/network", "model.hidden=8", "model.kind is shared"),
        ("tsc/network", "scenario=town:1 paper.phase_s=9", "scenario is not paper"),
        ("tsc/network", "replay.path=logs replay.exploration=0.5", "replay.path supplies"),
        ("tsc/network", "nfqi.updates=10 replay.round_episodes=4", "nfqi.updates is at most"),
        ("tsc/network", "tuning.episodes=2", "the controller `tuned` is not used"),
        ("tsc/finetune", "model.messages=3", "model.weights sets the architecture"),
    ],
)
def test_train_and_sweep_refuse_unread_override(tmp_path, config, overrides, reason):
    flags = [f"--config.{override}" for override in overrides.split()]
    flags[:0] = ["--config.data.path=unsplit"] * config.startswith("detect")
    key = overrides.split()[-1].partition("=")[0]
    for command in (["train"], ["sweep", "--seeds=2", "--list"]):
        process = run_cli(*command, f"--config={config}", f"--workdir={tmp_path / 'run'}", *flags)
        [line] = process.stderr.splitlines()
        assert process.returncode == 2
        assert f"{key} has no effect, because {reason}" in line
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "command",
    [
        "tsc evaluate town:1 --controller=fixed --config.paper.phase_s=9",
        "tsc evaluate paper --controller=fixed --config.tuning.episodes=2",
        "tsc inspect paper --config.faults.dead=0.5",
        "detect summary --config=detect/yolov5s --config.model.attention_mode=add",
        "detect summary --config=detect/yolov5s --config.train.epochs=3",
        "detect evaluate unsplit --model=detector --config.data.split_seed=1",
        "detect evaluate images --model=detector --config.data.memory_gb=2",
        "detect predict images --model=detector --out=unused --config.events.min_s=1",
        "detect evaluate images --model=detector --config.data.split_seed=1",
    ],
)
def test_other_commands_refuse_unread_override(command):
    process = run_cli(*command.split())
    assert process.returncode == 2
    assert f"{command.split()[-1].partition('=')[0]} has no effect" in process.stderr


@pytest.mark.parametrize(
    ("config", "overrides"),
    [
        ("detect/eca_5", {"model.attention_form": "dense", "model.attention_reduction": "8"}),
        ("detect/quickstart", {"data.path": "unsplit", "data.split_seed": "1"}),
        ("detect/finetune", {"model.weights": "detector", "train.frozen_layers": "2"}),
        ("tsc/network", {"nfqi.full_rate_signals": "16", "replay.round_exploration": "0.5"}),
        ("tsc/paper", {"tuning.episodes": "2", "paper.phase_s": "9", "model.neighbours": "both"}),
    ],
)
def test_override_that_is_read_is_accepted(config, overrides):
    assert (
        describe_unread_settings([config_loader.resolve_config(config, overrides)], overrides) == []
    )


@pytest.mark.parametrize(
    ("config", "first", "second", "reason"),
    [
        ("detect/yolov5s", {}, {"model.attention_form": "dense"}, "model.attention_at is empty"),
        ("detect/yolov5s", {}, {"data.split_seed": 1}, "images already has a val split"),
        ("detect/yolov5s", {}, {"train.frozen_layers": 9}, "model.weights is empty"),
        ("detect/yolov5s", {}, {"events.min_s": 2.0}, "events.min_s=0.3 and events.min_s=2.0"),
        ("detect/yolov5s", {}, {"train.ema_decay": 0.999}, "train.ema_decay=0.9999 and"),
        ("detect/yolov5s", {}, {"evaluation.every_epochs": 1}, "give the same results"),
        ("detect/yolov5s", {}, {"data.classes": CLASSES}, "give the same results"),
        ("detect/yolov5s", {"augment.mosaic": 0.0}, {"train.plain_share": 1.0}, "augment.mosaic"),
        ("detect/yolov5s", LOW_MAX_RATIO, LOW_MAX_RATIO | KEEP_ANCHORS, "model.anchors='fit' and"),
        (
            "detect/eca_5",
            {"model.attention_form": "dense", "model.attention_reduction": 200},
            {"model.attention_form": "dense", "model.attention_reduction": 400},
            "model.attention_reduction=200 and",
        ),
        ("detect/eca_6", {}, {"model.attention_at": (20, 17, 13)}, "give the same results"),
        (
            "detect/yolov5s",
            STORED_DETECTOR | {"model.attention_at": (2, 23), "train.frozen_layers": 23},
            STORED_DETECTOR | {"model.attention_at": (2, 23), "train.frozen_layers": 24},
            "train.frozen_layers=23 and train.frozen_layers=24",
        ),
        ("tsc/pretrain", {}, {"nfqi.full_rate_signals": 16}, "scenario is towns"),
        ("tsc/paper", {}, {"nfqi.full_rate_signals": 6}, "give the same results"),
        ("tsc/paper", {}, {"nfqi.k": 3}, "their settings are equal"),
        ("tsc/paper", {}, {"nfqi.round_updates": 500}, "nfqi.round_updates=1000 and"),
        ("tsc/paper", {}, {"validation.episodes": 3}, "validation.episodes=10 and"),
        ("tsc/paper", {}, {"timing.decision_s": 4.5}, "give the same results"),
        ("tsc/paper", {}, {"sumo.workers": 1}, "sumo.workers=0 and sumo.workers=1"),
        ("tsc/paper", {}, {"protocol": "paper", "timing.decision_s": 5.0}, "the same results"),
        ("tsc/network", {}, {"nfqi.batch_size": 62}, "nfqi.batch_size=64 and"),
        ("tsc/network", {"replay.most_episodes": 0}, {"replay.most_episodes": 99}, "the same"),
    ],
)
def test_sweep_refuses_variants_that_cannot_differ(tmp_path, config, first, second, reason):
    flags = ["--config.data.path=images"] * config.startswith("detect")
    process = list_sweep(tmp_path, config, {"a": first, "b": second}, *flags)
    assert process.returncode == 2
    assert "the variants a and b cannot differ" in process.stderr
    assert reason in process.stderr


@pytest.mark.parametrize(
    ("config", "first", "second"),
    [
        ("detect/yolov5s", ECA, ECA | {"model.attention_form": "dense"}),
        ("detect/yolov5s", {}, {"train.ema_decay": 0.9}),
        ("detect/yolov5s", STORED_DETECTOR, STORED_DETECTOR | {"train.frozen_layers": 2}),
        ("detect/yolov5s", {}, KEEP_ANCHORS),
        ("detect/yolov5s", {}, {"data.classes": CLASSES[:1]}),
        ("detect/eca_5", {}, {"model.attention_kernel": 5}),
        ("tsc/network", {}, {"nfqi.round_updates": 500}),
        ("tsc/paper", {}, {"nfqi.full_rate_signals": 7}),
        ("tsc/paper", {"model.width": 8}, {"model.width": 8, "model.kind": "shared"}),
        ("tsc/network", {}, {"nfqi.batch_size": 60}),
    ],
)
def test_sweep_accepts_variants_that_differ(tmp_path, config, first, second):
    flags = ["--config.data.path=images"] * config.startswith("detect")
    process = list_sweep(tmp_path, config, {"a": first, "b": second}, *flags)
    assert process.returncode == 0, process.stderr


def test_sweep_refuses_unread_setting_beside_one_that_is_read(tmp_path):
    process = list_sweep(tmp_path, "tsc/paper", [{}, {"nfqi.k": 1, "model.width": 8}])
    assert process.returncode == 2
    assert "model.width has no effect, because model.kind is gcnn" in process.stderr


def test_sweep_accepts_override_only_if_a_variant_reads_it(tmp_path):
    variants = [{}, {"model.kind": "shared"}]
    assert list_sweep(tmp_path, "tsc/paper", variants, "--config.model.width=8").returncode == 0
    variants[1]["model.width"] = 16
    assert list_sweep(tmp_path, "tsc/paper", variants, "--config.model.width=8").returncode == 2


def test_unread_setting_in_config_file_gives_warning(tmp_path):
    source = Path("sweep.py").read_text().replace("hidden=(2,)", "hidden=(2,), width=8")
    (tmp_path / "custom.py").write_text(source)
    flags = f"--config={tmp_path / 'custom.py'}", f"--workdir={tmp_path / 'out'}", "--list"
    process = run_cli("sweep", *flags)
    assert process.returncode == 0
    assert "warning: model.width has no effect" in process.stderr


def test_existing_run_and_sweep_with_unread_override_still_open(tmp_path, capsys):
    command = Path("printed/pretrain.command").read_text().split()
    process = run_cli(*command, "--config.nfqi.full_rate_signals=0", "--json")
    assert "warning: nfqi.full_rate_signals has no effect" in process.stderr
    assert json.loads(process.stdout)["updates"] == 2
    plan = build_plan("sweep.py", {"model.width": "32"}, 0, Path("sweep"))
    assert len(plan.runs) == 4
    assert "warning: model.width has no effect" in capsys.readouterr().err
