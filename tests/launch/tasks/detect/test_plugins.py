"""A network with a user's block and box loss: one training step, and the commands that load it."""

import contextlib

import chex
import jax
import msgspec
import numpy as np
import onnxruntime
import pytest

import detect
import detect.training
import launch
from detect.inference.detector import predict_candidates
from detect.models.weights import Weights, resolve_architecture
from detect.models.yolov5 import create_model, infer_variable_shapes
from detect.ops.anchors import COCO_ANCHORS_WH
from launch.cache import get_cache_directory
from launch.config_loader import resolve_config
from launch.errors import UsageError
from launch.plugins import load_plugins
from launch.plugins.storage import store_plugins
from launch.runs import checkpoints, run_files
from launch.tasks.detect.models import DETECTOR_FILE, DetectorMetadata
from tests.golden.test_detector import FAST_COMPILATION
from tests.helpers import run_cli, run_json

PLUGIN_SOURCE = """
import flax.linen as nn

class Gate(nn.Module):
    channel_count: int
    hidden_size: int = 2

    @nn.compact
    def __call__(self, x):
        hidden = nn.BatchNorm(use_running_average=False)(nn.Dense(self.hidden_size)(x))
        hidden = nn.Dropout(0.5, deterministic=False)(hidden)
        return x * nn.softmax(hidden.sum(-1, keepdims=True), axis=(1, 2))

def compute_constant_loss(predicted_xywh, target_xywh, value):
    return 0 * predicted_xywh.sum() + value
"""
OVERRIDES = {
    "data.path": "synthetic:cabins",
    "data.size": "64",
    "model.width": "0.0625",
    "model.anchors": "keep",
    "model.attention_at": "2,4,6,8,13,17,20,23",  # few layers compile quickly
    "model.attention_per_layer": "mine.py:Gate,eca,eca,eca,eca,eca,eca,mine.py:Gate",
    "loss.box_form": "mine.py:compute_constant_loss",
    "train.precision": "bfloat16",
    "train.batch_size": "2",
    "train.optimiser": "adamw",
    "options.hidden_size": "3",
    "options.value": "7.0",
}


def write_run(directory, overrides):
    """Writes the files that loading a run reads, with sampled weights, and returns the weights."""
    config = resolve_config(None, overrides, "detect")
    architecture, plugins = resolve_architecture(config.model, None), load_plugins(config)
    rng, classes = np.random.default_rng(0), ("phone", "drinking")
    variables = jax.tree.map(
        lambda x: rng.uniform(-0.3 if x.ndim > 1 else 0.5, 0.3 if x.ndim > 1 else 1, x.shape),
        infer_variable_shapes(create_model(architecture, len(classes), plugins)),
    )
    variables = jax.tree.map(np.float32, variables)
    directory.mkdir()
    record = {"format": run_files.FORMAT, "config": config.to_dict(), "inputs": ""}
    run_files.write_json(directory / run_files.CONFIG_FILE, record)
    metadata = msgspec.to_builtins(DetectorMetadata(architecture, classes, 64))
    run_files.write_json(directory / DETECTOR_FILE, metadata)
    (directory / run_files.METRICS_FILE).touch()
    checkpoints.save_state(directory, 1, {"average": variables, "anchors_wh": COCO_ANCHORS_WH})
    store_plugins(config, directory)
    return Weights(architecture, classes, 64, COCO_ANCHORS_WH, variables, plugins)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plugins")
    (directory / "mine.py").write_text(PLUGIN_SOURCE)
    return directory


@pytest.fixture(scope="module")
def weights(directory):
    with contextlib.chdir(directory):
        return write_run(directory / "run", OVERRIDES)


def test_step_uses_box_loss_and_updates_only_unfrozen_block(weights):
    config = resolve_config(None, OVERRIDES | {"train.frozen_layers": "23"}, "detect")
    dataset = detect.open_dataset(config.data, get_cache_directory())
    experiment = detect.Experiment.create(config, dataset, pretrained=weights)
    step = jax.jit(detect.training.step, compiler_options=FAST_COMPILATION)
    batches = experiment.input_pipeline.get_batches(0)
    state, metrics = step(experiment.train_config, detect.init(experiment), batches)
    # Each stride with a matched anchor contributes the constant once.
    assert round(float(metrics["loss/box"]) / (config.loss.box * 7), 4) in (1, 2, 3)
    for variables in (state.variables, state.ema_variables):
        for name, initial in weights.variables.items():
            chex.assert_trees_all_equal(variables[name]["attention_2"], initial["attention_2"])
            old, new = (x["attention_23"]["BatchNorm_0"] for x in (initial, variables[name]))
            assert all(np.any(old[key] != new[key]) for key in old)


@pytest.mark.parametrize(
    "command",
    [
        "evaluate synthetic:cabins --model=run",
        "export --model=run --out=unused.onnx",
        "summary --config=detect/finetune --config.model.weights=run",
    ],
)
def test_command_requires_trust_for_block_but_not_for_box_loss(command, directory, weights):
    result = run_cli("detect", *command.split(), cwd=directory)
    assert result.returncode == 2
    assert "needs the plug-in mine.py:Gate, and" in result.stderr
    assert "--trust-code" in result.stderr


def test_run_whose_only_plugin_is_box_loss_loads_without_trust(directory):
    with contextlib.chdir(directory):
        write_run(directory / "loss", OVERRIDES | {"model.attention_per_layer": ""})
    assert launch.load(directory / "loss").classes == ("phone", "drinking")


def test_summary_uses_stored_block_with_stored_options(directory, weights, capsys):
    flags = "--config=detect/finetune", f"--config.model.weights={directory / 'run'}"
    summary, _ = run_json(capsys, "detect", "summary", *flags, "--trust-code")
    expected = {"name": "attention_2", "kind": "mine.py:Gate", "fused_parameters": 8 * 3 + 3 * 3}
    assert expected in summary["modules"]


def test_fine_tuning_names_flags_for_inherited_plugin(directory, weights):
    overrides = {"data.path": "synthetic:cabins", "model.weights": str(directory / "run")}
    config = resolve_config("detect/finetune", overrides)
    check_config = launch.task.get_task("detect").create_config_checker(
        checkpoints.load_trained_state
    )
    with pytest.raises(UsageError, match=f"per_layer={OVERRIDES['model.attention_per_layer']}, "):
        check_config(config)


def test_exported_block_runs_in_inference_mode(directory, weights, capsys):
    path = directory / "model.onnx"
    flags = f"--model={directory / 'run'}", f"--out={path}", "--min-score=0", "--trust-code"
    run_json(capsys, "detect", "export", *flags)
    pixels = np.random.default_rng(0).integers(256, size=(1, 64, 96, 3), dtype=np.uint8)
    _, scores, _ = onnxruntime.InferenceSession(path).run(None, {"pixels": pixels})
    detector = launch.load(directory / "run", trust_code=True)
    predict = jax.jit(predict_candidates, static_argnums=0, compiler_options=FAST_COMPILATION)
    _, candidate_scores = predict(weights.model, detector.variables, COCO_ANCHORS_WH, pixels)
    errors = np.abs(scores[:, None] - np.ravel(candidate_scores)).min(1)
    assert len(scores) > 10
    assert errors.max() < 1e-5
    assert scores[0] == pytest.approx(float(candidate_scores.max()), abs=1e-5)
