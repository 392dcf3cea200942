"""Detection through the command line and `launch.load`, on one small run on synthetic images."""

import json
import shutil

import chex
import jax
import numpy as np
import pytest
from PIL import Image

import detect
import launch
from detect.data.formats.discovery import read_labels
from launch.config_loader import resolve_config
from launch.runs import checkpoints, sweep_directory
from tests.helpers import TRAIN_DETECTOR, run_json
from tests.image_datasets import LFS_POINTER, open_test_dataset, write_file, write_yolo_dataset

DATA = "synthetic:cabins"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return open_test_dataset(DATA, tmp_path_factory.mktemp("dataset"))


@pytest.fixture(scope="module")
def samples_by_split():
    return read_labels(DATA).splits


@pytest.fixture(scope="module")
def stored_result(detector_run):
    return json.loads((detector_run / "result.json").read_text())


def test_training_learns_and_saves_figures(detector_run, stored_result):
    assert stored_result["map50"] > 0.6
    figure_names = {path.stem for path in (detector_run / "figures").iterdir()}
    assert figure_names == {
        "learning_curves", "precision_recall", "confusion", "training_batch", "feature_maps"
    }  # fmt: skip


def test_moved_run_reproduces_its_scores(detector_run, stored_result, tmp_path, capsys):
    moved_run = shutil.copytree(detector_run, tmp_path / "moved")
    scores, _ = run_json(capsys, "detect", "evaluate", DATA, f"--model={moved_run}")
    for key in ("map50", "map50_95", "precision", "recall"):
        assert scores[key] == stored_result[key]


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_half_precision_changes_map_slightly(detector_run, stored_result, capsys, precision):
    flags = f"--model={detector_run}", f"--config.prediction.precision={precision}"
    scores, _ = run_json(capsys, "detect", "evaluate", DATA, *flags)
    assert 0 < abs(scores["map50_95"] - stored_result["map50_95"]) < 0.02


def test_resumed_run_equals_uninterrupted_run(detector_run, tmp_path, capsys):
    resumed_run = shutil.copytree(detector_run, tmp_path / "resumed")
    shutil.rmtree(resumed_run / "checkpoints/12")
    (resumed_run / "result.json").unlink()
    _, stderr = run_json(capsys, *TRAIN_DETECTOR, f"--workdir={resumed_run}")
    assert "resuming from epoch 11" in stderr
    chex.assert_trees_all_equal(*map(checkpoints.load_latest, (resumed_run, detector_run)))
    expected_metrics = (detector_run / "metrics.jsonl").read_text()
    assert (resumed_run / "metrics.jsonl").read_text() == expected_metrics


def test_bfloat16_fine_tuning_updates_only_unfrozen_layers(detector_run, dataset):
    overrides = {
        "model.weights": str(detector_run),
        "data.size": "64",
        "train.epochs": "1",
        "train.frozen_layers": "21",
        "train.precision": "bfloat16",
        "train.optimiser": "sgd",
    }
    pretrained = launch.load(detector_run).weights
    config = resolve_config("detect/finetune", overrides)
    experiment = detect.Experiment.create(config, dataset, pretrained)
    assert experiment.initial_weights.architecture == pretrained.architecture
    state, metrics = detect.advance(experiment, detect.init(experiment))
    chex.assert_tree_all_finite(metrics)
    for collection, modules in experiment.get_ema_weights(state).variables.items():
        is_equal = jax.tree.map(np.array_equal, modules, pretrained.variables[collection])
        updated_names = {name for name in modules if not all(jax.tree.leaves(is_equal[name]))}
        updated_layers = {name for name in updated_names if not name.startswith("head")}
        assert updated_layers == {"layer_21", "layer_23"}
        assert {array.dtype for array in jax.tree.leaves(modules)} == {np.dtype("float32")}


def test_freezing_stops_at_first_randomly_initialized_layer(detector_run, dataset):
    overrides = {"model.weights": str(detector_run), "model.attention_at": "2"}
    config = resolve_config("detect/finetune", overrides)
    experiment = detect.Experiment.create(config, dataset, launch.load(detector_run).weights)
    assert experiment.train_config.frozen_modules == ("layer_0", "layer_1")


def test_predict_outputs_boxes_in_source_image_coordinates(detector_run, dataset, tmp_path, capsys):
    split = dataset.split("val")
    index = [len(ground_truth.classes) for ground_truth in split.ground_truths].index(2)
    image, ground_truth = split.picture(index), split.ground_truths[index]
    source, output_directory = tmp_path / "in", tmp_path / "out"
    (source / "nested").mkdir(parents=True)
    image.save(source / "a.png")
    image.resize((1024, 768)).save(source / "nested/a.JPG")
    write_file(source / "corrupt.jpg", "x")
    arguments = "detect", "predict", source, f"--model={detector_run}", f"--out={output_directory}"

    result, stderr = run_json(capsys, *arguments, "--min-score=0.05", status=2)
    assert result["images"] == 2
    assert stderr == f"roadjax: {source}/corrupt.jpg: the file is not an image\n"
    lines = (output_directory / "detections.jsonl").read_text().splitlines()
    box, upscaled_box = (json.loads(line)["boxes"][0] for line in lines)
    np.testing.assert_allclose(np.divide(upscaled_box["xyxy"], 4), box["xyxy"], atol=2)
    label_index = ground_truth.classes.tolist().index(split.classes.index(box["class"]))
    expected_xyxy = ground_truth.boxes_xyxy[label_index]
    centers = (np.reshape(xyxy, (2, 2)).mean(0) for xyxy in (box["xyxy"], expected_xyxy))
    np.testing.assert_allclose(*centers, atol=8)  # box sizes are inaccurate after 12 epochs
    assert Image.open(output_directory / "nested/a.JPG").size == (1024, 768)
    assert "not empty" in run_json(capsys, *arguments, status=2)[1]


@pytest.fixture
def cropped_images(dataset):
    """Eleven images with four aspect ratios."""
    crops = [(0, 0, 256, 192), (0, 0, 256, 132), (60, 0, 200, 192), (40, 0, 232, 192)]
    return [dataset.split("val").picture(index).crop(crops[index % 4]) for index in range(11)]


def test_aspect_ratios_share_one_program_and_size_hint_changes_no_box(
    detector_run, cropped_images, caplog
):
    detector = launch.load(detector_run)
    detector.config.prediction.min_score = 0.05
    expected = [detector(np.array(cropped_images[0]))]
    with jax.log_compiles():
        expected += map(detector, cropped_images[1:])
        chex.assert_trees_all_equal(list(detector.stream(cropped_images)), expected)
    assert "Compiling" not in caplog.text
    assert sum(len(detections.scores) for detections in expected) > 5
    with jax.log_compiles():  # the hint matches one of the four aspect ratios
        hinted = list(detector.stream(cropped_images, sizes_wh=[cropped_images[1].size]))
    assert caplog.text.count("Compiling") == 1
    chex.assert_trees_all_close(hinted, expected, atol=1e-3)


def test_partial_last_batch_does_not_recompile_on_accelerator(
    detector_run, cropped_images, monkeypatch, caplog
):
    monkeypatch.setattr("detect.inference.detector._is_cpu_backend", lambda: False)
    detector = launch.load(detector_run)
    detector.config.prediction.update(batch_size=4, min_score=0.05)
    with jax.log_compiles():
        batched = list(detector.stream(cropped_images))
    assert caplog.text.count("Compiling") == 1
    assert sum(len(detections.scores) for detections in batched) > 5
    chex.assert_trees_all_close(batched, list(map(detector, cropped_images)), atol=1e-3)


def test_evaluate_on_unsplit_data_excludes_training_images(
    detector_run, samples_by_split, tmp_path, capsys
):
    for index, sample in enumerate(samples_by_split["train"][:4] + samples_by_split["val"][:3]):
        write_file(tmp_path / f"data/{index}.png", sample.read_bytes())
        write_file(tmp_path / f"data/{index}.txt", "phone .5 .5 .2 .2")
    arguments = "detect", "evaluate", tmp_path / "data", f"--model={detector_run}"
    assert run_json(capsys, *arguments)[0]["images"] == 3
    assert "trained on 4 of these 7" in run_json(capsys, *arguments, "--split=all")[1]


def test_evaluate_matches_classes_by_case_insensitive_name(
    detector_run, stored_result, samples_by_split, tmp_path, capsys
):
    class_ids = {"phone": 4, "drinking": 1}
    for index, sample in enumerate(samples_by_split["val"]):
        lines = []
        for box in sample.boxes:
            min_xy, max_xy = np.reshape(box.xyxy, (2, 2)) / (256, 192)
            row = [class_ids[box.class_name], *(min_xy + max_xy) / 2, *max_xy - min_xy]
            lines.append(" ".join(map(str, row)))
        write_file(tmp_path / f"val/{index:02}.png", sample.read_bytes())
        write_file(tmp_path / f"val/{index:02}.txt", "\n".join(lines))
    write_file(tmp_path / "data.yaml", "val: val\nnames: {0: face, 1: Drinking, 4: phone}")
    scores, _ = run_json(capsys, "detect", "evaluate", tmp_path, f"--model={detector_run}")
    assert scores["classes"]["Drinking"] == stored_result["classes"]["drinking"]
    assert scores["unscored_classes"] == ["face"]


def test_inspect_lists_every_problem_and_fails_on_errors(tmp_path, capsys):
    root = write_yolo_dataset(tmp_path / "data")
    result, _ = run_json(capsys, "detect", "inspect", root)
    counts = {name: (split["images"], split["boxes"]) for name, split in result["splits"].items()}
    assert (result["classes"], counts) == (["cup", "phone"], {"train": (3, 3), "val": (1, 1)})
    assert result["box_sizes"]["cup"][1] == pytest.approx((20 + 800**0.5) / 2 / 80)
    assert [Image.open(path).format for path in result["figures"]] == ["PNG"] * 2
    (root / "labels/train/c.txt").unlink()
    write_file(root / "labels/train/b.txt", "\n0 1 2\n7 .5 .5 .1 .1")
    result, stderr = run_json(capsys, "detect", "inspect", root, status=2)
    problems = [
        (problem["where"].rpartition("/")[2], problem["fatal"]) for problem in result["problems"]
    ]
    assert problems == [("b.txt:2", True), ("b.txt:3", True), ("c.png", False)]
    assert "b.txt:2" in stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --config=detect/eca_5", "data.path is empty"),
        ("train --config=detect/eca_5 --config.data.path=missing", "no dataset at missing"),
        ("train --config=detect/finetune", "model.weights is ''"),
        ("train --config=detect/eca_5 --config.data.size=100", "multiple of 32"),
        ("train --config=detect/eca_5 --config.model.attention_at=3", "C3 layers"),
        ("train --config=detect/eca_5 --config.train.epoch=3", "did you mean train.epochs"),
        ("detect summary --config=tsc/paper", "must have detect"),
        ("detect evaluate synthetic:cabins --model=none.pt", "no weights at none.pt"),
        ("detect evaluate synthetic:cabins --model=RUN --split=test", "no test split"),
        ("tsc evaluate paper --controller=RUN", "is a run of detect"),
    ],
)
def test_user_error_prints_one_line(detector_run, tmp_path, capsys, command, message):
    arguments = command.replace("RUN", str(detector_run)).split()
    if arguments[0] == "train":
        arguments.append(f"--workdir={tmp_path / 'new'}")
    _, stderr = run_json(capsys, *arguments, status=2)
    assert message in stderr
    assert stderr.count("\n") == 1
    assert not (tmp_path / "new").exists()


def test_sweep_measures_timed_structures_once(detector_run, stored_result, tmp_path, capsys):
    config_path = write_file(
        tmp_path / "config.py",
        "import launch\nfrom launch.settings import load\n"
        "get_config = lambda: load('detect/quickstart')[0]\n"
        "timed = {'plain': {'model.attention_at': ()}, 'eca': {}}\n"
        "get_sweep = lambda: launch.Sweep(timed=timed)",
    )
    workdir = tmp_path / "sweep"
    shutil.copytree(detector_run, workdir / "runs/base/seed_0")
    empty_record = sweep_directory.SweepRecord(1, "detect", "", {}, [], "", "", {}, [])
    sweep_directory.write_record(workdir, empty_record)
    arguments = "sweep", f"--config={config_path}", *TRAIN_DETECTOR[2:], f"--workdir={workdir}"

    tables = run_json(capsys, *arguments)[0]["tables"]
    assert tables["results"]["mAP50"]["base"]["mean"] == stored_result["map50"]
    costs = tables["costs"]
    parameter_counts = costs["Parameters"]
    assert parameter_counts["plain"] > parameter_counts["eca"] == stored_result["fused_parameters"]
    stage_times_ms = [
        costs[f"{stage} (ms)"]["eca"]["mean"] for stage in ("Pre-processing", "Inference", "NMS")
    ]
    assert min(stage_times_ms) > 0
    assert sum(stage_times_ms) == pytest.approx(costs["Total (ms)"]["eca"]["mean"])
    assert "timing" not in run_json(capsys, *arguments)[1]


def test_confusion_matrix_counts_the_boxes_that_predict_outputs(
    detector_run, dataset, samples_by_split, tmp_path, capsys
):
    for index, sample in enumerate(samples_by_split["val"]):
        write_file(tmp_path / f"images/{index:02}.png", sample.read_bytes())
    flags = f"--model={detector_run}", "--min-score=0.05"
    scores, _ = run_json(capsys, "detect", "evaluate", DATA, *flags)
    output_flag = f"--out={tmp_path / 'out'}"
    predicted, _ = run_json(capsys, "detect", "predict", tmp_path / "images", output_flag, *flags)
    counts = np.array(scores["confusion"]["counts"])
    for index, name in enumerate(dataset.classes):
        class_scores = scores["classes"][name]
        assert counts[:, index].sum() == predicted["boxes"][name]
        assert class_scores["precision"] == counts[index, index] / predicted["boxes"][name]
        assert class_scores["recall"] == counts[index, index] / class_scores["boxes"] > 0


def test_lfs_pointers_in_a_checkpoint_are_identified(detector_run, tmp_path, capsys):
    run = shutil.copytree(detector_run, tmp_path / "run")
    for path in run.glob("checkpoints/*/*/ocdbt.process_0/d/*"):
        write_file(path, LFS_POINTER)
    _, stderr = run_json(capsys, "detect", "evaluate", DATA, f"--model={run}", status=2)
    assert "is a Git LFS pointer" in stderr
