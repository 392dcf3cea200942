"""Detection metrics: mAP from pycocotools, and precision and recall from the confusion matrix."""

import contextlib
import io
from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detect.data.dataset import Split
from detect.data.labels import build_class_mapping
from detect.data.validation import GroundTruth
from detect.errors import InputError
from detect.evaluation.matching import compute_confusion_matrix, convert_to_ltwh
from detect.inference.detector import Detections, Detector

SUMMARY_METRICS = ("precision", "recall", "map50", "map50_95")
_COCO_MAX_DETECTIONS = 100  # Per image and class.
_MAX_LISTED_NAMES = 5


def score(
    detector: Detector, split: Split, with_halves: bool = False, square_only: bool = False
) -> dict:
    """Returns the metrics of `detector` on the classes whose names are also in `split`.

    The result has the keys of `compute_detection_metrics`, `size` and `unscored_classes`.

    Args:
        detector: The detector to evaluate.
        split: The images and their ground truth.
        with_halves: Whether to add `halves`, the metrics of the even and of the odd images. One
            subset can then select a model, and the other can estimate its accuracy.
        square_only: Whether precision and recall use the square padding of mAP, instead of the
            padding of `Detector.stream`. This saves a second forward pass on a CPU.

    Raises:
        InputError: There is no box of a common class, or an image has more boxes than
            `prediction.max_boxes`.
    """
    classes = _select_common_classes(detector, split)
    validate_max_boxes(split, detector.config.prediction.max_boxes)
    sizes_wh = {(int(truth.size_wh[0]), int(truth.size_wh[1])) for truth in split.ground_truths}
    detection_pairs = detector.stream_for_scoring(split.iter_images(), sizes_wh, square_only)
    detector_mapping = build_class_mapping(detector.classes, classes)
    map_detections, predictions = (
        [_remap_classes(detections, detector_mapping) for detections in detections_by_image]
        for detections_by_image in zip(*detection_pairs, strict=True)
    )
    split_mapping = build_class_mapping(split.classes, classes)
    ground_truths = [truth.remap_classes(split_mapping) for truth in split.ground_truths]
    min_score = detector.config.prediction.min_score

    def score_subset(subset: slice) -> dict:
        return compute_detection_metrics(
            map_detections[subset], ground_truths[subset], classes, min_score, predictions[subset]
        )

    metrics = score_subset(slice(None))
    if with_halves and len(ground_truths) > 1:
        with contextlib.suppress(InputError):  # One subset may have no boxes.
            subset_metrics = [score_subset(slice(start, None, 2)) for start in (0, 1)]
            keys = (*SUMMARY_METRICS, "images")
            metrics["halves"] = [{key: values[key] for key in keys} for values in subset_metrics]
    unscored_classes = [name for name in split.classes if name not in classes]
    return metrics | {"size": detector.size, "unscored_classes": unscored_classes}


def validate_max_boxes(split: Split, max_boxes: int) -> None:
    """Raises `InputError` if an image has more than `max_boxes` boxes, which would cap recall."""
    box_count = max(len(ground_truth.classes) for ground_truth in split.ground_truths)
    if box_count > max_boxes:
        raise InputError(
            f"an image has {box_count} boxes; raise prediction.max_boxes from {max_boxes}"
        )


def compute_detection_metrics(
    map_detections: Sequence[Detections],
    ground_truths: Sequence[GroundTruth],
    classes: Sequence[str],
    min_score: float,
    predictions: Sequence[Detections] | None = None,
) -> dict:
    """Returns `SUMMARY_METRICS` for each class that has boxes, their means, and a confusion matrix.

    Args:
        map_detections: Each image's detections for mAP, including low-confidence ones.
        ground_truths: Each image's ground-truth boxes.
        classes: Class names, by class index.
        min_score: The score threshold of `predictions`.
        predictions: Each image's detections for precision, recall and the confusion matrix. The
            default is those of `map_detections` with a score of at least `min_score`.

    Raises:
        InputError: No class has a ground-truth box.
    """
    if predictions is None:
        predictions = [
            _filter_detections(detections, detections.scores >= min_score)
            for detections in map_detections
        ]
    counts = compute_confusion_matrix(predictions, ground_truths, len(classes))
    curves = _compute_precision_curves(map_detections, ground_truths, len(classes))
    metrics_by_class = {}
    for index, name in enumerate(classes):
        if box_count := int(counts[index].sum()):
            true_positive_count, class_curves = counts[index, index], curves[..., index]
            metrics_by_class[name] = {
                "boxes": box_count,
                "precision": float(true_positive_count / max(counts[:, index].sum(), 1)),
                "recall": float(true_positive_count / box_count),
                "map50": float(class_curves[0].mean()),
                "map50_95": float(class_curves.mean()),
                "precision_by_recall": class_curves[0].round(4).tolist(),
            }
    if not metrics_by_class:
        raise InputError(
            f"the split has no boxes of {_format_names(classes)}, so it cannot be scored"
        )
    means = {
        key: float(np.mean([metrics[key] for metrics in metrics_by_class.values()]))
        for key in SUMMARY_METRICS
    }
    return means | {
        "images": len(ground_truths),
        "min_score": min_score,
        "classes": metrics_by_class,
        "confusion": {"classes": list(classes), "counts": counts.tolist()},
    }


def _select_common_classes(detector: Detector, split: Split) -> list[str]:
    is_common = build_class_mapping(split.classes, detector.classes) >= 0
    if not is_common.any():
        raise InputError(
            f"the model's classes ({_format_names(detector.classes)}) include none of the data's "
            f"({_format_names(split.classes)}); train it on this data, or give them the same names"
        )
    return list(compress(split.classes, is_common))


def _format_names(names: Sequence[str]) -> str:
    is_truncated = len(names) > _MAX_LISTED_NAMES
    return ", ".join([*names[:_MAX_LISTED_NAMES], "…"] if is_truncated else names)


def _filter_detections(detections: Detections, mask: np.ndarray) -> Detections:
    return Detections(*(array[mask] for array in detections))


def _remap_classes(detections: Detections, class_mapping: np.ndarray) -> Detections:
    """Drops the detections of classes that map to -1."""
    classes = class_mapping[detections.classes]
    return _filter_detections(detections._replace(classes=classes), classes >= 0)


def _compute_precision_curves(
    detections: Sequence[Detections], ground_truths: Sequence[GroundTruth], class_count: int
) -> np.ndarray:
    """Returns COCO's interpolated precision, with shape (IoU thresholds, recalls, classes)."""
    crowd_flags = (ground_truth.crowd for ground_truth in ground_truths)
    scores = (image_detections.scores for image_detections in detections)
    max_box_count = max(np.bincount(truth.classes, minlength=1).max() for truth in ground_truths)
    # COCO's limit would cap the recall of a class that has more boxes than that in one image.
    exceeds_limit = max_box_count > _COCO_MAX_DETECTIONS
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints its progress.
        evaluator = COCOeval(
            _build_coco_dataset(ground_truths, "iscrowd", crowd_flags, class_count),
            _build_coco_dataset(detections, "score", scores, class_count),
            "bbox",
        )
        params = evaluator.params
        params.maxDets = [10 * int(max_box_count) if exceeds_limit else _COCO_MAX_DETECTIONS]
        params.areaRng, params.areaRngLbl = [[0, np.inf]], ["all"]
        evaluator.evaluate()
        evaluator.accumulate()
    return evaluator.eval["precision"][..., 0, 0]


def _build_coco_dataset(
    boxes_by_image: Sequence[Detections | GroundTruth],
    field: str,
    values_by_image: Iterable[np.ndarray],
    class_count: int,
) -> COCO:
    """Each annotation also has the key `field`, with its box's entry in `values_by_image`."""
    annotations = [
        {
            "image_id": image_id,
            "category_id": class_index,
            "bbox": box_ltwh,
            "area": box_ltwh[2] * box_ltwh[3],
            field: value,
        }
        for image_id, (boxes, values) in enumerate(
            zip(boxes_by_image, values_by_image, strict=True)
        )
        for box_ltwh, class_index, value in zip(
            convert_to_ltwh(boxes.boxes_xyxy).tolist(),
            boxes.classes.tolist(),
            values.tolist(),
            strict=True,
        )
    ]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": i} for i in range(len(boxes_by_image))],
        "categories": [{"id": i} for i in range(class_count)],
        # pycocotools uses the annotation id 0 to mean "unmatched".
        "annotations": [annotation | {"id": i} for i, annotation in enumerate(annotations, 1)],
    }
    coco.createIndex()
    return coco
