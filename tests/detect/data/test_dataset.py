import os
import shutil

import pytest

import detect
from tests.image_datasets import (
    EXPECTED_BOXES,
    get_dataset_boxes,
    open_test_dataset,
    write_file,
    write_image,
    write_yolo_dataset,
)


def test_cache_is_reused_until_a_label_or_an_image_changes(tmp_path):
    root = write_yolo_dataset(tmp_path / "data")
    original = open_test_dataset(root, tmp_path)
    assert open_test_dataset(root, tmp_path).path == original.path

    write_file(root / "labels/val/d.txt", "1 0.5 0.5 0.5 0.5")
    with_new_label = open_test_dataset(root, tmp_path)
    assert get_dataset_boxes(with_new_label)["val"] == [[("phone", (20, 10, 60, 30))]]

    path = root / "images/val/d.png"
    stat = path.stat()
    os.utime(write_image(path, seed=1), ns=(stat.st_atime_ns, stat.st_mtime_ns))
    with_new_image = open_test_dataset(root, tmp_path)
    assert len({original.digest, with_new_label.digest, with_new_image.digest}) == 3
    copied_root = shutil.copytree(root, tmp_path / "copy")
    assert open_test_dataset(copied_root, tmp_path).digest == with_new_image.digest


def test_class_subset_keeps_every_image(tmp_path):
    root = write_yolo_dataset(tmp_path / "data")
    boxes = get_dataset_boxes(open_test_dataset(root, tmp_path, classes=("phone",)))
    assert boxes["train"] == [[("phone", (40, 10, 80, 40))], [("phone", (0, 0, 20, 10))], []]
    reordered = open_test_dataset(root, tmp_path, classes=("phone", "cup"))
    assert get_dataset_boxes(reordered) == EXPECTED_BOXES
    with pytest.raises(detect.InputError, match="'mug', but the classes are cup, phone"):
        open_test_dataset(root, tmp_path, classes=("mug",))


def test_automatic_split_is_seeded_and_stable_when_an_image_is_added(tmp_path):
    root, cache_directory = tmp_path / "data", tmp_path / "cache"
    for i in range(20):
        write_file(write_image(root / f"{i}.png", i).with_suffix(".txt"), "0 .5 .5 .2 .2")

    def read_indices(**settings):
        dataset = open_test_dataset(root, cache_directory, **settings)
        return {name: list(split.source_indices) for name, split in dataset.splits.items()}

    indices = read_indices()
    assert 1 <= len(indices["val"]) <= 8
    assert sorted(indices["train"] + indices["val"]) == indices["all"] == list(range(20))
    assert indices == read_indices() != read_indices(split_seed=1)

    before = open_test_dataset(root, cache_directory).splits
    write_file(write_image(root / "00.png", 99).with_suffix(".txt"), "")
    after = open_test_dataset(root, cache_directory).splits
    assert all({*before[name].fingerprints} <= {*after[name].fingerprints} for name in before)


@pytest.mark.parametrize(("val_path", "is_automatic"), [("images/val", False), ("images", True)])
def test_no_image_is_in_both_train_and_val(tmp_path, val_path, is_automatic):
    yaml_path = write_yolo_dataset(tmp_path / "data") / "data.yaml"
    write_file(yaml_path, f"train: images\nval: {val_path}\nnames: [a, b]")
    dataset = open_test_dataset(yaml_path, tmp_path)
    fingerprints = [*dataset.split("train").fingerprints, *dataset.split("val").fingerprints]
    assert len(fingerprints) == len(set(fingerprints)) == 4
    assert (dataset.holdout_pool is not None) == is_automatic
    assert "is also in train" in dataset.warnings[0].cause
