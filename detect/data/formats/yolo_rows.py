"""The rows of a YOLO label file: a class, then a box or a polygon, then an optional track id."""

import re
from collections.abc import Iterable
from pathlib import Path

from detect.data.formats.parsing import LabelFileError, parse_number, read_text
from detect.data.labels import MAX_BOXES, Box, Labels

_COORDINATE_TOLERANCE = 0.1  # how far a normalized coordinate may be outside [0, 1]
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_SEPARATORS = re.compile(r"[\s,;]+")
_DECIMAL_COMMA_ROW = re.compile(r"[^,]*[^,\s;]([\s;]+-?\d(,\d+)?){4,}([\s;]+\d+)?[\s;]*")
_INTEGER = re.compile(r"-?\d+")
_KEYPOINT_VISIBILITY_FLAGS = {0, 1, 2}
_CONFIDENCE_HINT = "remove the confidence column, which only predictions have"


def read_boxes(
    path: Path, class_names: dict[int, str], labels: Labels, has_keypoints: bool
) -> list[Box]:
    """Returns the boxes of a label file, with normalized coordinates.

    Args:
        path: The label file.
        class_names: Class name by index. If it is empty, any class is accepted.
        labels: Receives an error for each invalid row.
        has_keypoints: Whether keypoints follow the box in each row. They are ignored.
    """
    try:
        rows = read_text(path).splitlines()
    except LabelFileError as error:
        labels.add_error(error.location, error.cause)
        return []
    if (box_count := sum(map(bool, map(str.strip, rows)))) > MAX_BOXES:
        labels.add_error(path, f"the file has {box_count} boxes, and the limit is {MAX_BOXES}")
        return []
    boxes = []
    for line_number, row in enumerate(rows, 1):
        try:
            if fields := _split_fields(row, class_names):
                class_name = _parse_class(fields[0], class_names)
                xyxy = _parse_xyxy(fields[1:5] if has_keypoints else _drop_track_id(fields[1:]))
                boxes.append(Box(class_name, xyxy, f"{path}:{line_number}"))
        except ValueError as error:
            labels.add_error(f"{path}:{line_number}", error)
    return boxes


def check_ambiguous_triangles(
    paths: Iterable[Path], class_names: dict[int, str], labels: Labels
) -> None:
    """Adds an error to `labels` if every row of every file could be a triangle or a tracked box.

    A box followed by a confidence and a track id of 0 or 1 has six normalized values too.
    """
    first_path = None
    for path in paths:
        for row in read_text(path).splitlines():
            if fields := _split_fields(row, class_names):
                if not _resembles_tracker_output(fields[1:]):
                    return
                first_path = first_path or path
    if first_path:
        labels.add_error(
            first_path,
            "every row could be a triangle, or a box with a confidence and a track id; "
            f"{_CONFIDENCE_HINT}, or write a triangle's coordinates with decimal points",
        )


def _is_normalized(value: float) -> bool:
    return -_COORDINATE_TOLERANCE <= value <= 1 + _COORDINATE_TOLERANCE


def _resembles_tracker_output(fields: list[str]) -> bool:
    """Returns whether a box is followed by one integer and one fraction, in either order."""
    return len(fields) == 6 and sum(bool(_INTEGER.fullmatch(field)) for field in fields[4:]) == 1


def _drop_track_id(fields: list[str]) -> list[str]:
    """Returns the coordinates among `fields`, which follow the class. Their count is even."""
    values = [parse_number(field) for field in fields]
    is_normalized = list(map(_is_normalized, values))
    if _resembles_tracker_output(fields) and all(is_normalized[:4]) and sum(is_normalized) == 5:
        raise ValueError(f"the box seems to have a confidence and a track id; {_CONFIDENCE_HINT}")
    if len(values) < 5 or len(values) % 2 == 0:
        return fields
    if len(values) % 3 == 1 and {*values[6::3]} <= _KEYPOINT_VISIBILITY_FLAGS:
        raise ValueError(
            "the row could be a box with keypoints, or a polygon with a track id; give "
            "`kpt_shape` in the dataset's YAML, or remove the track id"
        )
    if _INTEGER.fullmatch(fields[-1]) or (values[-1].is_integer() and not is_normalized[-1]):
        return fields[:-1]
    raise ValueError(
        f"the row has {len(values)} numbers after the class, and the last, {fields[-1]}, is not "
        f"an integer track id; correct the row, or {_CONFIDENCE_HINT}"
    )


def _split_fields(row: str, class_names: dict[int, str]) -> list[str]:
    """Returns the class, whose name may contain spaces, and then each number."""
    if "," in row and _DECIMAL_COMMA_ROW.fullmatch(row):
        row = row.replace(",", ".")
    tokens = [token for token in _SEPARATORS.split(row) if token]
    if not tokens or _NUMBER.fullmatch(tokens[0]):
        return tokens
    known_name_lengths = [
        length
        for length in range(1, len(tokens))
        if " ".join(tokens[:length]) in class_names.values()
    ]
    word_count = next(
        (i for i, token in enumerate(tokens) if _NUMBER.fullmatch(token)), len(tokens)
    )
    name_length = max(known_name_lengths, default=word_count)
    return [" ".join(tokens[:name_length]), *tokens[name_length:]]


def _parse_class(text: str, class_names: dict[int, str]) -> str:
    if not _NUMBER.fullmatch(text):
        if class_names and text not in class_names.values():
            raise ValueError(f"{text!r} is neither the index nor the name of a class")
        return text
    index = parse_number(text)
    if index < 0 or not index.is_integer():
        raise ValueError(f"class {text} is not a non-negative integer; a row starts with its class")
    if class_names and index not in class_names:
        raise ValueError(
            f"there is no class {text}; the class indices range from {min(class_names)} to "
            f"{max(class_names)}"
        )
    return class_names.get(int(index), str(int(index)))


def _parse_xyxy(fields: list[str]) -> tuple[float, ...]:
    values = [parse_number(field) for field in fields]
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        raise ValueError(
            f"the row has {len(values)} numbers after the class, but a box has 4 "
            "(x, y, width, height) and a polygon has 3 or more pairs"
        )
    if invalid_values := [value for value in values if not _is_normalized(value)]:
        raise ValueError(f"normalized coordinate {invalid_values[0]:g} is outside [0, 1]")
    if len(values) == 4:
        x, y, width, height = values
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
