"""Summary statistics of a dataset, for `roadjax detect inspect`."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np
from jaxtyping import Float, Int

from detect.data.labels import NO_IMAGE, NO_LABEL
from detect.data.validation import GroundTruth, ValidatedSample, ValidationReport

SIZE_QUANTILES = (0.05, 0.5, 0.95)


def compute_relative_box_sizes(
    ground_truths: Sequence[GroundTruth],
) -> tuple[Float[np.ndarray, "boxes 2"], Int[np.ndarray, " boxes"]]:
    """Returns each box's (width, height) divided by its image's long side, and its class index."""
    sizes_wh = [
        (truth.boxes_xyxy[:, 2:] - truth.boxes_xyxy[:, :2]) / truth.size_wh.max()
        for truth in ground_truths
    ]
    classes = [truth.classes for truth in ground_truths]
    return np.vstack([np.empty((0, 2)), *sizes_wh]), np.hstack([np.empty(0, int), *classes])


def summarize_report(report: ValidationReport) -> dict:
    """Returns the contents of `inspection.json`: counts, box size quantiles, leaks and problems."""
    sizes_wh, classes = compute_relative_box_sizes(
        [sample.ground_truth for split in report.splits.values() for sample in split]
    )
    sizes = np.sqrt(sizes_wh.prod(axis=1))
    causes = [problem.cause for problem in report.problems]
    return {
        "format": report.format,
        "classes": report.classes,
        "splits": {
            name: _summarize_split(split, report.classes) for name, split in report.splits.items()
        },
        "box_sizes": {
            report.classes[index]: np.quantile(sizes[classes == index], SIZE_QUANTILES).tolist()
            for index in np.unique(classes).tolist()
        },
        "pictures_without_labels": sum(cause.startswith(NO_LABEL) for cause in causes),
        "labels_without_pictures": sum(cause.startswith(NO_IMAGE) for cause in causes),
        "leaks": [
            {
                "splits": leak.splits,
                "pictures": [validated.sample.name for validated in leak.samples],
                "likeness": round(leak.similarity, 3),
            }
            for leak in report.leaks
        ],
        "problems": msgspec.to_builtins(report.problems),
    }


def _summarize_split(samples: list[ValidatedSample], class_names: Sequence[str]) -> dict:
    ground_truths = [sample.ground_truth for sample in samples]
    box_counts = Counter(index for truth in ground_truths for index in truth.classes.tolist())
    return {
        "images": len(ground_truths),
        "background": sum(not len(truth.classes) for truth in ground_truths),
        "boxes": box_counts.total(),
        "crowd": sum(int(truth.crowd.sum()) for truth in ground_truths),
        "classes": {name: box_counts[index] for index, name in enumerate(class_names)},
    }
