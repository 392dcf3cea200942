"""The tables and charts in a report of detection."""

from collections.abc import Callable, Iterator, Mapping
from statistics import fmean

import numpy as np

from launch.report.charts import Chart, Panel
from launch.report.comparison import Comparison, Scores, TrialSubset
from launch.report.samples import Sample, SamplesByName, estimate_difference
from launch.report.study import (
    CompletedRun,
    Study,
    Variant,
    collect_samples,
    compute_learning_curves,
    get_first_run,
)
from launch.report.tables import Column, Table, build_difference_column, build_mean_column
from launch.task import MetricFormat
from launch.tasks.detect.metrics import REPORT_METRICS

_STAGE_HEADINGS = {"preprocessing": "Pre-processing", "inference": "Inference", "nms": "NMS"}
_MAX_LISTED_CLASSES = 10


def get_evaluation_conditions(run: CompletedRun) -> dict:
    """Returns the values that determine the validation images."""
    keys = ("data.path", "data.classes", "data.val_share", "data.split_seed")
    return {key: run.settings[key] for key in keys} | {"images": run.result["images"]}


def build_report_blocks(study: Study, variants: Mapping[str, Variant]) -> Iterator[Table | Chart]:
    """Yields the tables and charts that compare `variants`, whose evaluation conditions match."""
    results = {name: get_first_run(variant).result for name, variant in variants.items()}
    first_result = next(iter(results.values()))
    subsets = []
    if all("halves" in result for result in results.values()):
        subsets = [
            _collect_subset(variants, 0, "alternate validation images"),
            _collect_subset(variants, 1, "other images"),
        ]
    caption = (
        f"The final weights on {first_result['images']} validation images. The 95% intervals are "
        "over training seeds, and exclude the sampling error of those images."
    )
    if trained_count := max(result.get("trained_on_images", 0) for result in results.values()):
        caption += f" Not held out: some weights were trained on {trained_count} of these images."
    scores = _collect_scores(variants, lambda result: result)
    comparison = Comparison(study, variants, scores, subsets, caption)
    yield from comparison.build_blocks(_build_size_columns(results))
    if 1 < len(first_result["classes"]) <= _MAX_LISTED_CLASSES:
        columns = [_build_class_column(variants, name) for name in first_result["classes"]]
        yield Table("classes", "AP50 by class", caption, "Name", columns)
    yield _build_learning_chart(comparison)
    yield _build_loss_table(comparison)


def build_cost_tables(costs: dict) -> Iterator[Table]:
    """Yields the size and latency of each timed structure, and their differences.

    Args:
        costs: The contents of a sweep's `costs.json`.
    """
    structures = costs["structures"]
    image_count = len(next(iter(structures.values()))["times_ms"]["nms"])

    def sum_times_ms(*stages: str) -> SamplesByName:
        return {
            name: {None: np.sum([structure["times_ms"][stage] for stage in stages], 0).tolist()}
            for name, structure in structures.items()
        }

    total_times_ms = sum_times_ms(*_STAGE_HEADINGS)
    columns = [
        Column("Size (px)", {name: structure["size"] for name, structure in structures.items()}),
        *_build_size_columns(structures),
        *(
            build_mean_column(MetricFormat(f"{heading} (ms)", 2), sum_times_ms(stage))
            for stage, heading in _STAGE_HEADINGS.items()
        ),
        build_mean_column(MetricFormat("Total (ms)", 1), total_times_ms),
    ]
    caption = (
        f"For {costs['classes']} classes, with batch norm folded, on {costs['device']}. "
        f"Times have 95% intervals over {image_count} images, at batch size 1; NMS keeps "
        f"{costs['boxes']} boxes."
    )
    yield Table("costs", "Model size and latency", caption, "Architecture", columns)
    if (difference_table := _build_cost_difference_table(costs, total_times_ms)).row_names:
        yield difference_table


def _collect_scores(variants: Mapping[str, Variant], get_metrics: Callable[[dict], dict]) -> Scores:
    def collect_metric(key: str) -> SamplesByName:
        return collect_samples(variants, lambda run: get_metrics(run.result)[key])

    return {key: collect_metric(key) for key in REPORT_METRICS}


def _collect_subset(variants: Mapping[str, Variant], index: int, label: str) -> TrialSubset:
    image_count = get_first_run(next(iter(variants.values()))).result["halves"][index]["images"]
    scores = _collect_scores(variants, lambda result: result["halves"][index])
    return TrialSubset(f"{image_count} {label}", scores)


def _build_size_columns(rows: Mapping[str, dict]) -> list[Column]:
    return [
        Column("Parameters", {name: row["fused_parameters"] for name, row in rows.items()}),
        Column("GFLOPs", {name: row["gflops"] for name, row in rows.items()}, 2),
    ]


def _build_class_column(variants: Mapping[str, Variant], class_name: str) -> Column:
    samples = collect_samples(variants, lambda run: run.result["classes"][class_name]["map50"])
    return build_mean_column(REPORT_METRICS["map50"]._replace(heading=class_name), samples)


def _build_learning_chart(comparison: Comparison) -> Chart:
    titles = {"loss": "Training loss"}
    titles |= {f"validation/{key}": REPORT_METRICS[key].heading for key in ("map50", "map50_95")}
    variants, names = comparison.variants, comparison.plotted_names
    panels = [
        Panel(title, compute_learning_curves(variants, names, key), x_label="Epoch")
        for key, title in titles.items()
    ]
    return comparison.build_chart("learning", "Learning curves", "Bands are 95% intervals.", panels)


def _build_loss_table(comparison: Comparison) -> Table:
    variants, baseline = comparison.variants, comparison.baseline
    columns = []
    for heading, get_loss in (
        ("Mean of all epochs", lambda run: fmean(row["loss"] for row in run.history)),
        ("Last epoch", lambda run: run.history[-1]["loss"]),
    ):
        losses = collect_samples(variants, get_loss)
        columns.append(build_mean_column(MetricFormat(heading, 4), losses))
        if len(variants) > 1:
            difference_format = MetricFormat(f"{heading}, less {baseline}", 4)
            columns.append(build_difference_column(difference_format, losses, baseline))
    caption = "A run that converges sooner has a lower mean. Differences are paired by seed."
    return Table("losses", "Training loss", caption, "Name", columns)


def _build_cost_difference_table(costs: dict, total_times_ms: SamplesByName) -> Table:
    """Compares every structure with each one that has no attention."""
    structures = costs["structures"]

    def normalize_times(name: str, baseline: str) -> Sample:
        percent_per_ms = 100 / fmean(total_times_ms[baseline][None])
        return {None: np.multiply(total_times_ms[name][None], percent_per_ms).tolist()}

    parameter_cells, gflops_cells, time_cells = {}, {}, {}
    for baseline, baseline_structure in structures.items():
        if costs["settings"][baseline]["model.attention_at"]:
            continue
        for name, structure in structures.items():
            if name == baseline:
                continue
            row_name = f"{name} − {baseline}"
            parameter_cells[row_name] = (
                structure["fused_parameters"] - baseline_structure["fused_parameters"]
            )
            gflops_cells[row_name] = structure["gflops"] - baseline_structure["gflops"]
            time_cells[row_name] = estimate_difference(
                normalize_times(name, baseline), normalize_times(baseline, baseline)
            )
    columns = [
        Column("Parameters", parameter_cells, 0, is_signed=True),
        Column("GFLOPs", gflops_cells, 2, is_signed=True),
        Column("Total time (%)", time_cells, 1, is_signed=True),
    ]
    title = "Model size and latency: differences"
    return Table("cost_differences", title, "Times are paired by image.", "Architecture", columns)
