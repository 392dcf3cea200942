"""Pascal VOC labels: one XML file per image, with splits in `ImageSets/Main` or by directory."""

from pathlib import Path

from lxml import etree

from detect.data.files import find_files
from detect.data.formats.parsing import (
    LabelFileError,
    normalize_class_name,
    parse_number,
    read_label_bytes,
    read_text,
)
from detect.data.formats.paths import FileIndex, infer_split, parse_split_name
from detect.data.labels import NO_IMAGE, NO_LABEL, UNSPLIT, Box, Labels, Sample

_COORDINATE_TAGS = ("xmin", "ymin", "xmax", "ymax")


def read_labels(root: Path, label_paths: list[Path], image_paths: list[Path]) -> Labels:
    """Returns the labels of a Pascal VOC dataset. Its classes are the names that occur, sorted.

    Args:
        root: The dataset's directory.
        label_paths: The XML files to read. Those whose root is not <annotation> are skipped.
        image_paths: All image files under `root`.
    """
    image_paths = [path for path in image_paths if not path.parent.name.startswith("Segmentation")]
    labels, index = Labels("Pascal VOC", []), FileIndex(root, image_paths, map(str, label_paths))
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
    listed_splits = _read_split_lists(root, label_paths, labels)
    unlabeled_paths = dict.fromkeys(image_paths)
    for path in label_paths:
        try:
            annotation = etree.fromstring(
                read_label_bytes(path).lstrip() or b"<annotation/>", parser
            )
            if annotation.tag != "annotation":
                continue
            if entity := next((node.text for node in annotation.iter(etree.Entity)), None):
                raise ValueError(f"the XML entity {entity} is not allowed; replace it by its text")
            split = infer_split(path, root)
            image_path = _find_image(annotation, path, index, split)
            size_wh = _parse_size_wh(annotation)
        except etree.XMLSyntaxError as error:
            labels.add_error(f"{path}:{error.lineno}", f"the file is not valid XML: {error.msg}")
            continue
        except LabelFileError as error:
            labels.add_error(error.location, error.cause)
            continue
        except ValueError as error:
            labels.add_error(path, error)
            continue
        if image_path is None:
            labels.add_warning(path, f"{NO_IMAGE}, so the label is skipped")
            continue
        unlabeled_paths.pop(image_path, None)
        if listed_splits and path not in listed_splits:
            labels.add_warning(path, "the label is in no list of ImageSets/Main, so it is skipped")
            continue
        split = listed_splits.get(path) or split or infer_split(image_path, root) or UNSPLIT
        boxes = _parse_boxes(annotation, path, labels)
        labels.splits[split].append(Sample(str(image_path), boxes, declared_size_wh=size_wh))
        labels.file_count += 1
    labels.classes = sorted(labels.collect_class_names())
    for image_path in unlabeled_paths:
        labels.add_warning(image_path, f"{NO_LABEL}, so the image is skipped")
    return labels


def _read_split_lists(root: Path, label_paths: list[Path], labels: Labels) -> dict[Path, str]:
    """Returns the split of each label file that a list in `ImageSets/Main` names."""
    split_by_list = {
        path: split
        for path in find_files(root, (".txt",))
        if path.parent.name == "Main"
        and (
            split := UNSPLIT if path.stem == "default" else parse_split_name(path.stem, exact=True)
        )
    }
    stems_by_list = {
        path: [line.strip() for line in read_text(path).splitlines()] for path in split_by_list
    }
    references = (f"{stem}.xml" for stems in stems_by_list.values() for stem in stems)
    index, split_by_label = FileIndex(root, label_paths, references), {}
    # `val` and `test` are read last, so that they override `trainval`.
    for path, split in sorted(split_by_list.items(), key=lambda item: item[1] in ("val", "test")):
        for line_number, stem in enumerate(stems_by_list[path], 1):
            location = f"{path}:{line_number}"
            try:
                if stem and (label_path := index.find_file(f"{stem}.xml", path, None)):
                    split_by_label[label_path] = split
                elif stem:
                    labels.add_warning(location, f"there is no label file {stem}.xml")
            except ValueError as error:
                labels.add_error(location, error)
    return split_by_label


def _find_image(
    annotation: etree._Element, path: Path, index: FileIndex, split: str | None
) -> Path | None:
    """Renaming files leaves <filename> stale, so the label's stem has priority."""
    declared_name = (annotation.findtext("filename") or "").strip()
    image_name = path.stem + (Path(declared_name).suffix or ".jpg")
    return index.find_file(image_name, path, split, fallback=declared_name)


def _parse_size_wh(annotation: etree._Element) -> tuple[float, float] | None:
    width, height = (
        parse_number(annotation.findtext(f"size/{tag}") or "0") for tag in ("width", "height")
    )
    return (width, height) if width and height else None


def _parse_boxes(annotation: etree._Element, path: Path, labels: Labels) -> list[Box]:
    boxes = []
    for element in annotation.iterfind("object"):
        line_number = element.sourceline
        try:
            if not (class_name := normalize_class_name(element.findtext("name") or "")):
                raise ValueError("the object has no <name>")
            xyxy = []
            for tag in _COORDINATE_TAGS:
                if (coordinate := element.find(f"bndbox/{tag}")) is None:
                    raise ValueError(f"the object has no <bndbox> with <{tag}>")
                line_number = coordinate.sourceline
                xyxy.append(parse_number(coordinate.text or ""))
        except ValueError as error:
            labels.add_error(f"{path}:{line_number}", error)
            continue
        is_difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
        boxes.append(Box(class_name, tuple(xyxy), f"{path}:{element.sourceline}", is_difficult))
    return boxes
