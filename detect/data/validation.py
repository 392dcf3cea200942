"""Decodes every image, converts its boxes to pixels, and reports invalid or leaked samples."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt8
from more_itertools import map_reduce

from detect.data.duplicates import compute_thumbnail, find_nearest_neighbors
from detect.data.images import decode_image
from detect.data.labels import MAX_BOXES, SYNTHETIC_FORMAT, UNSPLIT, Labels, Problem, Sample

_FINGERPRINT_LENGTH = 16


class GroundTruth(NamedTuple):
    """The boxes of one image, in pixels of the upright image. The fields are TFDS features."""

    size_wh: np.ndarray  # int32 [2]
    boxes_xyxy: np.ndarray  # float32 [boxes, 4]
    classes: np.ndarray  # int32 [boxes]
    crowd: np.ndarray  # bool [boxes]: ignored in training and evaluation

    def remap_classes(self, class_mapping: Int[np.ndarray, " source_classes"]) -> GroundTruth:
        """Returns a copy with the class indices of `class_mapping`. It drops boxes mapped to -1."""
        classes = class_mapping[self.classes]
        mask = classes >= 0
        return GroundTruth(self.size_wh, self.boxes_xyxy[mask], classes[mask], self.crowd[mask])


class ValidatedSample(NamedTuple):
    """A sample whose image can be decoded."""

    sample: Sample
    ground_truth: GroundTruth
    fingerprint: str  # hash of the encoded image
    thumbnail: np.ndarray


class Leak(NamedTuple):
    """An image of val or test, and its near-duplicate in train or val."""

    splits: tuple[str, str]
    samples: tuple[ValidatedSample, ValidatedSample]
    similarity: float


@dataclass(frozen=True)
class ValidationReport:
    """The usable samples of a dataset, and its problems."""

    format: str
    classes: tuple[str, ...]
    splits: dict[str, list[ValidatedSample]]
    problems: tuple[Problem, ...]  # errors before warnings
    leaks: tuple[Leak, ...]  # by descending similarity

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.is_fatal]


def validate_labels(labels: Labels, data_path: str) -> ValidationReport:
    """Returns the validated samples of `labels`, with all errors, warnings and leaks.

    Args:
        labels: The result of a format's reader.
        data_path: The user's DATA argument, as the location of dataset-level problems.
    """
    problems, splits = list(labels.problems), {}
    validate_sample = partial(_validate_sample, {name: i for i, name in enumerate(labels.classes)})
    with ThreadPoolExecutor() as executor:
        for name, samples in labels.splits.items():
            unique_samples, conflicts = _deduplicate_samples(samples)
            results = list(executor.map(validate_sample, unique_samples))
            problems += conflicts
            problems += [problem for _, sample_problems in results for problem in sample_problems]
            if validated_samples := [validated for validated, _ in results if validated]:
                splits[name] = validated_samples
    # Synthetic images are similar by construction, but sampled independently.
    leaks = [] if labels.format == SYNTHETIC_FORMAT else _find_leaks(splits)
    problems += _list_split_warnings(splits) + _list_leak_warnings(leaks)
    if not any(len(sample.ground_truth.classes) for split in splits.values() for sample in split):
        problems.append(Problem(data_path, _explain_missing_boxes(labels), is_fatal=True))
    problems.sort(key=lambda problem: not problem.is_fatal)
    return ValidationReport(
        labels.format, tuple(labels.classes), splits, tuple(problems), tuple(leaks)
    )


def stack_thumbnails(samples: Sequence[ValidatedSample]) -> UInt8[np.ndarray, "images side side"]:
    """Returns the thumbnails of `samples` as one array."""
    return np.stack([sample.thumbnail for sample in samples])


def _explain_missing_boxes(labels: Labels) -> str:
    has_boxes = any(sample.boxes for sample in labels.list_samples())
    if has_boxes or not labels.file_count or labels.has_errors:
        return "no labeled image was found, in YOLO text, Pascal VOC, COCO JSON or LabelMe JSON"
    if labels.file_count == 1:
        summary = "1 label file was found and it is empty"
    else:
        summary = f"{labels.file_count} label files were found and all are empty"
    return f"{summary}, so no image has a box; export the {labels.format} annotations again"


def _deduplicate_samples(samples: list[Sample]) -> tuple[list[Sample], list[Problem]]:
    """Returns the first sample of each image, and an error for each later one that differs."""
    samples_by_name: dict[str, Sample] = {}
    conflicts = []
    for sample in samples:
        pair = samples_by_name.setdefault(sample.name, sample), sample
        if len({tuple((box.class_name, box.xyxy) for box in item.boxes) for item in pair}) > 1:
            locations = " and ".join(item.boxes[0].location for item in pair if item.boxes)
            cause = f"the image has two different labels; see {locations}"
            conflicts.append(Problem(sample.name, cause, is_fatal=True))
    return list(samples_by_name.values()), conflicts


def _list_split_warnings(splits: dict[str, list[ValidatedSample]]) -> list[Problem]:
    """Warns of the images that `open_dataset` excludes from training."""
    warnings = []
    train_fingerprints = {validated.fingerprint for validated in splits.get("train", [])}
    for split_name in ("val", "test"):
        if shared_names := [
            validated.sample.name
            for validated in splits.get(split_name, [])
            if validated.fingerprint in train_fingerprints
        ]:
            cause = (
                f"this {split_name} image is also in train ({len(shared_names)} in total); "
                "no image is used for both"
            )
            warnings.append(Problem(shared_names[0], cause, is_fatal=False))
    if train_fingerprints and (unsplit := splits.get(UNSPLIT)):
        cause = f"this image is in no split ({len(unsplit)} in total), so training skips it"
        warnings.append(Problem(unsplit[0].sample.name, cause, is_fatal=False))
    return warnings


def _find_leaks(splits: dict[str, list[ValidatedSample]]) -> list[Leak]:
    leaks = []
    split_names = [name for name in ("train", "val", "test") if name in splits]
    for reference_name, query_name in combinations(split_names, 2):
        queries, references = splits[query_name], splits[reference_name]
        neighbors = find_nearest_neighbors(stack_thumbnails(queries), stack_thumbnails(references))
        for i in np.flatnonzero(neighbors.is_duplicate).tolist():
            pair = queries[i], references[neighbors.indices[i]]
            similarity = min(float(neighbors.similarities[i]), 1.0)
            leaks.append(Leak((query_name, reference_name), pair, similarity))
    return sorted(leaks, key=lambda leak: -leak.similarity)


def _list_leak_warnings(leaks: list[Leak]) -> list[Problem]:
    """Returns one warning per pair of splits. `_list_split_warnings` covers identical files."""
    inexact_leaks = (
        leak for leak in leaks if leak.samples[0].fingerprint != leak.samples[1].fingerprint
    )
    leaks_by_splits = map_reduce(inexact_leaks, lambda leak: leak.splits)
    warnings = []
    for (query_name, reference_name), split_leaks in leaks_by_splits.items():
        query, reference = split_leaks[0].samples
        cause = (
            f"this {query_name} image has a near-duplicate in {reference_name} "
            f"({len(split_leaks)} in total), {reference.sample.name}, "
            f"so scores on {query_name} may be too high"
        )
        warnings.append(Problem(query.sample.name, cause, is_fatal=False))
    return warnings


def _validate_sample(
    class_indices: dict[str, int], sample: Sample
) -> tuple[ValidatedSample | None, list[Problem]]:
    try:
        if len(sample.boxes) > MAX_BOXES:
            raise ValueError(
                f"the image has {len(sample.boxes)} boxes, and the limit is {MAX_BOXES}"
            )
        encoded = sample.read_bytes()
        image = decode_image(encoded)
        _check_declared_size(sample, image.size)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        return None, [Problem(sample.name, cause, is_fatal=True)]
    ground_truth, problems = _build_ground_truth(sample, image.size, class_indices)
    fingerprint = hashlib.sha256(encoded).hexdigest()[:_FINGERPRINT_LENGTH]
    return ValidatedSample(sample, ground_truth, fingerprint, compute_thumbnail(image)), problems


def _check_declared_size(sample: Sample, size_wh: tuple[int, int]) -> None:
    if sample.boxes and sample.declared_size_wh not in (None, size_wh):
        declared_size = "×".join(f"{side:g}" for side in sample.declared_size_wh or ())
        raise ValueError(
            f"the image is displayed at {size_wh[0]}×{size_wh[1]}, but its label declares "
            f"{declared_size}, so it was resized or rotated after labeling; correct the label"
        )


def _build_ground_truth(
    sample: Sample, size_wh: tuple[int, int], class_indices: dict[str, int]
) -> tuple[GroundTruth, list[Problem]]:
    """Converts the boxes to pixels and clips them. Each invalid box becomes a problem."""
    max_xyxy = np.tile(size_wh, 2).astype(float)
    scale = max_xyxy if sample.is_normalized else np.ones(4)
    problems = []
    rows: dict[tuple, None] = {}  # an ordered set
    for box in sample.boxes:
        xyxy = scale * box.xyxy
        clipped_xyxy = xyxy.clip(0, max_xyxy)
        row = (*clipped_xyxy.tolist(), class_indices[box.class_name], box.is_crowd)
        if not np.isfinite(xyxy).all():
            cause, is_fatal = "a coordinate is not a finite number", True
        elif np.less(xyxy[2:], xyxy[:2]).any():
            cause, is_fatal = "the box has a negative width or height", True
        elif (xyxy[2:] == xyxy[:2]).any():
            cause, is_fatal = "the box has no area, so it is skipped", False
        elif (clipped_xyxy[2:] == clipped_xyxy[:2]).any():
            cause, is_fatal = f"the box is outside the {size_wh[0]}×{size_wh[1]} image", True
        elif row in rows:
            cause, is_fatal = "the box is a duplicate, so it is skipped", False
        else:
            rows[row] = None
            continue
        problems.append(Problem(box.location, cause, is_fatal))
    table = np.array(list(rows), np.float32).reshape(-1, 6)
    ground_truth = GroundTruth(
        size_wh=np.array(size_wh, np.int32),
        boxes_xyxy=table[:, :4],
        classes=table[:, 4].astype(np.int32),
        crowd=table[:, 5] > 0,
    )
    return ground_truth, problems
