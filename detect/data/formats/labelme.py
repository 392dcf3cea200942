"""LabelMe and X-AnyLabeling JSON labels: a file per image, and splits by directory name."""

import base64
import math
import os
from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path

import msgspec
import numpy as np
from more_itertools import map_reduce

from detect.data.files import fold_name
from detect.data.formats.parsing import (
    LabelFileError,
    contains_keys,
    normalize_class_name,
    read_json,
)
from detect.data.formats.paths import FileIndex, infer_split, parse_path
from detect.data.labels import NO_IMAGE, NO_LABEL, UNSPLIT, Box, Labels, Sample

# Shapes whose points are their vertices or, for `rectangle` and `mask`, opposite corners.
_OUTLINE_TYPES = (
    *("rectangle", "polygon", "mask", "oriented_rectangle"),
    *("rotation", "quadrilateral", "cuboid"),  # X-AnyLabeling's
)
_TYPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_RESERVED_LABELS = ("__ignore__", "_background_")


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None  # LabelMe's first versions have only polygons
    group_id: int | str | None = None
    difficult: bool | None = False


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_data: str | None = None  # the image file, in Base64
    image_width: float | None = None
    image_height: float | None = None


def find_label_files(json_paths: list[Path], image_paths: list[Path]) -> tuple[list[Path], int]:
    """Returns the `json_paths` that are LabelMe files, and how many of them have a shape.

    A file that has an image's stem is always included, so that a corrupt one is reported.
    """
    image_stems = {fold_name(path.stem) for path in image_paths}
    label_paths, annotated_count = [], 0
    for path in json_paths:
        if fold_name(path.stem) in image_stems or contains_keys(path, b'"shapes"', b'"imagePath"'):
            label_paths.append(path)
            annotated_count += contains_keys(path, b'"shapes"', b'"points"')
    return label_paths, annotated_count


def read_labels(root: Path, label_paths: list[Path], image_paths: list[Path]) -> Labels:
    """Returns the labels of a LabelMe dataset. Its classes are the names that occur, sorted.

    Args:
        root: The dataset's directory.
        label_paths: The JSON files to read.
        image_paths: All image files under `root`.
    """
    labels = Labels("LabelMe", [])
    index = FileIndex(root, image_paths, map(str, label_paths))
    for label_path in label_paths:
        try:
            sample = _read_sample(label_path, index, infer_split(label_path, root), labels)
        except LabelFileError as error:
            labels.add_error(error.location, error.cause)
        except ValueError as error:
            labels.add_error(label_path, error)
        else:
            if sample:
                split = infer_split(label_path, root) or infer_split(Path(sample.name), root)
                labels.splits[split or UNSPLIT].append(sample)
                labels.file_count += 1
    labels.classes = sorted(labels.collect_class_names())
    if not labels.has_errors:
        labeled_paths = {Path(sample.name) for sample in labels.list_samples()}
        for image_path in sorted({*image_paths} - labeled_paths):
            labels.add_warning(image_path, f"{NO_LABEL}, so the image is skipped")
    return labels


def _parse_document(path: Path) -> _Document:
    return read_json(path, _Document, "LabelMe") if path.stat().st_size else _Document([])


def _read_embedded_image(path: Path) -> bytes:
    return base64.b64decode(_parse_document(path).image_data or "")


def _read_sample(path: Path, index: FileIndex, split: str | None, labels: Labels) -> Sample | None:
    document = _parse_document(path)
    image_path = _find_image(path, document, index, split)
    if not (image_path or document.image_data):
        labels.add_warning(path, f"{NO_IMAGE}, so the label is skipped")
        return None
    width, height = document.image_width, document.image_height
    return Sample(
        str(image_path or path),
        _build_boxes(document.shapes, path, labels),
        declared_size_wh=(width, height) if width and height else None,
        load_bytes=None if image_path else partial(_read_embedded_image, path),
    )


def _find_image(
    path: Path, document: _Document, index: FileIndex, split: str | None
) -> Path | None:
    """Renaming or moving files leaves `imagePath` stale, so the label's stem has priority."""
    declared_path = parse_path(document.image_path or "")
    image_name = path.stem + (declared_path.suffix or ".jpg")
    if not declared_path.is_absolute():
        image_path = Path(os.path.normpath(path.parent / declared_path.parent / image_name))
        if image_path in index:
            return image_path
    image_path = index.find_file(image_name, path, split, fallback=declared_path.name)
    if image_path and document.image_data:
        sibling_label = image_path.with_suffix(path.suffix)
        if sibling_label != path and sibling_label.exists():  # the image has that label
            return None
    return image_path


def _build_boxes(shapes: list[_Shape], path: Path, labels: Labels) -> list[Box]:
    boxes_by_instance: list[tuple[object, Box]] = []
    for i, shape in enumerate(shapes):
        location, shape_type = f"{path}, shapes[{i}]", shape.shape_type or "polygon"
        name = normalize_class_name(str(shape.label))
        if shape_type in _TYPES_WITHOUT_AREA:
            labels.add_warning(location, f"a {shape_type} shape has no area, so it is skipped")
        elif name in _RESERVED_LABELS:
            labels.add_warning(location, f"{name} is not a class, so the shape is skipped")
        elif not name:
            labels.add_error(location, "the shape's label is empty")
        else:
            try:
                xyxy = _compute_shape_xyxy(shape_type, shape.points)
            except ValueError as error:
                labels.add_error(location, error)
                continue
            # Polygons with one label and one `group_id` are the parts of one occluded object.
            is_part = shape_type == "polygon" and shape.group_id is not None
            box = Box(name, xyxy, location, bool(shape.difficult))
            boxes_by_instance.append(((name, shape.group_id) if is_part else i, box))
    instances = map_reduce(boxes_by_instance, itemgetter(0), itemgetter(1), _merge_boxes)
    return list(instances.values())


def _compute_shape_xyxy(shape_type: str, points: list[tuple[float, float]]) -> tuple[float, ...]:
    if shape_type not in (*_OUTLINE_TYPES, "circle"):
        raise ValueError(f"shape_type {shape_type!r} is unknown; use rectangle, polygon or circle")
    if len(points) < 2:
        raise ValueError(f"a {shape_type} needs at least 2 points, but has {len(points)}")
    if not np.isfinite(points).all():
        raise ValueError("a coordinate is not a finite number")
    if shape_type == "circle":
        (x, y), radius = points[0], math.dist(points[0], points[1])
        return x - radius, y - radius, x + radius, y + radius
    return _compute_extent(points)


def _compute_extent(points: Sequence[Sequence[float]]) -> tuple[float, ...]:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def _merge_boxes(boxes: list[Box]) -> Box:
    corners = [corner for box in boxes for corner in (box.xyxy[:2], box.xyxy[2:])]
    return boxes[0]._replace(xyxy=_compute_extent(corners))
