"""`roadjax detect inspect`: validates a dataset, and writes its statistics and figures."""

import hashlib
import json
import shutil
from pathlib import Path

from detect.data.formats.discovery import read_labels
from detect.data.inspection import summarize_report
from detect.data.validation import validate_labels
from detect.visualization.dataset_figures import plot_classes_and_sizes, plot_leaks, plot_samples
from launch.cache import get_cache_directory


def inspect_dataset(data_path: str, output_directory: Path | None) -> dict:
    """Writes `inspection.json` and the figures, and returns the contents of the former.

    Args:
        data_path: The DATA argument.
        output_directory: Where to write. None selects a directory in the cache, which is emptied.
    """
    report = validate_labels(read_labels(data_path), data_path)
    result = summarize_report(report)
    if output_directory is None:
        path_digest = hashlib.sha256(bytes(Path(data_path).absolute())).hexdigest()[:16]
        output_directory = get_cache_directory() / "inspections" / path_digest
        shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir(parents=True, exist_ok=True)
    figures = [
        ("classes_and_sizes.png", plot_classes_and_sizes, result["box_sizes"]),
        ("samples.png", plot_samples, report.splits),
        ("leaks.png", plot_leaks, report.leaks),
    ]
    plotter_by_path = {output_directory / name: plot for name, plot, data in figures if data}
    result["figures"] = list(map(str, plotter_by_path))
    if report.errors:
        result["error"] = str(report.errors[0])
    (output_directory / "inspection.json").write_text(json.dumps(result, indent=1))
    for path, plot_figure in plotter_by_path.items():
        plot_figure(report).savefig(path, dpi=120)
    return result
