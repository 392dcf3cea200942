"""COCO JSON labels: one file per split."""

from pathlib import Path

import msgspec

from detect.data.formats.parsing import contains_keys, normalize_class_name, read_json
from detect.data.formats.paths import FileIndex, infer_split, parse_split_name
from detect.data.labels import NO_IMAGE, NO_LABEL, UNSPLIT, Box, Labels, Sample

# COCO's other annotation files, which list the same images as its instance files.
_OTHER_TASK_PREFIXES = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info")


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]  # left, top, width, height
    iscrowd: int | bool | None = 0


class _Category(msgspec.Struct):
    id: int | str
    name: str
    supercategory: str | None = None


class _Document(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def may_contain_instances(path: Path) -> bool:
    """Returns False for COCO's files of captions, keypoints and other tasks, by their names."""
    return not path.name.startswith(_OTHER_TASK_PREFIXES)


def is_label_file(path: Path) -> bool:
    """Returns whether the name or keys of a JSON file are those of COCO detection labels."""
    if not may_contain_instances(path):
        return False
    if path.name.startswith("instances_") or path.name.endswith(".coco.json"):
        return True
    return contains_keys(path, b'"images"', b'"annotations"')


def read_labels(root: Path, label_paths: list[Path], image_paths: list[Path]) -> Labels:
    """Returns the labels of a COCO dataset.

    Args:
        root: The dataset's directory.
        label_paths: The JSON files to read.
        image_paths: All image files under `root`.
    """
    labels = Labels("COCO", [], file_count=len(label_paths))
    for label_path in label_paths:
        _add_samples(labels, root, label_path, image_paths)
    labeled_paths = {Path(sample.name) for sample in labels.list_samples()}
    labeled_directories = {path.parent for path in labeled_paths}
    for image_path in image_paths:
        if image_path.parent in labeled_directories and image_path not in labeled_paths:
            labels.add_warning(image_path, f"{NO_LABEL}, so the image is skipped")
    return labels


def _add_samples(labels: Labels, root: Path, path: Path, image_paths: list[Path]) -> None:
    document = read_json(path, _Document, "COCO detection")
    index = FileIndex(root, image_paths, (image.file_name for image in document.images))
    class_names = _get_class_names(document)
    if unnamed_ids := [category_id for category_id, name in class_names.items() if not name]:
        labels.add_error(path, f"category {unnamed_ids[0]!r} has an empty name; give it one")
    labels.classes = list(dict.fromkeys([*labels.classes, *class_names.values()]))
    boxes_by_image_id = _group_boxes(document, class_names, path, labels)
    split = parse_split_name(*path.relative_to(root).parent.parts, path.stem)
    split = split or parse_split_name(path.parent.name, exact=True)
    missing_names = []
    for i, image in enumerate(document.images):
        location = f"{path}, images[{i}]"
        try:
            image_path = index.find_file(image.file_name, path, split)
        except ValueError as error:
            labels.add_error(location, error)
            continue
        if image_path is None:
            missing_names.append(image.file_name)
            labels.add_warning(location, f"{NO_IMAGE} for {image.file_name}, so it is skipped")
            continue
        size_wh = (image.width, image.height) if image.width and image.height else None
        sample = Sample(str(image_path), boxes_by_image_id[image.id], declared_size_wh=size_wh)
        labels.splits[split or infer_split(image_path, root) or UNSPLIT].append(sample)
    if missing_names and len(missing_names) == len(document.images) and split != "test":
        labels.add_error(path, f"none of its images, such as {missing_names[0]}, is under {root}")


def _get_class_names(document: _Document) -> dict[int | str, str]:
    """Returns the names by category id, without the unused parent category that Roboflow adds."""
    parent_names = {category.supercategory for category in document.categories} - {"none"}
    used_ids = {annotation.category_id for annotation in document.annotations}
    return {
        category.id: normalize_class_name(category.name)
        for category in document.categories
        if not (category.supercategory == "none" and category.name in parent_names)
        or category.id in used_ids
    }


def _group_boxes(
    document: _Document, class_names: dict[int | str, str], path: Path, labels: Labels
) -> dict[int | str, list[Box]]:
    boxes_by_image_id: dict[int | str, list[Box]] = {image.id: [] for image in document.images}
    if len(boxes_by_image_id) < len(document.images):
        labels.add_error(path, "two images have the same id, so their boxes are ambiguous")
    for i, annotation in enumerate(document.annotations):
        location = f"{path}, annotations[{i}]"
        if annotation.image_id not in boxes_by_image_id:
            labels.add_error(location, f"no image has the id {annotation.image_id!r}")
        elif annotation.category_id not in class_names:
            labels.add_error(location, f"no category has the id {annotation.category_id!r}")
        else:
            left, top, width, height = annotation.bbox
            xyxy = (left, top, left + width, top + height)
            box = Box(class_names[annotation.category_id], xyxy, location, bool(annotation.iscrowd))
            boxes_by_image_id[annotation.image_id].append(box)
    return boxes_by_image_id
