"""Label files with extra columns, without boxes, or without their contents."""

import json
import re

import pytest

import detect
from tests.image_datasets import (
    EXPECTED_BOXES,
    LFS_POINTER,
    get_report_boxes,
    open_test_dataset,
    validate_dataset,
    write_coco_dataset,
    write_file,
    write_labelme_dataset,
    write_voc_dataset,
    write_yolo_dataset,
)


@pytest.mark.parametrize(
    "row",
    [
        *(f"0 0.5 0.5 0.5 0.5 {track_id}" for track_id in ("0", "1", "7", "-1", "1234", "7.0")),
        "0 0,5 0,5 0,5 0,5 12",
        "0 0.25 0.25 0.75 0.25 0.75 0.75 0.25 0.75 0",
        "0 0.25 0.25 0.75 0.4 0.5 0.75 31",
    ],
)
def test_track_id_is_ignored(tmp_path, row):
    write_file(write_yolo_dataset(tmp_path) / "labels/val/d.txt", row)
    report = validate_dataset(tmp_path)
    assert (get_report_boxes(report), report.problems) == (EXPECTED_BOXES, ())


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0 0.5 0.5 0.5 0.5 0.87", "0.87, is not an integer track id.*confidence"),
        ("0 0.5 0.5 0.5 0.5 1.0", "1.0, is not an integer track id"),
        ("0 0.25 0.25 0.75 0.4 0.5 0.75 0.9", "0.9, is not an integer track id"),
        ("0 0.5 0.5 0.5 0.5 0.87 7", "a confidence and a track id"),
        ("0 0.5 0.5 0.5 0.5 0.4 0.4 2", "keypoints, or a polygon with a track id"),
    ],
)
def test_confidence_or_ambiguous_column_is_an_error(tmp_path, row, message):
    write_file(write_yolo_dataset(tmp_path) / "labels/val/d.txt", row)
    [problem] = validate_dataset(tmp_path).problems
    assert problem.is_fatal
    assert re.search(rf"d\.txt:1: .*{message}", str(problem))


def test_row_ending_in_1_is_a_triangle_unless_every_row_does(tmp_path):
    write_file(
        write_yolo_dataset(tmp_path) / "labels/val/d.txt", row := "0 0.5 0.5 0.25 0.25 0.75 1"
    )
    assert get_report_boxes(validate_dataset(tmp_path))["val"] == [[("cup", (20, 10, 60, 40))]]
    for path in tmp_path.glob("labels/train/*"):
        write_file(path, row)
    [problem] = validate_dataset(tmp_path).problems
    assert "a triangle, or a box with a confidence and a track id" in problem.cause


def remove_boxes(path):
    if path.suffix == ".json":
        write_file(
            path, json.dumps(json.loads(path.read_text()) | {"annotations": [], "shapes": []})
        )
    else:
        write_file(path, {".txt": "\r\n", ".xml": "<annotation/>"}[path.suffix])


@pytest.mark.parametrize(
    ("write_dataset", "pattern", "file_count"),
    [
        (write_yolo_dataset, "*.txt", 4),
        (write_voc_dataset, "*.xml", 4),
        (write_coco_dataset, "*.json", 2),
        (write_labelme_dataset, "*.json", 4),
    ],
)
def test_empty_label_files_are_counted(tmp_path, write_dataset, pattern, file_count):
    for path in write_dataset(tmp_path / "data").rglob(pattern):
        remove_boxes(path)
    message = f"{file_count} label files were found and all are empty"
    with pytest.raises(detect.InputError, match=message):
        open_test_dataset(tmp_path / "data", tmp_path)


@pytest.mark.parametrize(
    ("write_dataset", "pattern"),
    [
        (write_yolo_dataset, "d.png"),
        (write_yolo_dataset, "d.txt"),
        (write_yolo_dataset, "data.yaml"),
        (write_voc_dataset, "d.xml"),
        (write_voc_dataset, "val.txt"),
        (write_coco_dataset, "instances_val2017.json"),
        (write_labelme_dataset, "d.json"),
        (write_labelme_dataset, "*.*"),
    ],
)
def test_lfs_pointer_is_reported(tmp_path, write_dataset, pattern):
    paths = [
        write_file(path, LFS_POINTER) for path in write_dataset(tmp_path / "data").rglob(pattern)
    ]
    with pytest.raises(detect.InputError, match=r"Git LFS pointer.*`git lfs pull`") as raised:
        open_test_dataset(tmp_path / "data", tmp_path)
    assert any(str(raised.value).startswith(f"{path}: ") for path in paths)


def test_lfs_pointer_in_place_of_one_coco_split_is_reported(tmp_path):
    (write_coco_dataset(tmp_path) / "annotations/instances_val2017.json").unlink()
    write_file(tmp_path / "annotations/val.json", LFS_POINTER)
    with pytest.raises(detect.InputError, match=r"val\.json: it is a Git LFS pointer"):
        validate_dataset(tmp_path)


def test_utf16_yaml_is_reported(tmp_path):
    path = write_yolo_dataset(tmp_path) / "data.yaml"
    write_file(path, path.read_text().encode("utf-16"))
    with pytest.raises(detect.InputError, match=r"data\.yaml:1: the file is not UTF-8"):
        validate_dataset(tmp_path)


@pytest.mark.parametrize(
    ("write_dataset", "suffix", "target"),
    [
        (write_labelme_dataset, "", ""),
        (write_labelme_dataset, "", "data.yaml"),
        (write_coco_dataset, "2017", ""),
    ],
)
def test_yaml_without_yolo_labels_splits_another_format(tmp_path, write_dataset, suffix, target):
    yaml_text = f"names: [cup, phone]\ntrain: val{suffix}\nval: train{suffix}\n"
    write_file(write_dataset(tmp_path) / "data.yaml", yaml_text)
    report = validate_dataset(tmp_path / target)
    assert get_report_boxes(report) == {
        "train": EXPECTED_BOXES["val"],
        "val": EXPECTED_BOXES["train"],
    }
    assert report.problems == ()


@pytest.mark.parametrize("write_dataset", [write_labelme_dataset, write_voc_dataset])
def test_yaml_that_selects_no_image_is_ignored_unless_given(tmp_path, write_dataset):
    write_file(
        write_dataset(tmp_path) / "data.yaml", "names: [cup, phone]\ntrain: converted/images\n"
    )
    assert get_report_boxes(validate_dataset(tmp_path)) == EXPECTED_BOXES
    assert "does not exist" in validate_dataset(tmp_path / "data.yaml").problems[0].cause


@pytest.mark.parametrize(
    ("write_dataset", "path", "old", "new"),
    [
        (write_yolo_dataset, "data.yaml", "phone", "''"),
        (write_yolo_dataset, "data.yaml", "[cup, phone]", "\n  0: cup\n  1:"),
        (write_coco_dataset, "annotations/instances_train2017.json", "phone", " "),
    ],
)
def test_empty_class_name_is_rejected(tmp_path, write_dataset, path, old, new):
    path = write_dataset(tmp_path / "data") / path
    write_file(path, path.read_text().replace(old, new))
    with pytest.raises(detect.InputError, match=r"(class 1|category 77) has an empty name"):
        open_test_dataset(tmp_path / "data", tmp_path)
