"""Which images count as new to a run that was fine-tuned from other runs."""

import hashlib
import json
import shutil

import pytest
from flax import serialization

from detect.data.formats.discovery import read_labels
from launch.config_loader import resolve_config
from launch.runs import run_files
from launch.task import Run
from launch.tasks.detect.commands import tables
from launch.tasks.detect.lineage import read_training_images
from launch.tasks.detect.models import load_weights
from launch.tasks.detect.training import open_experiment
from tests.helpers import run_json
from tests.image_datasets import write_file


def write_unsplit_data(root, samples):
    write_file(root / "classes.txt", "phone\ndrinking")
    for index, sample in enumerate(samples):
        write_file(root / f"{index}.png", sample.read_bytes())
        write_file(root / f"{index}.txt", "phone .5 .5 .2 .2")
    return root


@pytest.fixture(scope="module")
def samples():
    """`detector_run` was trained on `train`, and not on `val`."""
    return read_labels("synthetic:cabins").splits


def store_fine_tuned_run(parent_run, data, run_directory, **overrides):
    """Stores a run's metadata with the parent's checkpoints, and returns the run's dataset."""
    overrides |= {"model.weights": str(parent_run), "data.path": str(data), "data.size": "96"}
    run = Run(resolve_config("detect/finetune", overrides), run_directory)
    shutil.copytree(parent_run, run_directory)
    with open_experiment([run]) as group:
        [trainer] = group.trainers
    record = run_files.read_record(parent_run) | {"config": run.config.to_dict()}
    run_files.write_json(run_directory / "config.json", record | {"inputs": trainer.data_digest})
    for name, document in trainer.json_files.items():
        run_files.write_json(run_directory / name, document)
    return trainer._experiment.dataset


def test_evaluate_excludes_images_of_deleted_ancestors(detector_run, samples, tmp_path, capsys):
    first_data = write_unsplit_data(tmp_path / "first", samples["val"][:5])
    second_data = write_unsplit_data(tmp_path / "second", samples["val"][5:10])
    datasets = [
        store_fine_tuned_run(detector_run, first_data, tmp_path / "child"),
        store_fine_tuned_run(tmp_path / "child", second_data, tmp_path / "grandchild"),
    ]
    shutil.rmtree(tmp_path / "child")
    data = write_unsplit_data(tmp_path / "all", samples["train"][:4] + samples["val"][:10])
    command = "detect", "evaluate", data, f"--model={tmp_path / 'grandchild'}"
    held_out_count = sum(len(dataset.split("val")) for dataset in datasets)
    assert run_json(capsys, *command)[0]["images"] == held_out_count
    result, _ = run_json(capsys, *command, "--split=all")
    assert result["trained_on_images"] == 14 - held_out_count
    assert f"trained on {14 - held_out_count} of these" in tables.format_scores(result)


def test_automatic_val_excludes_the_parents_training_images(detector_run, samples, tmp_path):
    data = write_unsplit_data(tmp_path / "data", samples["train"][:10] + samples["val"][:10])
    dataset = store_fine_tuned_run(
        detector_run, data, tmp_path / "run", **{"data.val_share": "0.6"}
    )
    parent_images = set(json.loads((detector_run / "trained_on.json").read_text()))
    held_out_images = {*dataset.holdout_pool.fingerprints} - {*dataset.split("train").fingerprints}
    assert held_out_images & parent_images
    assert {*dataset.split("val").fingerprints} == held_out_images - parent_images


def test_val_split_of_only_trained_images_causes_a_warning(detector_run, samples, tmp_path, capsys):
    data = write_unsplit_data(tmp_path / "data", samples["train"][:5])
    count = len(store_fine_tuned_run(detector_run, data, tmp_path / "run").split("val"))
    assert (
        f"warning: model.weights was trained on {count} of the {count}" in capsys.readouterr().err
    )


def store_run_without_lineage(parent_run, run_directory, weights_setting, fingerprints):
    """Stores a fine-tuned run as the first release did: without its ancestors' images."""
    shutil.copytree(parent_run, run_directory)
    (run_directory / "lineage.json").unlink(missing_ok=True)
    write_file(run_directory / "trained_on.json", json.dumps(fingerprints))
    record = run_files.read_record(run_directory)
    record["config"]["model"]["weights"] = weights_setting
    serialized = serialization.to_bytes(load_weights(parent_run).variables)
    record["inputs"] = "0" * 24 + hashlib.sha256(serialized).hexdigest()[:24]
    run_files.write_json(run_directory / "config.json", record)
    return run_directory


def test_run_without_lineage_inherits_from_ancestors_that_exist(detector_run, tmp_path, capsys):
    child = store_run_without_lineage(detector_run, tmp_path / "runs/b", str(detector_run), ["b"])
    grandchild = store_run_without_lineage(child, tmp_path / "runs/c", "runs/b", ["c"])
    parent_images = json.loads((detector_run / "trained_on.json").read_text())
    assert read_training_images(grandchild)[0] == {"b", "c", *parent_images}
    assert capsys.readouterr().err == ""
    shutil.rmtree(child)
    assert read_training_images(grandchild)[0] == {"c"}
    assert "descends from the run runs/b, which was moved" in capsys.readouterr().err
