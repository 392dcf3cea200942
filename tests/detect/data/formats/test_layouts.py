"""Directory layouts in which a label could be matched to the wrong image or split."""

import json
import os
import re
import shutil

import pytest

import detect
from detect.data.inspection import summarize_report
from tests.image_datasets import (
    EXPECTED_BOXES,
    get_dataset_boxes,
    open_test_dataset,
    validate_dataset,
    write_coco_dataset,
    write_file,
    write_image,
    write_labelme_dataset,
    write_voc_dataset,
    write_yolo_dataset,
)


def write_yolo_under_training_directory(root):
    (write_yolo_dataset(root / "training_data") / "data.yaml").unlink()
    write_file(root / "classes.txt", "cup\nphone")


def write_darknet_lists(root):
    for path in write_yolo_dataset(root.with_name("source")).glob("*/*/*"):
        write_file(root / "obj" / path.name, path.read_bytes())
    write_file(root / "obj.names", "cup\nphone")
    write_file(root / "train.txt", "data/obj/a.png\ndata/obj/b.png\ndata/obj/c.png")
    write_file(root / "valid.txt", "data/obj/d.png")
    write_file(root / "obj/a.xml", "<annotation/>")


def write_yolo_with_symlinked_images(root):
    (write_yolo_dataset(root) / "images").rename(root.with_name("store"))
    (root / "images").symlink_to(root.with_name("store"))


def write_yolo_with_flat_labels_and_keypoints(root):
    for path in list(write_yolo_dataset(root).glob("labels/*/*")):
        write_file(root / "labels" / path.name, path.read_text().replace("\n", " .1 .1 .9 .9\n"))
        path.unlink()
    write_file(
        root / "data.yaml", (root / "data.yaml").read_text() + "kpt_shape: [2, 2]\ntest: null"
    )


def write_voc_with_masks_and_other_lists(root):
    write_image(write_voc_dataset(root) / "SegmentationClass/a.png")
    (root / "ImageSets/Main/val.txt").rename(root / "ImageSets/Main/Validation.txt")
    write_file(root / "ImageSets/Main/trainval.txt", "a\nb\nc\nd")
    write_file(root / "ImageSets/Main/cup_val.txt", "a -1")


def write_voc_split_by_image_directory(root):
    shutil.rmtree(write_voc_dataset(root) / "ImageSets")
    shutil.rmtree(root / "JPEGImages")
    shutil.copytree(write_yolo_dataset(root.with_name("source")) / "images", root / "images")


def write_coco_beside_roadjax_outputs(root):
    write_file(write_coco_dataset(root) / "runs/a/detector.json", "{}")
    write_file(root / "runs/a/result.json", '{"images": 1, "annotations": 0}')
    write_file(root / "predictions/detections.jsonl", "")
    write_image(root / "predictions/val2017/d.png")


def write_yolo_with_non_utf8_names(root):
    for path in list(write_yolo_dataset(root).glob("*/val/*")):
        path.rename(path.with_stem(os.fsdecode("图".encode("gbk"))))


def move_files(root, pattern, destination):
    """`destination` may contain {split}, which is a file's directory name, and its {name}."""
    for path in list(root.glob(pattern)):
        write_file(
            root / destination.format(split=path.parent.name, name=path.name), path.read_bytes()
        )
        path.unlink()


def write_yolo_with_nested_images_and_flat_labels(root):
    move_files(write_yolo_dataset(root), "images/*/*", "images/{split}/driver 1/day/{name}")


def write_labelimg_yolo_with_separate_label_directory(root):
    move_files(write_yolo_dataset(root), "images/*/*", "photos/{split}/{name}")
    move_files(root, "labels/*/*", "my annotations/{name}")
    (root / "data.yaml").unlink()
    write_file(root / "my annotations/classes.txt", "\ufeffcup\r\nphone\r\n")
    write_file(root / "photos/train/classes.txt", "cup\n")


def write_yolo_with_external_yaml(root):
    move_files(write_yolo_dataset(root.with_name("external")), "labels/*/*", "labels/{name}")
    write_file(
        root / "d.yaml",
        "path: ../external\ntrain: images/train\nval: images/val\nnames: [cup, phone]",
    )


def write_yolo_with_only_names_in_yaml(root):
    write_file(write_yolo_dataset(root) / "data.yaml", "nc: 2\nnames: [cup, phone]")


def write_yolo_with_sparse_class_indices(root):
    for path in write_yolo_dataset(root).glob("labels/*/*"):
        write_file(path, re.sub("(?m)^1 ", "7 ", path.read_text()))
    write_file(
        root / "data.yaml", "train: images/train\nval: images/val\nnames: {0: cup, 7: phone}"
    )


def write_yolo_with_uppercase_and_nfd_names(root):
    (write_yolo_dataset(root) / "images/val/d.png").rename(root / "images/val/司机 cafe\u0301.PNG")
    (root / "labels/val/d.txt").rename(root / "labels/val/司机 caf\u00e9.TXT")


def write_roboflow_darknet(root):
    move_files(write_yolo_dataset(root), "*/*/*", "{split}/{name}")
    (root / "data.yaml").unlink()
    (root / "val").rename(root / "valid")
    for directory in ("train", "valid"):
        write_file(root / directory / "_darknet.labels", "cup\nphone")
    write_file(root / "README.roboflow.txt", "4 images")


def write_roboflow_coco(root):
    write_coco_dataset(root)
    for split, directory in (("train", "train"), ("val", "valid")):
        document = json.loads((root / f"annotations/instances_{split}2017.json").read_text())
        categories = [category | {"supercategory": "things"} for category in document["categories"]]
        document["categories"] = [{"id": 0, "name": "things", "supercategory": "none"}, *categories]
        write_file(root / f"{split}2017/_annotations.coco.json", json.dumps(document))
        (root / f"{split}2017").rename(root / directory)
    shutil.rmtree(root / "annotations")


def write_cvat_yolo(root):
    move_files(write_yolo_dataset(root), "*/train/*", "obj_Train_data/{name}")
    move_files(root, "*/val/*", "obj_Validation_data/{name}")
    (root / "data.yaml").unlink()
    write_file(root / "obj.data", "classes = 2\nnames = data/obj.names")
    write_file(root / "obj.names", "cup\nphone\n")
    write_file(root / "Train.txt", "".join(f"data/obj_Train_data/{stem}.png\n" for stem in "abc"))
    write_file(root / "Validation.txt", "data/obj_Validation_data/d.png\n")


def write_cvat_coco(root):
    move_files(write_coco_dataset(root), "train2017/*", "images/Train/clip/{name}")
    move_files(root, "val2017/*", "images/Validation/clip/{name}")
    for old, new in (("train2017", "Train"), ("val2017", "Validation")):
        path = root / f"annotations/instances_{old}.json"
        text = (
            path.read_text().replace('"file_name": "', '"file_name": "clip/').replace("cup", "cup ")
        )
        write_file(path.with_stem(f"instances_{new}"), text)
        path.unlink()


def write_voc_with_decimals_bom_and_empty_file(root):
    path = write_voc_dataset(root) / "Annotations/d.xml"
    write_file(path, "\ufeff" + path.read_text().replace("20<", "20.00<").replace("\n", "\r\n"))
    write_file(root / "Annotations/c.xml", "")


@pytest.mark.parametrize(
    "write_dataset",
    [
        write_yolo_under_training_directory,
        write_darknet_lists,
        write_yolo_with_symlinked_images,
        write_yolo_with_flat_labels_and_keypoints,
        write_voc_with_masks_and_other_lists,
        write_voc_split_by_image_directory,
        write_coco_beside_roadjax_outputs,
        write_yolo_with_non_utf8_names,
        write_yolo_with_nested_images_and_flat_labels,
        write_labelimg_yolo_with_separate_label_directory,
        write_yolo_with_external_yaml,
        write_yolo_with_only_names_in_yaml,
        write_yolo_with_sparse_class_indices,
        write_yolo_with_uppercase_and_nfd_names,
        write_roboflow_darknet,
        write_roboflow_coco,
        write_cvat_yolo,
        write_cvat_coco,
        write_voc_with_decimals_bom_and_empty_file,
    ],
)
def test_layout_gives_the_expected_boxes(tmp_path, write_dataset):
    write_dataset(tmp_path / "data")
    dataset = open_test_dataset(tmp_path / "data", tmp_path)
    assert (get_dataset_boxes(dataset), dataset.warnings) == (EXPECTED_BOXES, ())
    assert dataset.classes == ("cup", "phone")


def test_missing_image_is_not_taken_from_another_split(tmp_path):
    root = write_coco_dataset(tmp_path / "data")
    (root / "val2017/d.png").rename(root / "train2017/d.png")
    write_image(root / "val2017/other.png")
    with pytest.raises(detect.InputError, match=r"none of its images, such as d\.png"):
        open_test_dataset(root, tmp_path)


def test_conflicting_labels_for_one_image_are_rejected(tmp_path):
    path = write_coco_dataset(tmp_path / "data") / "annotations/instances_val2017.json"
    write_file(path.with_name("fixed_val.json"), path.read_text().replace("20,", "21,"))
    with pytest.raises(detect.InputError, match=r"d\.png: the image has two different labels"):
        open_test_dataset(tmp_path / "data", tmp_path)


def test_nested_image_and_orphan_label_stay_unmatched_with_warnings(tmp_path):
    write_image(write_yolo_dataset(tmp_path / "data") / "images/val/empty/d.png")
    write_file(tmp_path / "data/labels/val/orphan.txt", "0 .5 .5 .5 .5")
    dataset = open_test_dataset(tmp_path / "data", tmp_path)
    assert get_dataset_boxes(dataset)["val"] == [*EXPECTED_BOXES["val"], []]
    locations = [problem.location.rpartition("val/")[2] for problem in dataset.warnings]
    assert locations == ["empty/d.png", "orphan.txt"]


def test_label_is_not_taken_from_another_split_or_a_backup(tmp_path):
    root = write_yolo_dataset(tmp_path / "data")
    (root / "labels/train/c.txt").unlink()
    for directory in ("labels/val", "runs/detect/labels", "labels_old"):
        write_file(root / directory / "c.txt", "0 .5 .5 .5 .5")
    assert get_dataset_boxes(open_test_dataset(root, tmp_path)) == EXPECTED_BOXES


def test_flat_label_that_matches_two_images_is_rejected(tmp_path):
    root = write_yolo_dataset(tmp_path / "data")
    move_files(root, "images/val/*", "images/val/one/{name}")
    write_image(root / "images/val/two/d.png")
    with pytest.raises(detect.InputError, match=r"d\.txt: the label matches 2 images"):
        open_test_dataset(root, tmp_path)


def test_missing_val_is_held_out_unless_its_path_seems_misspelled(tmp_path):
    root = write_yolo_dataset(tmp_path / "data")
    (root / "images/val").rename(root / "images/valid")
    with pytest.raises(detect.InputError, match=r"does not exist; should it be .*images/valid"):
        open_test_dataset(root, tmp_path)
    shutil.rmtree(root / "images/valid")
    dataset = open_test_dataset(root, tmp_path)
    assert (len(dataset.split("train")), len(dataset.split("val"))) == (2, 1)
    assert "its val split, images/val, does not exist" in dataset.warnings[0].cause


@pytest.mark.parametrize("val_entry", ["", "val:", "val: null", "val: []"])
def test_val_directory_that_the_yaml_omits_is_skipped_with_a_warning(tmp_path, val_entry):
    yaml_path = write_yolo_dataset(tmp_path) / "data.yaml"
    write_file(yaml_path, f"names: [cup, phone]\ntrain: images/train\n{val_entry}")
    report = validate_dataset(tmp_path)
    assert (list(report.splits), report.errors) == (["train"], [])
    assert list(map(str, report.problems)) == [
        f"{yaml_path}: `val` is empty or missing, so the images in {tmp_path}/images/val are "
        "skipped (1 in total); to use them, set `val` to that directory"
    ]
    shutil.rmtree(tmp_path / "images/val")
    assert validate_dataset(tmp_path).problems == ()


@pytest.mark.parametrize(
    ("write_dataset", "yaml_name", "entries", "skipped_directory"),
    [
        (write_yolo_dataset, "other/d.yaml", "path: ../data\ntrain: images/train", "images/val"),
        (write_yolo_dataset, "data/data.yaml", "val: images/val", "images/train"),
        (write_labelme_dataset, "data/data.yaml", "train: train", "val"),
    ],
)
def test_omitted_split_is_reported_in_other_layouts(
    tmp_path, write_dataset, yaml_name, entries, skipped_directory
):
    root = write_dataset(tmp_path / "data")
    yaml_path = write_file(tmp_path / yaml_name, f"names: [cup, phone]\n{entries}")
    [problem] = validate_dataset(yaml_path).problems
    assert not problem.is_fatal
    assert f"the images in {root / skipped_directory} are skipped" in problem.cause


def test_val_directory_that_train_includes_is_not_reported(tmp_path):
    write_file(write_yolo_dataset(tmp_path) / "data.yaml", "names: [cup, phone]\ntrain: images")
    assert validate_dataset(tmp_path).problems == ()


@pytest.mark.parametrize(
    ("write_dataset", "directory"),
    [
        (write_yolo_dataset, "images/train"),
        (write_voc_dataset, "JPEGImages"),
        (write_coco_dataset, "train2017"),
    ],
)
def test_unmatched_images_and_labels_are_counted(tmp_path, write_dataset, directory):
    (write_dataset(tmp_path) / directory / "b.png").rename(tmp_path / directory / "x.png")
    write_image(tmp_path / directory / "y.png")
    summary = summarize_report(validate_dataset(tmp_path))
    assert (summary["pictures_without_labels"], summary["labels_without_pictures"]) == (2, 1)
    assert [problem["fatal"] for problem in summary["problems"]] == [False] * 3
