"""Detects the label format of a DATA argument, and calls that format's reader."""

from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path

from more_itertools import map_reduce

from detect.data.files import find_files
from detect.data.formats import coco, labelme, synthetic, voc, yolo
from detect.data.formats.parsing import contains_keys
from detect.data.formats.stems import StemIndex
from detect.data.labels import Labels
from detect.errors import InputError
from roadjax_common.lfs import reject_lfs_pointer

_YAML_SUFFIXES = (".yaml", ".yml")
_SYNTHETIC_NAME = "synthetic:cabins"
_CATALOG_PREFIX = "tfds:"
_ACCEPTED_FORMS = "a directory, YAML or COCO JSON, tfds:NAME or synthetic:cabins"


def read_labels(data_path: str) -> Labels:
    """Returns the unvalidated labels of a dataset.

    Args:
        data_path: A directory, a YOLO YAML file, a COCO JSON file, `tfds:NAME` or
            `synthetic:cabins`.

    Raises:
        InputError: If `data_path` is none of these, or its format cannot be determined.
    """
    if data_path == _SYNTHETIC_NAME:
        return synthetic.generate_labels()
    if data_path.startswith(_CATALOG_PREFIX):
        from detect.data.formats import tfds_catalog

        return tfds_catalog.read_labels(data_path.removeprefix(_CATALOG_PREFIX))
    require_data_path(data_path)
    path = Path(data_path).expanduser().resolve()
    if path.is_dir():
        return _read_directory(path)
    if path.is_file() and path.suffix.lower() in _YAML_SUFFIXES:
        return _read_yaml(path)
    if path.is_file() and path.suffix.lower() == ".json":
        if labelme.find_label_files([path], [])[0]:
            raise InputError(
                f"{data_path} is the LabelMe file of one image; give the dataset's directory"
            )
        root = path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
        return coco.read_labels(root, [path], find_files(root))
    raise InputError(f"{data_path} is not a dataset; give {_ACCEPTED_FORMS}")


def require_data_path(data_path: str) -> None:
    """Raises `InputError` unless `data_path` exists or is built in. It reads no file."""
    if not data_path:
        raise InputError(f"data.path is empty; give --config.data.path {_ACCEPTED_FORMS}")
    is_built_in = data_path == _SYNTHETIC_NAME or data_path.startswith(_CATALOG_PREFIX)
    if not (is_built_in or Path(data_path).expanduser().exists()):
        raise InputError(f"no dataset at {data_path}; give {_ACCEPTED_FORMS}")


def _read_directory(root: Path) -> Labels:
    yaml_paths = find_files(root, _YAML_SUFFIXES)
    dataset_yamls = [path for path in yaml_paths if contains_keys(path, b"names")]
    if len(dataset_yamls) > 1:
        raise InputError(
            f"both {dataset_yamls[0]} and {dataset_yamls[1]} describe a dataset; give one of them"
        )
    if dataset_yamls:
        return _read_yaml(dataset_yamls[0], data_directory=root)
    _reject_lfs_pointers(yaml_paths)
    image_paths = find_files(root)
    if labels := _read_other_format(root, image_paths):
        return labels
    if not image_paths:
        raise InputError(f"there are no images under {root}")
    return yolo.read_directory(root, image_paths)


def _read_yaml(path: Path, data_directory: Path | None = None) -> Labels:
    """Reads YOLO labels, or those of another format if the YAML's images have no YOLO label file.

    The YAML still selects the images and their splits. One that selects no image is ignored if
    the user gave `data_directory` and not the YAML itself.
    """
    yolo_labels, root = yolo.read_yaml(path), data_directory or path.parent
    has_images = any(yolo_labels.splits.values())
    if yolo_labels.file_count or not (has_images or data_directory):
        return yolo_labels
    if not (labels := _read_other_format(root, find_files(root))):
        return yolo_labels
    if has_images:
        samples_by_name = map_reduce(labels.list_samples(), attrgetter("name"))
        labels.splits = {
            split: [sample for image in images for sample in samples_by_name.get(image.name, ())]
            for split, images in yolo_labels.splits.items()
        }
        # The warnings about missing YOLO label files do not apply to the other format.
        labels.problems += [
            problem
            for problem in yolo_labels.problems
            if problem.is_fatal or problem.location == str(path)
        ]
    return labels


def _read_other_format(root: Path, image_paths: list[Path]) -> Labels | None:
    """Returns the COCO, LabelMe or VOC labels under `root`, or None if YOLO text is more likely."""
    json_paths = find_files(root, (".json",))
    if image_paths and (coco_paths := list(filter(coco.is_label_file, json_paths))):
        _reject_lfs_pointers(filter(coco.may_contain_instances, json_paths))
        return coco.read_labels(root, coco_paths, image_paths)
    # A labelImg dataset can contain a few files of its other format, so the majority decides.
    xml_paths = find_files(root, (".xml",))
    voc_count = _count_label_files(xml_paths, image_paths)
    yolo_count = _count_label_files(find_files(root, (".txt",)), image_paths)
    # LabelMe files often remain beside their conversion to another format, which has priority.
    labelme_paths, labelme_count = labelme.find_label_files(json_paths, image_paths)
    other_count = max(voc_count, yolo_count)
    if labelme_count > other_count or (labelme_paths and not other_count):
        return labelme.read_labels(root, labelme_paths, image_paths)
    if not other_count:
        _reject_lfs_pointers(json_paths)
    if image_paths and xml_paths and voc_count >= yolo_count:
        return voc.read_labels(root, xml_paths, image_paths)
    return None


def _reject_lfs_pointers(paths: Iterable[Path]) -> None:
    """Raises `InputError` for a Git LFS pointer, which format detection would otherwise skip."""
    for path in paths:
        reject_lfs_pointer(path, InputError)


def _count_label_files(paths: list[Path], image_paths: list[Path]) -> int:
    """Counts the `paths` whose stem matches an image's."""
    index = StemIndex(image_paths, (path.stem for path in paths))
    return sum(any(index.find_paths(path.stem)) for path in paths)
