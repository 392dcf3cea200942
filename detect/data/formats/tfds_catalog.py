"""Detection datasets from the TensorFlow Datasets catalog, such as `coco/2017` and `voc/2007`."""

import contextlib
import sys
from collections.abc import Generator
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.object_detection import coco, voc

from detect.data.formats.paths import parse_split_name
from detect.data.labels import Box, Labels, Sample
from detect.errors import InputError

_MAX_REASON_LENGTH = 200


def read_labels(name: str) -> Labels:
    """Returns the labels of the catalog dataset `name`, which TFDS downloads on first use."""
    with _substitute_tensorflow():
        try:
            builder = tfds.builder(name, file_format="array_record")
            class_feature = builder.info.features["objects"]["label"]
            download_config = tfds.download.DownloadConfig(try_download_gcs=False)
            with contextlib.redirect_stdout(sys.stderr):  # TFDS prints its progress
                builder.download_and_prepare(download_config=download_config)
            sources = builder.as_data_source(decoders={"image": tfds.decode.SkipDecoding()})
        except Exception as error:  # TFDS raises many types for a wrong name or a failed download
            reason = str(error).strip().partition("\n")[0][:_MAX_REASON_LENGTH]
            raise InputError(
                f"tfds:{name} is not a detection dataset that tensorflow-datasets can prepare here "
                f"({type(error).__name__}: {reason})"
            ) from None
    labels = Labels("TFDS", list(class_feature.names))
    for split, source in sources.items():
        samples = [
            _read_sample(source, i, f"{builder.info.full_name}/{split}/{i}", labels.classes)
            for i in range(len(source))
        ]
        if any(sample.boxes for sample in samples):  # a test split may have no public labels
            labels.splits[parse_split_name(split) or split] += samples
    return labels


@contextlib.contextmanager
def _substitute_tensorflow() -> Generator[None]:
    """Replaces `tf` in the `coco` and `voc` builders, which use only `int64` and `GFile`."""
    gfile = SimpleNamespace(GFile=open)
    substitute = SimpleNamespace(int64=np.int64, io=SimpleNamespace(gfile=gfile))
    originals = coco.tf, voc.tf
    coco.tf = voc.tf = substitute
    try:
        yield
    finally:
        coco.tf, voc.tf = originals


def _read_sample(source: Any, index: int, name: str, class_names: list[str]) -> Sample:
    objects = source[index]["objects"]
    classes, boxes_yxyx = objects["label"], np.array(objects["bbox"]).tolist()
    crowd_flags = objects.get("is_crowd", objects.get("is_difficult", [False] * len(classes)))
    boxes = [
        Box(class_names[class_index], (left, top, right, bottom), name, bool(is_crowd))
        for class_index, (top, left, bottom, right), is_crowd in zip(
            classes, boxes_yxyx, crowd_flags, strict=True
        )
    ]
    return Sample(name, boxes, is_normalized=True, load_bytes=partial(_read_image, source, index))


def _read_image(source: Any, index: int) -> bytes:
    return source[index]["image"]
