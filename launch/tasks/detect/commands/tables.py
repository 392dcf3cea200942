"""Formats the JSON document of each `roadjax detect` command as text."""

from launch.tables import format_table
from launch.tasks.detect.metrics import REPORT_METRICS

_SCORE_KEYS = ("precision", "recall", "map50", "map50_95")  # in column order
_SPLIT_COUNT_LABELS = {
    "images": "images",
    "background": "without boxes",
    "boxes": "boxes",
    "crowd": "crowd or difficult",
}
_BOX_SIZE_HEADINGS = ("size: 5th", "50th", "95th percentile")


def format_scores(result: dict) -> str:
    """Returns the metrics of `evaluate` or `train`, by class and overall."""
    formats = {key: REPORT_METRICS[key] for key in _SCORE_KEYS}
    overall = result | {"boxes": sum(scores["boxes"] for scores in result["classes"].values())}
    rows = [
        [name, scores["boxes"], *(f"{scores[key]:.{formats[key].decimals}f}" for key in formats)]
        for name, scores in [*result["classes"].items(), ("all", overall)]
    ]
    headings = ["class", "boxes", *(formats[key].lowercase_heading for key in formats)]
    paragraphs = [
        f"{result['data']}, {result['split']}: {result['images']} images at {result['size']} px. "
        f"Precision and recall are at a confidence threshold of {result['min_score']:g}.",
        format_table(rows, headings),
    ]
    if trained_count := result.get("trained_on_images"):
        paragraphs.append(
            f"Not held out: the model was trained on {trained_count} of these images."
        )
    return "\n\n".join(paragraphs)


def format_inspection(result: dict) -> str:
    """Returns the counts, problems and figure paths of `inspect`."""
    counts = (
        f"Images without a label: {result['pictures_without_labels']}\n"
        f"Labels without an image: {result['labels_without_pictures']}\n"
        f"Near-duplicates across splits: {len(result['leaks'])}"
    )
    problems = "\n".join(
        f"{'error' if problem['fatal'] else 'warning'}: {problem['where']}: {problem['cause']}"
        for problem in result["problems"]
    )
    figures = "\n".join(f"Figure: {path}" for path in result["figures"])
    tables = [_format_split_table(result), _format_class_table(result)] if result["splits"] else []
    paragraphs = [*tables, counts, problems or "No problems.", figures]
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)


def format_detection_counts(result: dict) -> str:
    """Returns the image count and the box count of each class, for `predict` on images."""
    counts = ", ".join(f"{count} {name}" for name, count in result["boxes"].items())
    return f"Images: {result['images']}\nDetections: {counts or 'none'}"


def format_events(result: dict) -> str:
    """Returns the frame count and the table of events, for `predict` on a video."""
    rate = f", at {result['frames_per_s']:.0f} frames/s" if result["frames_per_s"] else ""
    prefix = "Stopped after " if "stopped_by" in result else ""
    rows = [
        [class_name, *(f"{value:.2f}" for value in values)]
        for class_name, *values in map(dict.values, result["events"])
    ]
    table = format_table(rows, ["behavior", "start (s)", "end (s)", "confidence"])
    return (
        f"{prefix}{result['frames']:,} frames, {result['duration_s']:.1f} s of video{rate}\n\n"
        f"{table or 'No events.'}"
    )


def format_summary(result: dict) -> str:
    """Returns the parameter count of each module and the totals, for `summary`."""
    rows = [
        [module["name"], module["kind"], f"{module['fused_parameters']:,}"]
        for module in result["modules"]
    ]
    table = format_table(rows, ["module", "kind", "fused parameters"], left_aligned_count=2)
    return (
        f"{table}\n\n{result['class_count']} classes: {result['parameters']:,} parameters, "
        f"{result['fused_parameters']:,} with batch norm folded; "
        f"{result['gflops']:.2f} GFLOPs at {result['size']} px"
    )


def _format_split_table(result: dict) -> str:
    rows = [
        [label, *(split[key] for split in result["splits"].values())]
        for key, label in _SPLIT_COUNT_LABELS.items()
    ]
    return format_table(rows, [result["format"], *result["splits"]])


def _format_class_table(result: dict) -> str:
    size_cells = {
        name: [f"{fraction:.0%}" for fraction in percentiles]
        for name, percentiles in result["box_sizes"].items()
    }
    rows = [
        [
            name,
            *(split["classes"][name] for split in result["splits"].values()),
            *size_cells.get(name, [""] * len(_BOX_SIZE_HEADINGS)),
        ]
        for name in result["classes"]
    ]
    return format_table(rows, ["class", *result["splits"], *_BOX_SIZE_HEADINGS])
