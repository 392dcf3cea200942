import json
import re
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import ExifTags, Image

import detect
from detect.data.formats.discovery import read_labels
from detect.data.labels import MAX_BOXES
from tests.image_datasets import (
    EXPECTED_BOXES,
    get_dataset_boxes,
    open_test_dataset,
    validate_dataset,
    write_coco_dataset,
    write_file,
    write_image,
    write_voc_dataset,
    write_yolo_dataset,
)


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_yolo_voc_and_coco_give_the_same_dataset(tmp_path):
    datasets = [
        open_test_dataset(write_dataset(tmp_path / write_dataset.__name__), tmp_path)
        for write_dataset in (write_yolo_dataset, write_voc_dataset, write_coco_dataset)
    ]
    for dataset in datasets:
        assert get_dataset_boxes(dataset) == EXPECTED_BOXES
        assert dataset.warnings == ()
        original = Image.open(tmp_path / "write_voc_dataset/JPEGImages/b.png")
        np.testing.assert_array_equal(dataset.split("train").picture(1), original)
    assert len({dataset.digest for dataset in datasets}) == 1


@pytest.mark.parametrize(
    "row",
    [
        "0 0.25 0.25 0.75 0.4 0.5 0.75",  # a polygon
        "\ufeff0\t0.5\t0.5  0.5 0.5\r\n\r\n",
        "cup,0.5,0.5,0.5,0.5",
        "0, 0.5, 0.5, 0.5, 0.5,",
        "0 0,5 0,5 0,5 0,5",
        "0;0,5;0,5;0,5;0,5",
        "0.0 5e-1 .5 0.5 0.5\n0 0.5 0.5 0.5 0.5\n1 0.2 0.2 0 0.1",  # a duplicate, and an empty box
    ],
)
def test_yolo_row_variants_give_the_same_box(tmp_path, row):
    write_file(write_yolo_dataset(tmp_path / "data") / "labels/val/d.txt", row)
    assert get_dataset_boxes(open_test_dataset(tmp_path / "data", tmp_path)) == EXPECTED_BOXES


@pytest.mark.parametrize(
    "text",
    [
        "train: ../images/train\nval: ../images/val\ntest: ../test\nnames: {0: cup, 1: phone}",
        "path: /missing\ntrain: [images/train]\nvalid: C:\\data\\images\\val\nnames: [cup, phone]",
        "train: train.txt\nval: images/val\ntest:\nnames: [cup, phone]",
    ],
)
def test_yaml_paths_from_other_machines_are_resolved(tmp_path, text):
    root = write_yolo_dataset(tmp_path / "data")
    write_file(
        root / "train.txt", "./images/train/a.png\r\nD:\\x\\images\\train\\b.png\r\n/x/c.png\r\n"
    )
    dataset = open_test_dataset(write_file(root / "data.yaml", text), tmp_path)
    assert get_dataset_boxes(dataset) == EXPECTED_BOXES


def test_yolo_without_yaml_takes_splits_from_directories_and_names_from_classes_txt(tmp_path):
    (write_yolo_dataset(tmp_path / "data") / "data.yaml").unlink()
    assert open_test_dataset(tmp_path / "data", tmp_path).classes == ("0", "1")
    write_file(tmp_path / "data/labels/classes.txt", "cup\nphone\n")
    assert get_dataset_boxes(open_test_dataset(tmp_path / "data", tmp_path)) == EXPECTED_BOXES


# file name: (function that writes a dataset, directory of the file in it)
LABEL_FILES = {
    "a.txt": (write_yolo_dataset, "labels/train"),
    "data.yaml": (write_yolo_dataset, "."),
    "a.xml": (write_voc_dataset, "Annotations"),
    "instances_val2017.json": (write_coco_dataset, "annotations"),
}


@pytest.mark.parametrize(
    ("file_name", "old", "new", "message"),
    [
        ("a.txt", "1 0.75", "1 x", r"a.txt:2: 'x' is not a number"),
        ("a.txt", "1 0.75", "1 nan", r"a.txt:2: 'nan' is not a number"),
        ("a.txt", "1 0.75", "1", r"a.txt:2: the row has 3 numbers"),
        ("a.txt", "1 0.75", "2 0.75", r"a.txt:2: there is no class 2"),
        ("a.txt", "1 0.75", "1 60", r"a.txt:2: normalized coordinate 60 is outside \[0, 1\]"),
        ("data.yaml", "val:", "  val:", r"data.yaml:2: mapping values"),
        ("data.yaml", "images/val", "missing", r"data.yaml: its val split, missing, does not"),
        ("a.xml", ">80</xmax", ">8o</xmax", r"a.xml:7: '8o' is not a number"),
        ("a.xml", "</name>", "</nam>", r"a.xml:2: the file is not valid XML"),
        ("a.xml", "<xmax>30", "<xmax>3", r"a.xml:2: .* negative width"),
        ("a.xml", "<width>80", "<width>160", r"a.png: .*80×40.*160×40"),
        ("instances_val2017.json", "100,", "100", r"val2017.json:5: .*JSON"),
        ("instances_val2017.json", "d.png", "e.png", r"val2017.json: none .*e.png"),
        ("instances_val2017.json", ": 3,", ": 4,", r"annotations\[0\]: no category"),
        ("instances_val2017.json", "20,", "200,", r"annotations\[0\]: .*outside"),
        ("instances_val2017.json", "20,", "", r"annotations\[0\].bbox"),
    ],
)
def test_invalid_label_error_has_file_line_and_cause(tmp_path, file_name, old, new, message):
    write_dataset, directory = LABEL_FILES[file_name]
    replace_text(write_dataset(tmp_path / "data") / directory / file_name, old, new)
    with pytest.raises(detect.InputError, match=message):
        open_test_dataset(tmp_path / "data", tmp_path / "cache")
    assert not list(tmp_path.glob("cache/*/*/"))


@pytest.mark.parametrize(
    ("length", "cause"), [(0, "empty"), (5, "not an image"), (900, "truncated")]
)
def test_invalid_image_error_has_path_and_cause(tmp_path, length, cause):
    path = write_yolo_dataset(tmp_path / "data") / "images/train/b.png"
    write_file(path, path.read_bytes()[:length])
    with pytest.raises(detect.InputError, match=f"{re.escape(str(path))}: .*{cause}"):
        open_test_dataset(tmp_path / "data", tmp_path)


def test_too_many_boxes_are_an_error(tmp_path):
    write_file(
        write_yolo_dataset(tmp_path / "data") / "labels/val/d.txt",
        "0 .5 .5 .1 .1\n" * (MAX_BOXES + 1),
    )
    with pytest.raises(detect.InputError, match="the limit is 2000"):
        open_test_dataset(tmp_path / "data", tmp_path)


def test_dataset_without_labels_is_an_error(tmp_path):
    shutil.rmtree(write_yolo_dataset(tmp_path / "data") / "labels")
    with pytest.raises(detect.InputError, match="no labeled image"):
        open_test_dataset(tmp_path / "data", tmp_path)


def test_xml_entities_are_not_expanded(tmp_path):
    secret = write_file(tmp_path / "secret", "hidden")
    path = write_voc_dataset(tmp_path / "data") / "Annotations/d.xml"
    doctype = f'<!DOCTYPE a [<!ENTITY x SYSTEM "file://{secret}">]>'
    write_file(path, doctype + path.read_text().replace("cup", "cup&x;"))
    labels = read_labels(str(tmp_path / "data"))
    assert labels.classes == ["cup", "phone"]
    expected = f"{path}: the XML entity &x; is not allowed; replace it by its text"
    assert str(labels.problems[0]) == expected


def test_yaml_aliases_are_not_expanded(tmp_path):
    levels = [f"l{i}: &l{i} [{f'*l{i - 1}, ' * 9}]" for i in range(1, 30)]
    write_file(tmp_path / "data.yaml", "\n".join(["l0: &l0 a", *levels, "names: [a]", "val: *l29"]))
    with pytest.raises(detect.InputError, match="`val` a path or list"):
        read_labels(str(tmp_path))


def test_boxes_refer_to_the_upright_image(tmp_path):
    path = write_yolo_dataset(tmp_path / "data") / "images/val/d.png"
    upright, exif = Image.open(path).copy(), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)
    dataset = open_test_dataset(tmp_path / "data", tmp_path)
    assert get_dataset_boxes(dataset) == EXPECTED_BOXES
    np.testing.assert_array_equal(dataset.split("val").picture(0), upright)


@pytest.mark.parametrize("name", ["打电话", "café au lait", "class 3"])
def test_class_name_may_replace_its_index(tmp_path, name):
    root = write_yolo_dataset(tmp_path / "data")
    write_file(root / "data.yaml", f"val: images/val\nnames: [{name}, phone]")
    write_file(root / "labels/val/d.txt", f"{unicodedata.normalize('NFD', name)} .5 .5 .5 .5")
    dataset = open_test_dataset(root, tmp_path)
    assert get_dataset_boxes(dataset) == {"val": [[(name, (20, 10, 60, 30))]]}


def test_box_is_clipped_and_empty_box_is_reported(tmp_path):
    path = write_voc_dataset(tmp_path / "data") / "Annotations/a.xml"
    replace_text(path, "<xmax>80", "<xmax>82.5")
    replace_text(path, "<xmin>40", "<xmin>40.25")
    replace_text(path, "<xmax>30", "<xmax>10")
    dataset = open_test_dataset(tmp_path / "data", tmp_path)
    assert get_dataset_boxes(dataset)["train"][0] == [("phone", (40.25, 10, 80, 40))]
    assert list(map(str, dataset.warnings)) == [f"{path}:2: the box has no area, so it is skipped"]


def test_coco_resolves_a_duplicate_file_name_by_split(tmp_path):
    root = write_coco_dataset(tmp_path / "data")
    write_image(root / "train2017/d.png", seed=1)
    path = root / "annotations/instances_val2017.json"
    (sample,) = read_labels(str(path)).splits["val"]
    assert sample.name == str(root / "val2017/d.png")


@pytest.mark.parametrize(
    "name",
    [
        "behaviour",
        "coco_val80",
        "exports/roboflow_yolo",
        "exports/roboflow_coco",
        "exports/labelimg_voc",
        "exports/voc_devkit_bccd",
    ],
)
def test_real_data_loses_no_image_or_box(real_data, name):
    root = real_data / name
    report = validate_dataset(root)
    expected_box_count = sum(
        len(path.read_text().splitlines()) for path in root.glob("*/labels/*.txt")
    )
    expected_box_count += sum(path.read_text().count("<object>") for path in root.rglob("*.xml"))
    expected_box_count += sum(
        len(json.loads(path.read_text())["annotations"]) for path in root.rglob("*.json")
    )
    samples = [sample for split in report.splits.values() for sample in split]
    empty_box_problems = [problem for problem in report.problems if "no area" in problem.cause]
    assert not any(problem.is_fatal for problem in report.problems)
    assert len(samples) == len(list(root.rglob("*.jpg")))
    box_count = sum(len(sample.ground_truth.classes) for sample in samples)
    assert box_count == expected_box_count - len(empty_box_problems)
