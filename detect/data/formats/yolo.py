"""YOLO text labels: one file per image, with classes and splits in a YAML or in list files."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import yaml

from detect.data.files import IMAGE_SUFFIXES, find_files
from detect.data.formats.parsing import read_text
from detect.data.formats.paths import FileIndex, infer_split, parse_split_name
from detect.data.formats.yolo_files import CLASS_FILE_NAMES, match_label_files
from detect.data.formats.yolo_rows import check_ambiguous_triangles, read_boxes
from detect.data.labels import NO_IMAGE, UNSPLIT, Labels, Sample
from detect.errors import InputError


def read_yaml(path: Path) -> Labels:
    """Returns the labels of the dataset that the YAML file at `path` describes.

    The file has `names`, and for each split one or several directories or list files.
    """
    document = _load_yaml(path)
    class_names = _parse_class_names(document.get("names"), path)
    labels = Labels("YOLO", list(dict.fromkeys(class_names.values())))
    images_by_split: dict[str, list[Path]] = defaultdict(list)
    root, base_path, missing_entries = path.parent, document.get("path", ""), []
    for split, key, entry in _iter_split_entries(document):
        if not (isinstance(entry, str) and isinstance(base_path, str)):
            raise InputError(f"{path}: `path` must be a path, and `{key}` a path or list of paths")
        if entry_path := _resolve_entry(entry, root, base_path):
            images_by_split[split] += _list_images(entry_path, root, labels)
        else:
            missing_entries.append((split, f"its {key} split, {entry}, does not exist"))
    if not (images_by_split or missing_entries):
        images_by_split = _assign_splits(root, find_files(root), labels)
    assigned_images = {image for images in images_by_split.values() for image in images}
    for split, cause in missing_entries:
        # Images that belong to no split suggest that the entry is misspelled.
        candidates = [] if split == "test" else find_files(root)
        if unassigned_images := [image for image in candidates if image not in assigned_images]:
            labels.add_error(path, f"{cause}; should it be {unassigned_images[0].parent}?")
        elif not assigned_images:
            labels.add_error(path, cause)
        else:
            labels.add_warning(path, cause)
    declared_splits = {split for split, _, _ in _iter_split_entries(document)}
    for split in ("train", "val"):
        if split not in declared_splits:
            _check_undeclared_split(path, split, assigned_images, labels)
    _add_samples(labels, root, images_by_split, class_names, "kpt_shape" in document)
    return labels


def read_directory(root: Path, image_paths: list[Path]) -> Labels:
    """Returns the labels of a dataset without a YAML file.

    Args:
        root: The dataset's directory. Class names come from a file such as `classes.txt` under it,
            or else are the indices that occur.
        image_paths: All image files under `root`.
    """
    class_names = _read_class_files(root)
    labels = Labels("YOLO", list(dict.fromkeys(class_names.values())))
    images_by_split = _assign_splits(root, image_paths, labels)
    _add_samples(labels, root, images_by_split, class_names, has_keypoints=False)
    if not class_names:
        labels.classes = sorted(
            labels.collect_class_names(), key=lambda name: (name.isdecimal() and len(name), name)
        )
    return labels


def _load_yaml(path: Path) -> dict:
    try:
        # BaseLoader keeps scalars as strings, which preserves class names such as `no` or `007`.
        document = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or "the file is not valid YAML"
        raise InputError(f"{path}:{mark.line + 1 if mark else 1}: {cause}") from None
    return document if isinstance(document, dict) else {}


def _parse_class_names(names: object, path: Path) -> dict[int, str]:
    if isinstance(names, list):
        names = {str(i): name for i, name in enumerate(names)}
    if not (
        names
        and isinstance(names, dict)
        and all(key.isdecimal() and isinstance(name, str) for key, name in names.items())
    ):
        raise InputError(f"{path}: `names` must be a list of class names, or map indices to them")
    if unnamed_keys := [key for key, name in names.items() if not name.strip()]:
        raise InputError(
            f"{path}: class {unnamed_keys[0]} has an empty name; give it one in `names`"
        )
    return dict(sorted((int(key), name) for key, name in names.items()))


def _iter_split_entries(document: dict) -> Iterator[tuple[str, str, object]]:
    """Yields (split, YAML key, path) for each path of each split."""
    for key, entries in document.items():
        if split := parse_split_name(key, exact=True):
            for entry in entries if isinstance(entries, list) else [entries]:
                if entry not in ("", "null", "~"):
                    yield split, key, entry


def _resolve_entry(entry: str, root: Path, base_path: str) -> Path | None:
    """Also tries the trailing parts of `entry` under `root`, as it may be from another machine."""
    entry, base_path = entry.replace("\\", "/"), base_path.replace("\\", "/")
    parts = [part for part in Path(entry).parts if part != ".."]
    rebased_paths = [root.joinpath(*parts[i:]) for i in range(max(len(parts) - 1, 1))]
    candidates = [root / base_path / entry] if base_path else []
    candidates += [rebased_paths[0], root / entry, *rebased_paths[1:]]
    return next((Path(os.path.normpath(path)) for path in candidates if path.exists()), None)


def _check_undeclared_split(
    yaml_path: Path, split: str, assigned_images: set[Path], labels: Labels
) -> None:
    """Adds a warning for each directory that is named after `split` and has unassigned images."""
    root = yaml_path.parent
    parents = {root, root / "images"}
    for directory in {image.parent for image in assigned_images}:
        for ancestor in (directory, *directory.parents):
            if parse_split_name(ancestor.name, exact=True) and not root.is_relative_to(ancestor):
                parents.add(ancestor.parent)  # `path` may put the splits outside `root`
                break
    for directory in sorted(child for parent in parents for child in parent.glob("*/")):
        if parse_split_name(directory.name, exact=True) == split and (
            image_count := len({*find_files(directory)} - assigned_images)
        ):
            labels.add_warning(
                yaml_path,
                f"`{split}` is empty or missing, so the images in {directory} are skipped "
                f"({image_count} in total); to use them, set `{split}` to that directory",
            )


def _read_class_files(root: Path) -> dict[int, str]:
    """Returns the longest class list. labelImg writes one per directory, and appends to them."""
    path_by_names = {
        tuple(map(str.strip, read_text(path).strip().splitlines())): path
        for path in find_files(root, CLASS_FILE_NAMES)
        if path.name.lower() in CLASS_FILE_NAMES
    }
    longest_names = max(path_by_names, key=len, default=())
    for names, path in path_by_names.items():
        if names != longest_names[: len(names)]:
            raise InputError(
                f"{path} and {path_by_names[longest_names]} list different classes; make them equal"
            )
    return {i: name for i, name in enumerate(longest_names) if name}


def _assign_splits(root: Path, image_paths: list[Path], labels: Labels) -> dict[str, list[Path]]:
    """Groups the images by Darknet's list files, such as `train.txt`, or else by directory name."""
    images_by_split: dict[str, list[Path]] = defaultdict(list)
    image_stems = {path.stem for path in image_paths}
    for path in sorted(root.glob("*.txt", case_sensitive=False)):
        if (split := parse_split_name(path.stem, exact=True)) and path.stem not in image_stems:
            images_by_split[split] += _list_images(path, root, labels)
    listed_images = {path for paths in images_by_split.values() for path in paths}
    for path in image_paths:
        if path not in listed_images:
            images_by_split[infer_split(path, root) or UNSPLIT].append(path)
    return images_by_split


def _list_images(path: Path, root: Path, labels: Labels) -> list[Path]:
    """Returns the images of `path`, which is a directory, an image or a list file."""
    if path.is_dir():
        return find_files(path)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return [path]
    references = [line.strip().strip('"') for line in read_text(path).rstrip().splitlines()]
    index, image_paths = FileIndex(root, find_files(root), references), []
    for line_number, reference in enumerate(references, 1):
        location = f"{path}:{line_number}"
        try:
            if reference and (path.parent / reference).is_file():
                image_paths.append(path.parent / reference)
            elif reference and (image_path := index.find_file(reference, path, None)):
                image_paths.append(image_path)
            elif reference:
                labels.add_warning(location, f"{NO_IMAGE} for {reference}, so it is skipped")
        except (OSError, ValueError) as error:
            labels.add_error(location, error)
    if references and not image_paths:
        labels.add_error(path, f"none of the listed images is under {root}")
    return image_paths


def _add_samples(
    labels: Labels,
    root: Path,
    images_by_split: dict[str, list[Path]],
    class_names: dict[int, str],
    has_keypoints: bool,
) -> None:
    image_paths = [path for paths in images_by_split.values() for path in paths]
    label_by_image = match_label_files(root, image_paths, labels)
    boxes_by_image = {
        image_path: read_boxes(label_path, class_names, labels, has_keypoints)
        for image_path, label_path in label_by_image.items()
    }
    labels.file_count = len({*label_by_image.values()})
    if not (has_keypoints or labels.has_errors):
        check_ambiguous_triangles(label_by_image.values(), class_names, labels)
    for split, paths in images_by_split.items():
        labels.splits[split] = [
            Sample(str(path), boxes_by_image.get(path, []), is_normalized=True) for path in paths
        ]
