"""`roadjax detect predict` on a video or camera, with decoding and encoding in other threads."""

import contextlib
import itertools
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from more_itertools import peekable

from detect.inference.detector import Detections, Detector
from detect.video.events import Event, Moment, best_scores, find_events
from detect.video.reader import Frame, Video
from detect.video.sources import Camera
from detect.video.writer import open_video_writer
from detect.visualization.timeline import plot_timeline
from launch.errors import UsageError
from launch.interrupts import defer_signals
from launch.progress import track_progress
from launch.tables import format_csv
from launch.tasks.detect.commands.prediction import (
    DETECTIONS_FILE,
    create_annotator,
    format_detections_line,
)
from roadjax_common.files import write_atomically

VIDEO_FILE, EVENTS_FILE, TIMELINE_FILE = "annotated.mp4", "events.csv", "timeline.png"
_BUFFER_SIZE = 4  # frames queued between two stages


@dataclass
class _Statistics:
    frame_count: int = 0
    duration_s: float = 0.0
    box_counts: Counter[str] = field(default_factory=Counter)
    first_frame_time_s: float = 0.0  # by `time.perf_counter`
    elapsed_s: float = 0.0  # since the first frame, whose latency includes compilation

    def record_frame(self, frame: Frame, box_classes: Iterable[str]) -> None:
        now_s = time.perf_counter()
        if not self.frame_count:
            self.first_frame_time_s = now_s
        self.elapsed_s = now_s - self.first_frame_time_s
        self.frame_count += 1
        self.duration_s = frame.end_s
        self.box_counts.update(box_classes)

    def build_summary(self) -> dict:
        return {
            "frames": self.frame_count,
            "duration_s": self.duration_s,
            "frames_per_s": (self.frame_count - 1) / self.elapsed_s if self.elapsed_s else None,
            "boxes": dict(self.box_counts.most_common()),
        }


def predict_video(detector: Detector, video: Video, output_directory: Path) -> dict:
    """Writes the annotated video, detections, events and timeline, and returns their summary.

    After SIGINT or SIGTERM it completes the frames in progress, so that all four files agree.
    """
    settings, classes = detector.config.events, detector.classes
    if unknown_classes := [name for name in settings.classes if name not in classes]:
        raise UsageError(
            f"events.classes names {unknown_classes[0]!r}, which the model does not have"
        )
    frames = peekable(video)
    frames.peek()  # raises for an unreadable video, before the directory is created
    output_directory.mkdir(parents=True, exist_ok=True)
    annotate_image = create_annotator(classes)
    statistics = _Statistics()
    events: list[Event] = []

    def write_outputs(prediction: tuple[Frame, Detections]) -> Moment:
        frame, detections = prediction
        video_writer.write_frame(frame._replace(image=annotate_image(frame.image, detections)))
        position = {"frame": statistics.frame_count, "time_s": round(frame.start_s, 4)}
        detections_file.write(format_detections_line(video.source, detections, classes, **position))
        statistics.record_frame(frame, (classes[index] for index in detections.classes))
        return Moment(frame.start_s, frame.end_s, best_scores(detections, classes))

    with defer_signals() as received_signals:
        with (
            open_video_writer(output_directory / VIDEO_FILE, video.frame_rate) as video_writer,
            (output_directory / DETECTIONS_FILE).open("w", buffering=1) as detections_file,
            _open_threaded_map() as map_in_decoder_thread,
            _open_threaded_map() as map_in_encoder_thread,
        ):
            _write_events(output_directory, events)
            requests = itertools.takewhile(lambda _: not received_signals, itertools.count())
            prefetched_frames: Iterator = itertools.takewhile(
                bool, map_in_decoder_thread(lambda _: next(frames, None), requests)
            )
            predictions = _detect_in_frames(detector, prefetched_frames)
            moments = map_in_encoder_thread(write_outputs, predictions)
            moments = track_progress(moments, video.declared_frame_count, "frames")
            for event in find_events(moments, settings):
                events.append(event)
                events.sort(key=attrgetter("start_s"))
                _write_events(output_directory, events)
        timeline = plot_timeline(events, classes, statistics.duration_s)
        timeline.savefig(output_directory / TIMELINE_FILE, dpi=130)
    result = statistics.build_summary() | {
        "events": [event._asdict() for event in events],
        "problems": [f"{video.source}: {problem}" for problem in video.problems],
    }
    if received_signals and not isinstance(video.source, Camera):
        result["stopped_by"] = received_signals[0]
    elif video.problems:
        result["error"] = f"{video.source}: {'; '.join(video.problems)}"
    return result


@contextlib.contextmanager
def _open_threaded_map() -> Generator[Callable[[Callable, Iterable], Iterable]]:
    """Yields a `map` that computes up to `_BUFFER_SIZE` results in advance, in one new thread."""
    with ThreadPoolExecutor(1) as executor:
        yield lambda function, items: executor.map(function, items, buffersize=_BUFFER_SIZE)


def _detect_in_frames(
    detector: Detector, frames: Iterable[Frame]
) -> Iterator[tuple[Frame, Detections]]:
    frames, pending_frames = peekable(frames), deque[Frame]()

    def iter_images() -> Iterator:
        for frame in frames:
            pending_frames.append(frame)
            yield frame.image

    sizes_wh = [first_frame.image.size for first_frame in frames[:1]]
    for detections in detector.stream(iter_images(), sizes_wh=sizes_wh):
        yield pending_frames.popleft(), detections


def _write_events(output_directory: Path, events: Sequence[Event]) -> None:
    rows = [(name, *(round(value, 3) for value in values)) for name, *values in events]
    write_atomically(output_directory / EVENTS_FILE, format_csv([Event._fields, *rows]))
