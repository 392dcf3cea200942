"""Merges per-frame detection scores into events: the intervals in which a class is present."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ml_collections import ConfigDict
from more_itertools import stagger

if TYPE_CHECKING:
    from detect.inference.detector import Detections

_TIME_TOLERANCE_S = 1e-6


class Moment(NamedTuple):
    """The display interval of one frame, and the classes detected in it."""

    start_s: float
    end_s: float
    scores: Mapping[str, float]  # the maximum score of each detected class


class Event(NamedTuple):
    """A row of `events.csv`, whose column names are these field names."""

    behaviour: str  # a class name
    start_s: float
    end_s: float
    confidence: float  # the mean of the class's maximum score, over the frames that detect it


def best_scores(detections: Detections, classes: Sequence[str]) -> dict[str, float]:
    """Returns the maximum score of each detected class, by class name.

    Args:
        detections: A detector's output for one image, sorted by descending score.
        classes: The detector's class names.
    """
    indices, scores = detections.classes[::-1].tolist(), detections.scores[::-1].tolist()
    return {classes[index]: score for index, score in zip(indices, scores, strict=True)}


@dataclass
class _EventAccumulator:
    start_s: float = float("inf")
    end_s: float = 0.0
    active_s: float = 0.0  # excludes gaps
    frame_count: int = 0
    detection_count: int = 0
    total_score: float = 0.0

    def add_frame(self, moment: Moment, score: float | None) -> None:
        self.start_s, self.end_s = min(self.start_s, moment.start_s), moment.end_s
        self.active_s += moment.end_s - moment.start_s
        self.frame_count += 1
        self.detection_count += score is not None
        self.total_score += score or 0.0


def find_events(moments: Iterable[Moment], settings: ConfigDict) -> Iterator[Event]:
    """Yields each event as soon as it has ended, in constant memory.

    A class is active in a frame if it is detected in at least two of that frame and its two
    neighbors, so a single frame neither creates nor splits an event.

    Args:
        moments: One per frame, in time order.
        settings: The `events` section of a detection config. An event continues through gaps of
            up to `max_gap_s`, and needs `min_s` of active time. `classes` restricts the classes.
    """
    open_events: dict[str, _EventAccumulator] = defaultdict(_EventAccumulator)

    def close_events(class_names: list[str]) -> Iterator[Event]:
        for name in class_names:
            event = open_events.pop(name)
            has_min_duration = event.active_s >= settings.min_s - _TIME_TOLERANCE_S
            if has_min_duration and event.frame_count > 1 and event.detection_count:
                confidence = event.total_score / event.detection_count
                yield Event(name, event.start_s, event.end_s, confidence)

    for window in stagger(moments, (-1, 0, 1), longest=True):
        if (current := window[1]) is None:
            break
        detection_counts = Counter(name for moment in window if moment for name in moment.scores)
        for name, count in detection_counts.items():
            if count > 1 and (not settings.classes or name in settings.classes):
                open_events[name].add_frame(current, current.scores.get(name))
        cutoff_s = current.end_s - settings.max_gap_s - _TIME_TOLERANCE_S
        yield from close_events(
            [name for name, event in open_events.items() if event.end_s < cutoff_s]
        )
    yield from close_events(list(open_events))
