"""`detect predict` on videos that are assembled from the synthetic images."""

import csv
import json
import re
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import detect
import launch
from detect.data.formats.discovery import read_labels
from detect.data.images import decode_image
from detect.video.sources import Camera
from tests.helpers import INTERRUPTIBLE, run_json
from tests.videos import write_video

EXPECTED_EVENTS = [("phone", 1.0, 4.0), ("drinking", 3.0, 5.5), ("phone", 7.0, 8.0)]
MIN_SCORE = 0.15


@pytest.fixture(scope="module")
def image_by_classes(detector_run):
    """For each set of classes, the image that the test model classifies by the largest margin.

    Images on which the briefly trained model duplicates a box are skipped.
    """
    detector, images, margins = launch.load(detector_run), {}, {}
    default_min_score = detector.config.prediction.min_score
    detector.config.prediction.min_score = 0.01
    for sample in read_labels("synthetic:cabins").splits["val"]:
        image = np.asarray(decode_image(sample.read_bytes()))
        classes = frozenset(box.class_name for box in sample.boxes)
        detections = detector(image)
        if (detections.scores >= default_min_score).sum() > len(sample.boxes):
            continue
        scores = detect.best_scores(detections, detector.classes)
        margin = min(
            (scores.get(name, 0) - MIN_SCORE) * (1 if name in classes else -1)
            for name in detector.classes
        )
        if margin > margins.get(classes, 0):
            images[classes], margins[classes] = image, margin
    return images


def build_predict_arguments(run_directory, source, output_directory):
    flags = f"--model={run_directory}", f"--out={output_directory}", f"--min-score={MIN_SCORE}"
    return "detect", "predict", source, *flags


def read_outputs(directory):
    """Returns the frames, detection records and event rows, and asserts that the files agree."""
    with detect.Video(directory / "annotated.mp4") as video:
        frames = list(video)
    with (directory / "events.csv").open() as file:
        events = list(csv.DictReader(file))
    records = list(map(json.loads, (directory / "detections.jsonl").read_text().splitlines()))
    assert [record["frame"] for record in records] == list(range(len(frames)))
    times_s = [record["time_s"] for record in records]
    assert [frame.start_s for frame in frames] == pytest.approx(times_s, abs=1e-3)
    assert Image.open(directory / "timeline.png").width > 1000
    return frames, records, events


def test_events_are_detected_in_a_rotated_variable_rate_video(
    detector_run, image_by_classes, tmp_path, capsys
):
    times_s = np.concatenate([np.arange(0, 3.49, 1 / 30), np.arange(3.5, 9, 1 / 8)]).round(3)
    frame_classes = [
        {name for name, start_s, end_s in EXPECTED_EVENTS if start_s <= time_s < end_s}
        for time_s in times_s
    ]
    # One false positive and two false negatives.
    frame_classes[10], frame_classes[60], frame_classes[108] = {"drinking"}, set(), set()
    images = [image_by_classes[frozenset(classes)] for classes in frame_classes]
    path = write_video(
        tmp_path / "行车 1.mp4",
        [np.rot90(image) for image in images],
        times_s,
        audio_s=2.0,
        configure_stream=lambda stream: stream.set_display_rotation(-90),
    )
    result, _ = run_json(capsys, *build_predict_arguments(detector_run, path, tmp_path / "out"))
    frames, records, events = read_outputs(tmp_path / "out")
    assert [{box["class"] for box in record["boxes"]} for record in records] == frame_classes
    assert [(row["behaviour"], float(row["start_s"]), float(row["end_s"])) for row in events] == [
        (name, pytest.approx(start_s, abs=0.2), pytest.approx(end_s, abs=0.2))
        for name, start_s, end_s in EXPECTED_EVENTS
    ]
    assert (result["frames"], len(result["events"])) == (len(times_s), 3)
    left, top, _, bottom = map(round, records[40]["boxes"][0]["xyxy"])
    difference = abs(np.array(frames[40].image, int) - images[40]).max(axis=-1)
    left_edge_difference = difference[top:bottom, left - 1 : left + 2].max(axis=1).mean()
    assert left_edge_difference > 5 * np.median(difference + 1)


def test_manual_examples_detect_in_an_array_and_a_video(
    detector_run, image_by_classes, tmp_path, monkeypatch
):
    array = image_by_classes[frozenset({"phone"})]
    write_video(tmp_path / "drive.mp4", [array] * 25, np.arange(25) / 25)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/mine").symlink_to(detector_run)
    monkeypatch.chdir(tmp_path)
    manual = (Path(__file__).parents[4] / "docs/python.md").read_text()
    namespace = {"array": array}
    exec("\n".join(re.findall(r"```py\n(.*?)```", manual, re.DOTALL)), namespace)
    assert namespace["classes"].tolist() == [0]
    assert [event[:3] for event in namespace["events"]] == [("phone", 0, pytest.approx(1))]


def test_camera_times_start_at_zero(detector_run, tmp_path, capsys, monkeypatch):
    """FFmpeg's test pattern replaces the device, with timestamps that start at 500 s."""
    camera = Camera("testsrc=size=256x192:rate=10:duration=1,setpts=PTS+500/TB", "lavfi")
    monkeypatch.setattr(Camera, "from_index", {3: camera}.get)
    run_json(capsys, *build_predict_arguments(detector_run, "camera:3", tmp_path))
    _, records, _ = read_outputs(tmp_path)
    assert [record["time_s"] for record in records] == pytest.approx(np.arange(10) / 10)


def test_sigint_completes_the_files_and_closes_the_open_event(
    detector_run, image_by_classes, tmp_path
):
    images = [image_by_classes[frozenset({"phone"})]] * 50
    path = write_video(tmp_path / "a.ts", images, np.arange(50) / 25)
    path.write_bytes(path.read_bytes() * 500)
    arguments = map(str, build_predict_arguments(detector_run, path, tmp_path / "out"))
    command = [*INTERRUPTIBLE, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        detections_path = tmp_path / "out/detections.jsonl"
        while not (detections_path.exists() and detections_path.read_text().count("\n") > 20):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert "Stopped after" in process.communicate()[0]
    frames, _, [event] = read_outputs(tmp_path / "out")
    assert (process.returncode, len(frames) < 25_000) == (130, True)
    assert (float(event["start_s"]), float(event["end_s"])) == pytest.approx((0, len(frames) / 25))


@pytest.mark.parametrize(
    ("source", "flag", "message"),
    [
        ("none.mp4", "--size=96", "no image, directory or video at"),
        ("a.mp4", "--config.events.classes=smoking", "events.classes names 'smoking'"),
        (".", "--size=96", "give each video, such as"),
    ],
)
def test_usage_error_creates_no_output_directory(
    detector_run, tmp_path, capsys, source, flag, message
):
    write_video(tmp_path / "a.mp4", np.zeros((2, 32, 32, 3), np.uint8), [0, 1])
    arguments = build_predict_arguments(detector_run, tmp_path / source, tmp_path / "out")
    assert message in run_json(capsys, *arguments, flag, status=2)[1]
    assert not (tmp_path / "out").exists()
