"""The records that every label format is read into, before any image is opened."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from jaxtyping import Int

from detect.data.files import fold_name

MAX_BOXES = 2000  # per image
UNSPLIT = "all"  # the split name of images that the data assigns to no split
SYNTHETIC_FORMAT = "synthetic"
# Prefixes of `Problem.cause`, by which an inspection counts unmatched images and labels.
NO_LABEL, NO_IMAGE = "no label was found", "no image was found"


class Box(NamedTuple):
    """A box with the coordinates that its label file gives."""

    class_name: str
    xyxy: tuple[float, ...]
    location: str  # the file, and the line or index in it
    is_crowd: bool = False  # or VOC's `difficult`: ignored in training and evaluation


class Sample(NamedTuple):
    """A reference to an image, and its unvalidated boxes."""

    name: str  # the image's path, or an identifier if `load_bytes` is set
    boxes: list[Box]
    is_normalized: bool = False  # whether coordinates are in [0, 1] instead of pixels
    declared_size_wh: tuple[float, float] | None = None  # according to the label file
    load_bytes: Callable[[], bytes] | None = None  # for an image that is not a file

    def read_bytes(self) -> bytes:
        """Returns the encoded image."""
        return self.load_bytes() if self.load_bytes else Path(self.name).read_bytes()


class Problem(msgspec.Struct, frozen=True):
    """An error, which stops training and evaluation, or a warning."""

    location: str = msgspec.field(name="where")
    cause: str
    is_fatal: bool = msgspec.field(name="fatal")

    def __str__(self) -> str:
        return f"{self.location}: {self.cause}"


@dataclass
class Labels:
    """The samples of each split, and the problems that occurred while reading them."""

    format: str
    classes: list[str]
    splits: dict[str, list[Sample]] = field(default_factory=lambda: defaultdict(list))
    problems: list[Problem] = field(default_factory=list)
    file_count: int = 0  # of the label files that belong to an image

    @property
    def has_errors(self) -> bool:
        return any(problem.is_fatal for problem in self.problems)

    def list_samples(self) -> list[Sample]:
        """Returns the samples of all splits."""
        return list(chain.from_iterable(self.splits.values()))

    def collect_class_names(self) -> set[str]:
        """Returns the class names that at least one box has."""
        return {box.class_name for sample in self.list_samples() for box in sample.boxes}

    def add_error(self, location: object, cause: object) -> None:
        """Records a problem that stops training and evaluation."""
        self.problems.append(Problem(str(location), str(cause), is_fatal=True))

    def add_warning(self, location: object, cause: str) -> None:
        """Records a problem that is only reported."""
        self.problems.append(Problem(str(location), cause, is_fatal=False))


def build_class_mapping(
    source_classes: Sequence[str], target_classes: Sequence[str]
) -> Int[np.ndarray, " source_classes"]:
    """Returns the index in `target_classes` of each source class, or -1 if it has none.

    An exact match has priority. Otherwise case and separators are ignored, so that `Phone call`
    matches `phone_call`, provided that the match is unique in both lists.
    """
    source_keys, target_keys = (
        [re.sub(r"[\s_-]+", " ", fold_name(name)) for name in names]
        for names in (source_classes, target_classes)
    )

    def find_index(name: str, key: str) -> int:
        if name in target_classes:
            return target_classes.index(name)
        is_unique = source_keys.count(key) == target_keys.count(key) == 1
        return target_keys.index(key) if is_unique else -1

    return np.array(list(map(find_index, source_classes, source_keys, strict=True)), int)
