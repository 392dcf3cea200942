import base64
import json
import re

import pytest
from PIL import Image

import detect
from tests.image_datasets import (
    EXPECTED_BOXES,
    get_dataset_boxes,
    get_report_boxes,
    open_test_dataset,
    validate_dataset,
    write_file,
    write_image,
    write_labelme_dataset,
    write_yolo_dataset,
)

CUP_XYXY = (20, 10, 60, 30)


def update_document(path, **fields):
    write_file(path, json.dumps(json.loads(path.read_text()) | fields))


def build_shape(shape_type, *points, **fields):
    return {"label": "cup", "shape_type": shape_type, "points": points} | fields


def embed_image(label_path, image_path):
    update_document(label_path, imageData=base64.b64encode(image_path.read_bytes()).decode())


def test_labelme_gives_the_same_dataset_as_yolo(tmp_path):
    dataset = open_test_dataset(write_labelme_dataset(tmp_path / "labelme"), tmp_path)
    assert (get_dataset_boxes(dataset), dataset.warnings) == (EXPECTED_BOXES, ())
    assert (
        dataset.digest == open_test_dataset(write_yolo_dataset(tmp_path / "yolo"), tmp_path).digest
    )


@pytest.mark.parametrize(
    ("shapes", "expected_boxes"),
    [
        ([build_shape("rectangle", (60, 10), (20, 30))], [CUP_XYXY]),
        ([build_shape("rectangle", (20, 10), (60, 10), (60, 30), (20, 30))], [CUP_XYXY]),
        (
            [build_shape("rotation", (20, 15), (55, 10), (60, 25), (25, 30), direction=6)],
            [CUP_XYXY],
        ),
        ([build_shape(None, (20, 30), (40, 10), (60, 20))], [CUP_XYXY]),
        ([build_shape("mask", (20, 10), (60, 30), mask="AAAA")], [CUP_XYXY]),
        ([build_shape("circle", (40, 20), (43, 24))], [(35, 15, 45, 25)]),
        (
            [
                build_shape("polygon", (20, 10), (30, 10), (20, 20), group_id=0),
                build_shape("polygon", (50, 30), (60, 30), (60, 20), group_id=0),
                build_shape("polygon", (1, 1), (5, 1), (5, 5), group_id=1),
            ],
            [CUP_XYXY, (1, 1, 5, 5)],
        ),
        ([], []),
    ],
)
def test_shape_becomes_its_bounding_box(tmp_path, shapes, expected_boxes):
    update_document(write_labelme_dataset(tmp_path) / "val/d.json", shapes=shapes)
    report = validate_dataset(tmp_path)
    assert get_report_boxes(report)["val"] == [[("cup", xyxy) for xyxy in expected_boxes]]
    assert report.problems == ()


@pytest.mark.parametrize(
    ("shape", "cause", "is_fatal"),
    [
        (build_shape("point", (1, 1)), "a point shape has no area", False),
        (build_shape("polygon", (1, 1), (9, 9), label="__ignore__"), "is not a class", False),
        (build_shape("rectangle", (1, 1)), "needs at least 2 points", True),
        (build_shape("spline", (1, 1), (9, 9)), "'spline' is unknown", True),
        (build_shape("polygon", (1, 1), (float("nan"), 2), (9, 9)), "not a finite number", True),
    ],
)
def test_unusable_shape_is_reported_by_index(tmp_path, shape, cause, is_fatal):
    update_document(write_labelme_dataset(tmp_path) / "val/d.json", shapes=[shape])
    [problem] = validate_dataset(tmp_path).problems
    assert (problem.location, problem.is_fatal) == (f"{tmp_path}/val/d.json, shapes[0]", is_fatal)
    assert cause in problem.cause


@pytest.mark.parametrize(
    ("label_name", "image_path"),
    [
        ("labels/d.json", "..\\val\\d.png"),
        ("labels/d.json", "C:\\Users\\me\\train\\d.png"),
        ("val/d.json", "a.png"),
        ("val/renamed.json", "d.png"),
    ],
)
def test_image_is_found_from_a_windows_or_stale_path(tmp_path, label_name, image_path):
    update_document(
        label_path := write_labelme_dataset(tmp_path) / "val/d.json", imagePath=image_path
    )
    (tmp_path / label_name).parent.mkdir(exist_ok=True)
    label_path.rename(tmp_path / label_name)
    report = validate_dataset(tmp_path)
    assert (get_report_boxes(report), report.problems) == (EXPECTED_BOXES, ())


def test_embedded_images_need_no_files_and_invalidate_the_cache(tmp_path):
    root = write_labelme_dataset(tmp_path / "data")
    for image_path in list(root.rglob("*.png")):
        embed_image(image_path.with_suffix(".json"), image_path)
        image_path.unlink()
    assert get_dataset_boxes(open_test_dataset(root, tmp_path)) == EXPECTED_BOXES
    embed_image(root / "val/d.json", replacement := write_image(tmp_path / "other.png", seed=7))
    image = open_test_dataset(root, tmp_path).split("val").picture(0)
    assert image.tobytes() == Image.open(replacement).tobytes()


def test_embedded_image_is_not_replaced_by_another_labels_file(tmp_path):
    root = write_labelme_dataset(tmp_path / "data")
    label_path = write_file(root / "val/other/d.json", (root / "train/b.json").read_text())
    embed_image(label_path, write_image(tmp_path / "other.png", seed=7))
    report = validate_dataset(root)
    assert get_report_boxes(report)["val"] == [*EXPECTED_BOXES["val"], EXPECTED_BOXES["train"][1]]


def test_conversion_to_yolo_takes_precedence_over_its_source(tmp_path):
    write_labelme_dataset(tmp_path)
    assert validate_dataset(tmp_path).format == "LabelMe"
    for name in ("train/a", "train/b", "val/d"):
        write_file(tmp_path / f"{name}.txt", "0 .5 .5 .5 .5")
    assert validate_dataset(tmp_path).format == "YOLO"


def test_corrupt_file_is_an_error_and_single_file_is_rejected(tmp_path):
    write_file(write_labelme_dataset(tmp_path) / "val/d.json", '{"version": "5.4.1",\n')
    [problem] = validate_dataset(tmp_path).problems
    assert re.search(r"d\.json:\d: the file is not valid JSON", str(problem))
    with pytest.raises(detect.InputError, match="LabelMe file of one image"):
        validate_dataset(tmp_path / "train/a.json")
