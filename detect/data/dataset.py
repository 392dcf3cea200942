"""Opens a built dataset, with the selected classes and a validation split."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tensorflow_datasets as tfds
from ml_collections import ConfigDict
from PIL import Image

from detect.data.builder import Metadata, build_dataset, get_tfds_split_name
from detect.data.formats.discovery import read_labels
from detect.data.images import decode_image
from detect.data.labels import UNSPLIT, Labels, Problem, build_class_mapping
from detect.data.splits import is_distinct_split, select_holdout
from detect.data.validation import GroundTruth
from detect.errors import InputError

_SINGLE_CLUSTER_WARNING = (
    "most images are near-duplicates from one recording, so val is the end of that recording and "
    "scores on it will be too high; give a val split from another recording"
)


@dataclass(frozen=True)
class Split:
    """A sequence of labeled images, which are read from the TFDS dataset on demand."""

    classes: tuple[str, ...]
    source: Any  # a TFDS random-access data source
    source_indices: Sequence[int]  # of each image
    fingerprints: Sequence[str]  # of each image
    class_mapping: np.ndarray  # each stored class's index in `classes`, or -1

    def __len__(self) -> int:
        return len(self.source_indices)

    def picture(self, i: int) -> Image.Image:
        """Returns image `i` as upright RGB."""
        return decode_image(self._read_example(i)["file"].tobytes())

    def iter_images(self) -> Iterator[Image.Image]:
        """Yields every image as upright RGB."""
        return map(self.picture, range(len(self)))

    @cached_property
    def ground_truths(self) -> list[GroundTruth]:
        """The boxes of each image, with indices into `classes`."""
        stored_truths = (
            GroundTruth(*(example[field] for field in GroundTruth._fields))
            for example in map(self._read_example, range(len(self)))
        )
        return [truth.remap_classes(self.class_mapping) for truth in stored_truths]

    def exclude_images(self, fingerprints: Container[str]) -> Split:
        """Returns a copy without the images that have one of `fingerprints`."""
        indices = [
            i for i, fingerprint in enumerate(self.fingerprints) if fingerprint not in fingerprints
        ]
        return replace(
            self,
            source_indices=[self.source_indices[i] for i in indices],
            fingerprints=[self.fingerprints[i] for i in indices],
        )

    def _read_example(self, i: int) -> dict:
        try:
            return self.source[int(self.source_indices[i])]
        except Exception as error:  # TFDS and ArrayRecord raise many types for a corrupt file
            raise _build_corruption_error(self.source.dataset_info.data_dir, error) from None


@dataclass(frozen=True)
class Dataset:
    """The splits of a built dataset."""

    path: Path  # of the TFDS directory
    digest: str  # of the images, boxes and stored splits
    classes: tuple[str, ...]
    splits: dict[str, Split]
    holdout_pool: Split | None  # the images divided into train and val, if the data has no val
    warnings: tuple[Problem, ...]

    def split(self, name: str) -> Split:
        """Returns the split `name`. Raises `InputError` if it is missing or empty."""
        if name not in self.splits:
            raise InputError(f"the data has no {name} split, only {', '.join(self.splits)}")
        if not self.splits[name]:
            raise InputError(f"the data has too few distinct images for a {name} split")
        return self.splits[name]


def select_classes(settings: ConfigDict, labels: Labels) -> tuple[str, ...]:
    """Returns `settings.classes`, or all of `labels.classes` if that is empty."""
    classes = tuple(map(str, settings.classes)) or tuple(labels.classes)
    if unknown_classes := [name for name in classes if name not in labels.classes]:
        raise InputError(
            f"data.classes names {unknown_classes[0]!r}, but the classes are "
            f"{', '.join(labels.classes)}"
        )
    return classes


def open_dataset(settings: ConfigDict, cache: str | PathLike) -> Dataset:
    """Returns the dataset at `settings.path`, which is validated and built unless it is cached.

    Args:
        settings: The `data` section of a detection config.
        cache: Directory in which built datasets are stored.

    Raises:
        InputError: If the data is missing or invalid, or its cached copy is corrupt.
    """
    labels = read_labels(settings.path)
    classes = select_classes(settings, labels)
    path = build_dataset(labels, settings.path, Path(cache).expanduser().absolute())
    try:
        builder = tfds.builder_from_directory(path)
        metadata = msgspec.convert(dict(builder.info.metadata), Metadata)
        sources = builder.as_data_source()
    except Exception as error:  # TFDS and ArrayRecord raise many types for a corrupt file
        raise _build_corruption_error(path, error) from None
    class_mapping = build_class_mapping(metadata.classes, classes)
    splits = {
        name: Split(
            classes=classes,
            source=sources[get_tfds_split_name(name)],
            source_indices=range(len(fingerprints)),
            fingerprints=fingerprints,
            class_mapping=class_mapping,
        )
        for name, fingerprints in metadata.fingerprints.items()
    }
    splits, holdout_pool = _remove_train_overlap(splits)
    warnings = metadata.warnings
    if holdout_pool:
        holdout = select_holdout(
            holdout_pool.fingerprints,
            metadata.duplicate_clusters,
            fraction=settings.val_share,
            seed=settings.split_seed,
        )
        train = holdout_pool.exclude_images(holdout.fingerprints)
        splits |= {"train": train, "val": holdout_pool.exclude_images({*train.fingerprints})}
        if holdout.divides_cluster:
            warnings = (Problem(settings.path, _SINGLE_CLUSTER_WARNING, is_fatal=False), *warnings)
    return Dataset(path, metadata.digest, classes, splits, holdout_pool, warnings)


def _remove_train_overlap(splits: dict[str, Split]) -> tuple[dict[str, Split], Split | None]:
    """Excludes val and test images from train, which is the holdout pool if there is no val."""
    train = splits.get("train") or splits.get(UNSPLIT)
    if train is None:
        return splits, None
    fingerprints_by_split = {
        name: split.fingerprints
        for name, split in splits.items()
        if name in ("val", "test") and is_distinct_split(split.fingerprints, train.fingerprints)
    }
    train = train.exclude_images(set().union(*fingerprints_by_split.values()))
    if "val" in fingerprints_by_split:
        return splits | {"train": train}, None
    return splits, train


def _build_corruption_error(path: object, error: Exception) -> InputError:
    return InputError(f"the cached dataset {path} is corrupt ({type(error).__name__}); remove it")
