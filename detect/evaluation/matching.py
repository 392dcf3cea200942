"""Matches detections to ground truth, for precision, recall and the confusion matrix."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int, Real
from pycocotools import mask

from detect.data.validation import GroundTruth
from detect.inference.detector import Detections

_MIN_MATCH_IOU = 0.5


def convert_to_ltwh(boxes_xyxy: Real[np.ndarray, "boxes 4"]) -> Float[np.ndarray, "boxes 4"]:
    """Returns the boxes as COCO's left, top, width and height."""
    return np.hstack([boxes_xyxy[:, :2], boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]], dtype=float)


def compute_confusion_matrix(
    predictions: Sequence[Detections], ground_truths: Sequence[GroundTruth], class_count: int
) -> Int[np.ndarray, "{class_count}+1 {class_count}+1"]:
    """Returns counts by true class (rows) and detected class (columns), with background last.

    In descending order of score, each detection matches the unmatched ground-truth box of the same
    class that has the highest IoU, if that is at least 0.5. Remaining detections that overlap a
    crowd region of their class are ignored. The others then match unmatched boxes of any class in
    the same way.

    Args:
        predictions: Each image's detections, in descending order of score. All of them count.
        ground_truths: Each image's ground-truth boxes.
        class_count: Number of classes, without background.
    """
    counts = np.zeros((class_count + 1,) * 2, int)
    for detections, ground_truth in zip(predictions, ground_truths, strict=True):
        true_classes, is_crowd = ground_truth.classes, ground_truth.crowd
        boxes_ltwh = map(convert_to_ltwh, (detections.boxes_xyxy, ground_truth.boxes_xyxy))
        is_same_class = detections.classes[:, None] == true_classes
        ious = np.reshape(mask.iou(*boxes_ltwh, is_crowd.astype(np.uint8)), is_same_class.shape)
        overlaps_crowd = ((ious >= _MIN_MATCH_IOU) & is_same_class & is_crowd).any(axis=1)
        ious = ious * ~is_crowd

        rows, columns = _match_greedily(ious * is_same_class)
        ious[overlaps_crowd] = ious[rows] = ious[:, columns] = 0
        misclassified_rows, misclassified_columns = _match_greedily(ious)
        rows, columns = rows + misclassified_rows, columns + misclassified_columns

        is_false_positive, is_false_negative = ~overlaps_crowd, ~is_crowd
        is_false_positive[rows] = is_false_negative[columns] = False
        np.add.at(counts, (true_classes[columns], detections.classes[rows]), 1)
        np.add.at(counts[-1], detections.classes[is_false_positive], 1)
        np.add.at(counts[:, -1], true_classes[is_false_negative], 1)
    return counts


def _match_greedily(ious: Float[np.ndarray, "detections boxes"]) -> tuple[list[int], list[int]]:
    """Returns the matched row and column indices. Earlier rows have priority."""
    rows: list[int] = []
    columns: list[int] = []
    for row in np.flatnonzero((ious >= _MIN_MATCH_IOU).any(axis=1)).tolist():
        available_ious = ious[row].copy()
        available_ious[columns] = 0
        if available_ious.max() >= _MIN_MATCH_IOU:
            rows.append(row)
            columns.append(int(available_ious.argmax()))
    return rows, columns
