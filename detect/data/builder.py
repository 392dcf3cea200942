"""Writes validated labels of any format to a cached TensorFlow Datasets (TFDS) dataset."""

import contextlib
import hashlib
import io
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import tensorflow_datasets as tfds

import detect.data
from detect.data.duplicates import cluster_duplicates
from detect.data.labels import UNSPLIT, Labels, Problem, Sample
from detect.data.splits import is_distinct_split
from detect.data.validation import (
    ValidatedSample,
    ValidationReport,
    stack_thumbnails,
    validate_labels,
)
from detect.errors import InputError
from roadjax_common.cache import compute_source_digest, ensure_cached

_FORMAT_VERSION = 1
_DIGEST_LENGTH = 24


class Metadata(msgspec.Struct, frozen=True):
    """The contents of a built dataset's `metadata.json`."""

    classes: tuple[str, ...]
    digest: str  # of the images, boxes and splits; independent of their paths
    fingerprints: dict[str, list[str]]  # of each split's images
    # Fingerprints of near-duplicates, among the images from which val is held out.
    duplicate_clusters: list[list[str]] = msgspec.field(name="scenes")
    warnings: tuple[Problem, ...]


class _LocalDatasetInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """Disables TFDS's lookup of the dataset in Google Cloud Storage."""


class LabeledImages(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """One example per image: the bytes of its file, and the fields of `GroundTruth`."""

    VERSION = tfds.core.Version(f"{_FORMAT_VERSION}.0.0")

    def __init__(self, report: ValidationReport, data_dir: str) -> None:
        self._report = report
        super().__init__(data_dir=data_dir, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "file": tfds.features.Tensor(shape=(None,), dtype=np.uint8, encoding="bytes"),
            "size_wh": tfds.features.Tensor(shape=(2,), dtype=np.int32),
            "boxes_xyxy": tfds.features.Tensor(shape=(None, 4), dtype=np.float32),
            "classes": tfds.features.Tensor(shape=(None,), dtype=np.int32),
            "crowd": tfds.features.Tensor(shape=(None,), dtype=np.bool_),
        }
        return _LocalDatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            metadata=tfds.core.MetadataDict(msgspec.to_builtins(_build_metadata(self._report))),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: object) -> dict:
        return {
            get_tfds_split_name(name): self._generate_examples(samples)
            for name, samples in self._report.splits.items()
        }

    def _generate_examples(self, samples: list[ValidatedSample]) -> Iterator[tuple[int, dict]]:  # type: ignore[override]
        for i, (sample, ground_truth, *_) in enumerate(samples):
            encoded = np.frombuffer(sample.read_bytes(), np.uint8)
            yield i, {"file": encoded, **ground_truth._asdict()}


def get_tfds_split_name(split_name: str) -> str:
    """Returns the stored name of a split. It has a suffix because TFDS reserves the name `all`."""
    return f"{split_name}_pictures"


def build_dataset(labels: Labels, data_path: str, cache_directory: Path) -> Path:
    """Returns the TFDS directory of `labels`, which is built atomically unless it is cached.

    The cache key covers the labels, each image's size and timestamps, and this package's source.

    Args:
        labels: The result of a format's reader.
        data_path: The user's DATA argument, for error messages.
        cache_directory: Root of the cache.

    Raises:
        InputError: If validation finds an error.
    """
    sample_keys = {
        name: list(map(_compute_sample_key, samples)) for name, samples in labels.splits.items()
    }
    source_digest = compute_source_digest(detect.data)
    cache_key = _compute_digest([labels.classes, sample_keys, labels.problems, source_digest])

    def create_dataset(directory: Path) -> None:
        report = validate_labels(labels, data_path)
        if report.errors:
            first_error, *other_errors = report.errors
            suffix = f" (and {len(other_errors)} more; `roadjax detect inspect` lists them)"
            raise InputError(f"{first_error}{suffix if other_errors else ''}")
        _write_dataset(report, directory)

    return ensure_cached(cache_directory / "images" / cache_key, create_dataset)


def _write_dataset(report: ValidationReport, directory: Path) -> None:
    tfds.disable_progress_bar()
    with contextlib.redirect_stdout(io.StringIO()):
        builder = LabeledImages(report, str(directory))
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    # TFDS writes to `directory`/NAME/VERSION.
    for path in list(Path(builder.data_dir).iterdir()):
        path.move_into(directory)
    shutil.rmtree(directory / builder.name)


def _build_metadata(report: ValidationReport) -> Metadata:
    splits = sorted(report.splits.items())
    contents = [
        (name, sample.fingerprint, [array.tolist() for array in sample.ground_truth])
        for name, samples in splits
        for sample in samples
    ]
    return Metadata(
        classes=report.classes,
        digest=_compute_digest([report.classes, contents]),
        fingerprints={name: [sample.fingerprint for sample in samples] for name, samples in splits},
        duplicate_clusters=_cluster_holdout_pool(report),
        warnings=report.problems,
    )


def _cluster_holdout_pool(report: ValidationReport) -> list[list[str]]:
    """Returns the fingerprints of each duplicate cluster, or none if the data has a val split."""
    samples = report.splits.get("train") or report.splits.get(UNSPLIT, [])
    fingerprints = [validated.fingerprint for validated in samples]
    val_fingerprints = [validated.fingerprint for validated in report.splits.get("val", [])]
    if not samples or is_distinct_split(val_fingerprints, fingerprints):
        return []
    paths = [validated.sample.name for validated in samples]
    clusters = cluster_duplicates(stack_thumbnails(samples), paths)
    return [[fingerprints[i] for i in cluster] for cluster in clusters]


def _compute_digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:_DIGEST_LENGTH]


def _compute_sample_key(sample: Sample) -> object:
    """Returns a value that changes with the image or its boxes, without opening a file."""
    try:
        stat = Path(sample.name).stat()
    except OSError:
        # An image without a file is synthetic, or from a fixed version of a catalog dataset.
        # Validation reports any other missing file.
        return (sample.name, sample.boxes) if sample.load_bytes else None
    timestamps = stat.st_mtime_ns, stat.st_ctime_ns
    return sample.name, sample.boxes, sample.declared_size_wh, stat.st_size, timestamps
