"""Runs a detector on image files, and writes `detections.jsonl` and the annotated images."""

import functools
import json
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from PIL import Image, ImageFont

from detect.data.files import find_files
from detect.data.images import read_displayed_sizes_wh, read_picture
from detect.errors import InputError
from detect.inference.detector import Detections, Detector
from detect.video.sources import VIDEO_SUFFIXES
from detect.visualization.drawing import draw_boxes
from launch.errors import UsageError
from launch.progress import log_message, track_progress

DETECTIONS_FILE = "detections.jsonl"
_JPEG_QUALITY = 90


def plan_output_paths(source: Path, output_directory: Path) -> dict[Path, Path]:
    """Returns a distinct JPEG path in `output_directory` for each input image's annotated copy.

    Args:
        source: An image file, or a directory that is searched recursively.
        output_directory: Mirrors the subdirectories of `source`.
    """
    if source.is_dir():
        root, image_paths = source, find_files(source)
        video_paths = find_files(source, VIDEO_SUFFIXES)
    else:
        root, image_paths, video_paths = source.parent, [source], []
    advice = f"; give each video, such as {video_paths[0]}, as SOURCE" if video_paths else ""
    if not image_paths:
        raise UsageError(f"there are no images under {source}{advice}")
    if video_paths:
        log_message(f"warning: videos in a directory are skipped{advice}")
    output_paths, used_paths = {}, set()
    for image_path in image_paths:
        output_path = output_directory / image_path.relative_to(root)
        while output_path.suffix.lower() not in (".jpg", ".jpeg") or output_path in used_paths:
            output_path = output_path.with_name(f"{output_path.name}.jpg")
        output_paths[image_path] = output_path
        used_paths.add(output_path)
    return output_paths


def format_detections_line(
    source: object, detections: Detections, class_names: tuple[str, ...], **position: float
) -> str:
    """Returns one line of `detections.jsonl`, including the newline.

    Args:
        source: The path of the image or video, or the camera.
        detections: Those of one image or frame, in its pixel coordinates.
        class_names: The name of each class index.
        **position: For a video, the `frame` index and its `time_s`.
    """
    boxes = [
        {
            "xyxy": [round(coordinate, 2) for coordinate in box_xyxy],
            "score": round(score, 5),
            "class": class_names[class_index],
        }
        for box_xyxy, score, class_index in zip(
            *(array.tolist() for array in detections), strict=True
        )
    ]
    return json.dumps({"source": str(source), "frame": 0, **position, "boxes": boxes}) + "\n"


def create_annotator(
    class_names: Sequence[str],
) -> Callable[[Image.Image, Detections], Image.Image]:
    """Returns a function that draws detections on a copy of an image. It opens each font once."""
    load_font = functools.cache(ImageFont.truetype)

    def annotate_image(image: Image.Image, detections: Detections) -> Image.Image:
        boxes_xyxy, classes, scores = detections.boxes_xyxy, detections.classes, detections.scores
        return draw_boxes(image, boxes_xyxy, classes, class_names, scores, load_font)

    return annotate_image


def predict_images(
    detector: Detector, output_paths: Mapping[Path, Path], output_directory: Path
) -> dict:
    """Writes the outputs, and returns the image count and the box count of each class.

    An unreadable image is skipped and listed under `problems`, and the result gets an `error`.

    Args:
        detector: The model to run.
        output_paths: The result of `plan_output_paths`.
        output_directory: Receives `detections.jsonl`.
    """
    pending_images: deque[tuple[Path, Image.Image]] = deque()  # the detector reads a batch ahead
    problems: list[str] = []

    def read_images() -> Iterator[Image.Image]:
        for path in track_progress(output_paths, len(output_paths), "images"):
            try:
                image = read_picture(path)
            except (InputError, OSError) as error:
                problems.append(str(error))
            else:
                pending_images.append((path, image))
                yield image

    box_counts: Counter[str] = Counter()
    class_names = detector.classes
    annotate_image = create_annotator(class_names)
    sizes_wh = read_displayed_sizes_wh(output_paths)
    for detections in detector.stream(read_images(), sizes_wh=sizes_wh):
        path, image = pending_images.popleft()
        output_paths[path].parent.mkdir(parents=True, exist_ok=True)
        annotate_image(image, detections).save(output_paths[path], quality=_JPEG_QUALITY)
        with (output_directory / DETECTIONS_FILE).open("a") as detections_file:
            detections_file.write(format_detections_line(path, detections, class_names))
        box_counts.update(class_names[class_index] for class_index in detections.classes)
    if len(problems) == len(output_paths):
        raise UsageError(problems[0])
    for problem in problems[1:]:  # the CLI prints the first, as the command's error
        log_message(f"roadjax: {problem}")
    result = {
        "images": len(output_paths) - len(problems),
        "boxes": dict(box_counts.most_common()),
        "problems": problems,
    }
    return result | ({"error": problems[0]} if problems else {})
