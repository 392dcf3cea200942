"""Matches the images of a YOLO dataset to their label files."""

import os
from itertools import chain
from pathlib import Path

from more_itertools import first_true, map_reduce

from detect.data.files import find_files, fold_name
from detect.data.formats.paths import FileIndex, infer_split, parse_split_name
from detect.data.labels import NO_IMAGE, NO_LABEL, Labels

CLASS_FILE_NAMES = ("classes.txt", "obj.names", "_darknet.labels", "classes.names", "labels.txt")


def match_label_files(root: Path, image_paths: list[Path], labels: Labels) -> dict[Path, Path]:
    """Returns the label path of each image that has one, by image path.

    An image with no label file at a standard path is matched by stem to a text file nearby.

    Args:
        root: The dataset's directory.
        image_paths: The images of all splits.
        labels: Receives a warning for each unmatched file, and an error for each ambiguous one.
    """
    standard_paths = {path: _list_standard_label_paths(path) for path in image_paths}
    label_by_image = {
        image_path: label_path
        for image_path, paths in standard_paths.items()
        if (label_path := first_true(paths, None, Path.is_file))
    }
    unmatched_images = [path for path in standard_paths if path not in label_by_image]
    candidates = _find_candidate_files(root, standard_paths, bool(label_by_image))
    index = FileIndex(
        root,
        candidates.difference(*standard_paths.values()),
        (path.name for path in unmatched_images),
    )
    for image_path in unmatched_images:
        reference = f"{infer_split(image_path, root) or '.'}/{image_path.stem}.txt"
        try:
            if label_path := index.find_file(reference, image_path, None):
                label_by_image[image_path] = label_path
            else:
                labels.add_warning(image_path, f"{NO_LABEL}, so the image is background")
        except ValueError as error:
            labels.add_error(image_path, f"its label is ambiguous: {error}")
    images_by_label = map_reduce(label_by_image, label_by_image.__getitem__)
    for label_path, paths in images_by_label.items():
        if len({(path.parent, fold_name(path.stem)) for path in paths}) > 1:
            labels.add_error(label_path, f"the label matches {len(paths)} images; rename them")
    label_directories = {path.parent for path in images_by_label}
    for path in sorted(candidates.difference(images_by_label)):
        if path.parent in label_directories and _is_label_file(path):
            labels.add_warning(path, f"{NO_IMAGE}, so the label is skipped")
    return label_by_image


def _list_standard_label_paths(image_path: Path) -> list[Path]:
    """Returns the `.txt` path with its last `images` replaced by `labels`, then the sibling."""
    sibling_path = image_path.with_suffix(".txt")
    *directories, name = sibling_path.parts
    parallel_paths = [
        Path(*directories[:i], "labels" if directory.islower() else "Labels")
        / Path(*directories[i + 1 :], name)
        for i, directory in enumerate(directories)
        if directory.lower() == "images"
    ]
    return [*parallel_paths[-1:], sibling_path]


def _is_label_file(path: Path) -> bool:
    is_metadata = path.name.lower().startswith((*CLASS_FILE_NAMES, "readme.", "license."))
    return not (is_metadata or parse_split_name(path.stem, exact=True))


def _find_candidate_files(
    root: Path, standard_paths: dict[Path, list[Path]], has_standard_labels: bool
) -> set[Path]:
    """Returns the text files that may be labels of the images in `standard_paths`."""
    if not standard_paths:
        return set()
    directories = {path.parent for paths in standard_paths.values() for path in paths}
    ancestors = {ancestor for directory in directories for ancestor in directory.parents}
    label_roots = {path for path in ancestors if fold_name(path.name) == "labels"}
    directories |= label_roots
    directories |= {path for path in ancestors if not label_roots.isdisjoint(path.parents)}
    # If some labels are at standard paths, text files elsewhere are backups or predictions.
    if not has_standard_labels:
        image_root = Path(os.path.commonpath([path.parent for path in standard_paths]))
        search_root = root if image_root.is_relative_to(root) else image_root.parent
        directories |= {path.parent for path in find_files(search_root, (".txt",))}
    return set(chain(*(path.glob("[!.]*.txt", case_sensitive=False) for path in directories)))
