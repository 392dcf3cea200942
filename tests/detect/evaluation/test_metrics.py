import numpy as np
import pytest

import detect
from detect.data.validation import GroundTruth
from detect.evaluation.metrics import compute_detection_metrics
from detect.inference.detector import Detections
from tests.image_datasets import open_test_dataset, write_yolo_dataset

BOX_A, BOX_B, BOX_C = (0, 0, 10, 10), (20, 20, 30, 30), (50, 50, 60, 60)
CUP_BOX = (20, 10, 60, 30)  # The only box in the val split of `write_yolo_dataset`.


def create_ground_truth(*rows):
    """Each row is (box, class index, is crowd)."""
    boxes, classes, is_crowd = zip(*rows, strict=True) if rows else ((), (), ())
    boxes_xyxy, size_wh = np.reshape(boxes, (-1, 4)).astype(float), np.array([100, 100])
    return GroundTruth(size_wh, boxes_xyxy, np.array(classes, int), np.array(is_crowd, bool))


def create_detections(*rows):
    """Each row is (box, class index, score)."""
    boxes, classes, scores = zip(*rows, strict=True) if rows else ((), (), ())
    return Detections(np.reshape(boxes, (-1, 4)), np.array(scores), np.array(classes, int))


class StubDetector(detect.Detector):
    """Yields the same detections for every image."""

    def __init__(self, classes, map_detections, predictions):
        self.size, self.config, self.classes = 64, detect.default_config(), classes
        self._detection_pair = map_detections, predictions

    def stream_for_scoring(self, images, sizes_wh, square_only=False):
        return (self._detection_pair for _ in images)


@pytest.fixture(scope="module")
def val_split(tmp_path_factory):
    directory = tmp_path_factory.mktemp("metrics")
    return open_test_dataset(write_yolo_dataset(directory / "dataset"), directory).split("val")


def test_average_precision_matches_hand_computed_value():
    """By score: a true positive, a false positive, and a low-confidence match at an IoU of 0.72."""
    ground_truths = [
        create_ground_truth((BOX_A, 0, False), (BOX_B, 0, False)),
        create_ground_truth(),
    ]
    detections = [
        create_detections((BOX_A, 0, 0.9), ((20, 20, 30, 27.2), 0, 0.1)),
        create_detections((BOX_C, 0, 0.8)),
    ]
    metrics = compute_detection_metrics(detections, ground_truths, ["cup", "absent"], 0.25)
    two_match_ap, one_match_ap = (51 + 50 * 2 / 3) / 101, 51 / 101
    assert metrics["map50"] == pytest.approx(two_match_ap)
    assert metrics["map50_95"] == pytest.approx((5 * two_match_ap + 5 * one_match_ap) / 10)
    assert (metrics["precision"], metrics["recall"]) == (0.5, 0.5)
    assert list(metrics["classes"]) == ["cup"]
    assert metrics["confusion"]["counts"] == [[1, 0, 1], [0, 0, 0], [1, 0, 0]]


def test_crowd_region_is_ignored_and_misclassification_is_off_diagonal():
    crowd_row = ((40, 40, 90, 90), 0, True)
    ground_truth = create_ground_truth((BOX_A, 0, False), crowd_row, (BOX_B, 1, False))
    detections = create_detections((BOX_C, 0, 0.9), (BOX_A, 0, 0.8), (BOX_B, 0, 0.7))
    metrics = compute_detection_metrics([detections], [ground_truth], ["x", "y"], 0.25)
    assert [row["map50"] for row in metrics["classes"].values()] == pytest.approx([1, 0])
    assert metrics["confusion"]["counts"] == [[1, 0, 0], [1, 0, 0], [0, 0, 0]]


def test_metrics_are_zero_without_detections():
    ground_truth = create_ground_truth((BOX_A, 0, False))
    metrics = compute_detection_metrics([create_detections()], [ground_truth], ["cup"], 0.25)
    assert (metrics["map50"], metrics["precision"], metrics["recall"]) == (0, 0, 0)


def test_same_class_match_takes_precedence_over_higher_score():
    ground_truth = create_ground_truth((BOX_A, 0, False), (BOX_B, 1, False))
    detections = create_detections((BOX_A, 1, 0.9), (BOX_A, 0, 0.6), (BOX_B, 1, 0.5))
    metrics = compute_detection_metrics([detections], [ground_truth], ["x", "y"], 0.25)
    assert metrics["confusion"]["counts"] == [[1, 0, 0], [0, 1, 0], [0, 1, 0]]
    rates = [(row["precision"], row["recall"]) for row in metrics["classes"].values()]
    assert rates == [(1, 1), (0.5, 1)]


def test_classes_are_matched_by_name(val_split):
    detections = create_detections((BOX_A, 0, 0.9), (CUP_BOX, 1, 0.8))
    metrics = detect.score(StubDetector(("dog", "cup"), detections, detections), val_split)
    assert (metrics["map50_95"], metrics["unscored_classes"]) == (pytest.approx(1), ["phone"])
    with pytest.raises(detect.InputError, match="none of the data's"):
        detect.score(StubDetector(("dog", "cat"), detections, detections), val_split)


def test_recall_counts_only_top_class_and_map_counts_every_class(val_split):
    rows = [(CUP_BOX, 1, 0.8), (CUP_BOX, 0, 0.7)]
    detector = StubDetector(("cup", "phone"), create_detections(*rows), create_detections(rows[0]))
    metrics = detect.score(detector, val_split)
    assert (metrics["map50"], metrics["recall"]) == (pytest.approx(1), 0)
    assert metrics["confusion"]["counts"] == [[0, 1, 0], [0, 0, 0], [0, 0, 0]]


def test_map_of_official_weights_matches_pytorch(real_data, tmp_path):
    detector = detect.Detector(detect.read_pt(real_data / "weights/yolov5n.pt"))
    split = open_test_dataset(real_data / "coco_val80", tmp_path).split("val")
    metrics = detect.score(detector, split)
    assert (metrics["map50"], metrics["map50_95"]) == pytest.approx((0.4880, 0.3177), abs=0.005)


def test_split_of_one_image_is_scored_without_halves(val_split):
    detections = create_detections((CUP_BOX, 0, 0.9))
    metrics = detect.score(StubDetector(("cup",), detections, detections), val_split, True)
    assert (metrics["images"], metrics["recall"], "halves" in metrics) == (1, 1, False)
