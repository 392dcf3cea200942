"""Seeded random labels, written in each format and read back."""

import json
from xml.sax.saxutils import escape

import numpy as np
import pytest

from tests.image_datasets import HEIGHT, WIDTH, validate_dataset, write_file, write_image

CLASS_NAMES = ["cup", "no", "007", "phone call", "打电话", "a&b <i>", "=1+1", "café"]


def sample_boxes(rng):
    top_left = rng.integers([WIDTH - 1, HEIGHT - 1], size=(rng.integers(1, 6), 2))
    bottom_right = rng.integers(top_left + 1, [WIDTH + 1, HEIGHT + 1])
    names = rng.choice(CLASS_NAMES, len(top_left), replace=False).tolist()
    return list(zip(names, np.hstack([top_left, bottom_right]).tolist(), strict=True))


def format_yolo_files(root, boxes_by_image):
    write_file(root / "data.yaml", f"names: {json.dumps(CLASS_NAMES, ensure_ascii=False)}")
    for i, boxes in enumerate(boxes_by_image):
        rows = []
        for name, xyxy in boxes:
            min_xy, max_xy = np.reshape(xyxy, (2, 2)) / (WIDTH, HEIGHT)
            fields = [CLASS_NAMES.index(name), *(min_xy + max_xy) / 2, *max_xy - min_xy]
            rows.append(" ".join(map(str, fields)))
        yield root / f"{i}.txt", "\n".join(rows)


def format_voc_files(root, boxes_by_image):
    template = "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin>\n"
    template += "<xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    for i, boxes in enumerate(boxes_by_image):
        objects = "".join(template.format(escape(name), *xyxy) for name, xyxy in boxes)
        yield root / f"{i}.xml", f"<annotation>{objects}</annotation>"


def format_coco_files(root, boxes_by_image):
    annotations = [
        {
            "image_id": i,
            "category_id": 3 * CLASS_NAMES.index(name),
            "bbox": [x0, y0, x1 - x0, y1 - y0],
        }
        for i, boxes in enumerate(boxes_by_image)
        for name, (x0, y0, x1, y1) in boxes
    ]
    document = {
        "images": [{"id": i, "file_name": f"{i}.png"} for i in range(len(boxes_by_image))],
        "categories": [{"id": 3 * i, "name": name} for i, name in enumerate(CLASS_NAMES)],
    }
    yield root / "labels.json", json.dumps(document | {"annotations": annotations}, indent=1)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("format_files", [format_yolo_files, format_voc_files, format_coco_files])
def test_boxes_are_read_as_written(tmp_path, format_files, seed):
    rng = np.random.default_rng(seed)
    boxes_by_image = [sample_boxes(rng) for _ in range(6)]
    for i in range(len(boxes_by_image)):
        write_image(tmp_path / f"{i}.png", i)
    for path, text in format_files(tmp_path, boxes_by_image):
        bom, newline = ["", "\ufeff"][rng.integers(2)], ["\n", "\r\n"][rng.integers(2)]
        write_file(path, bom + text.replace("\n", newline) + newline * rng.integers(3))
    report = validate_dataset(tmp_path)
    assert report.problems == ()
    for sample, boxes in zip(report.splits["all"], boxes_by_image, strict=True):
        expected_names, expected_xyxy = zip(*boxes, strict=True)
        assert tuple(report.classes[i] for i in sample.ground_truth.classes) == expected_names
        np.testing.assert_allclose(sample.ground_truth.boxes_xyxy, expected_xyxy, atol=1e-4)
