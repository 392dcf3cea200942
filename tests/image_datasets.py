"""One small labeled image dataset, written in each label format."""

import json

import numpy as np
from PIL import Image

import detect
from detect.data.formats.discovery import read_labels
from detect.data.validation import validate_labels

CLASSES = ["cup", "phone"]
WIDTH, HEIGHT = 80, 40
# split: {image stem: [(class name, xyxy)]}
BOXES_BY_SPLIT = {
    "train": {
        "a": [("cup", (10, 5, 30, 25)), ("phone", (40, 10, 80, 40))],
        "b": [("phone", (0, 0, 20, 10))],
        "c": [],
    },
    "val": {"d": [("cup", (20, 10, 60, 30))]},
}
EXPECTED_BOXES = {split: list(boxes.values()) for split, boxes in BOXES_BY_SPLIT.items()}
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


def write_file(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path


def write_image(path, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(256, size=(HEIGHT, WIDTH, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path)
    return path


def _write_images(root, path_template):
    """Writes each image, and yields its (split, stem, boxes)."""
    for split, boxes_by_stem in BOXES_BY_SPLIT.items():
        for stem, boxes in boxes_by_stem.items():
            write_image(root / path_template.format(split=split, stem=stem), seed=ord(stem))
            yield split, stem, boxes


def write_yolo_dataset(root):
    for split, stem, boxes in _write_images(root, "images/{split}/{stem}.png"):
        rows = [
            f"{CLASSES.index(name)} {(x0 + x1) / 2 / WIDTH} {(y0 + y1) / 2 / HEIGHT} "
            f"{(x1 - x0) / WIDTH} {(y1 - y0) / HEIGHT}\n"
            for name, (x0, y0, x1, y1) in boxes
        ]
        write_file(root / "labels" / split / f"{stem}.txt", "".join(rows))
    write_file(root / "data.yaml", "train: images/train\nval: images/val\nnames: [cup, phone]\n")
    return root


def write_voc_dataset(root):
    for _, stem, boxes in _write_images(root, "JPEGImages/{stem}.png"):
        objects = [
            f"<object><name>{name}</name><bndbox>\n<xmin>{x0}</xmin><ymin>{y0}</ymin>\n"
            f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>\n"
            for name, (x0, y0, x1, y1) in boxes
        ]
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        write_file(
            root / "Annotations" / f"{stem}.xml",
            f"<annotation>{size}\n{''.join(objects)}</annotation>",
        )
    for split, boxes_by_stem in BOXES_BY_SPLIT.items():
        write_file(root / "ImageSets/Main" / f"{split}.txt", "\n".join(boxes_by_stem))
    return root


def write_coco_dataset(root):
    category_ids = {"cup": 3, "phone": 77}
    categories = [{"id": i, "name": name} for name, i in category_ids.items()]
    documents = {
        split: {"images": [], "annotations": [], "categories": categories}
        for split in BOXES_BY_SPLIT
    }
    for split, stem, boxes in _write_images(root, "{split}2017/{stem}.png"):
        documents[split]["images"].append({"id": ord(stem), "file_name": f"{stem}.png"})
        documents[split]["annotations"] += [
            {
                "image_id": ord(stem),
                "category_id": category_ids[name],
                "bbox": [x0, y0, x1 - x0, y1 - y0],
            }
            for name, (x0, y0, x1, y1) in boxes
        ]
    for split, document in documents.items():
        write_file(
            root / "annotations" / f"instances_{split}2017.json", json.dumps(document, indent=1)
        )
    return root


def write_labelme_dataset(root):
    for split, stem, boxes in _write_images(root, "{split}/{stem}.png"):
        shapes = [
            {"label": name, "points": [[x0, y0], [x1, y1]], "shape_type": "rectangle"}
            for name, (x0, y0, x1, y1) in boxes
        ]
        document = {"shapes": shapes, "imagePath": f"{stem}.png", "imageData": None}
        size = {"imageWidth": WIDTH, "imageHeight": HEIGHT}
        write_file(root / split / f"{stem}.json", json.dumps(document | size))
    return root


def open_test_dataset(path, cache_directory, **settings):
    """Opens the dataset at `path`, with `settings` overriding `config.data`."""
    data_config = detect.default_config().data
    data_config.update(path=str(path), **settings)
    return detect.open_dataset(data_config, cache_directory)


def validate_dataset(path):
    """Returns the validation report of a dataset, without building it."""
    return validate_labels(read_labels(str(path)), str(path))


def get_dataset_boxes(dataset):
    """Returns a built dataset's boxes in the form of `EXPECTED_BOXES`."""
    return {
        name: [_list_boxes(truth, dataset.classes) for truth in split.ground_truths]
        for name, split in dataset.splits.items()
    }


def get_report_boxes(report):
    """Returns a validation report's boxes in the form of `EXPECTED_BOXES`."""
    return {
        name: [_list_boxes(sample.ground_truth, report.classes) for sample in samples]
        for name, samples in report.splits.items()
    }


def _list_boxes(ground_truth, class_names):
    return [
        (class_names[index], tuple(xyxy.round(3).tolist()))
        for index, xyxy in zip(ground_truth.classes, ground_truth.boxes_xyxy, strict=True)
    ]
