"""Builds the blocks that compare variants which were evaluated on the same episodes."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from launch.report.charts import Chart, Panel
from launch.report.comparison import Comparison, Scores, TrialSubset
from launch.report.samples import SamplesByName, estimate_differences, estimate_means
from launch.report.study import (
    CompletedRun,
    Study,
    Variant,
    collect_samples,
    compute_learning_curves,
    get_first_run,
)
from launch.report.tables import Cell, Column, Table, build_difference_column, build_mean_column
from launch.task import MetricFormat
from launch.tasks.tsc.formats import LEARNED_KEY, METRIC_FORMATS, POLICY_KEY, REPORT_METRICS
from launch.tasks.tsc.report.rules import build_rule_tables

# Evaluation summaries as in result.json, by variant or controller name and then by training seed.
Summaries = Mapping[str, Mapping[int | None, dict]]
# The metrics with detailed tables and charts, and the word for each in their file names.
_DETAILED_METRICS = {"paper_wait_s": "wait", "delay_s": "delay"}
_MAX_LISTED_SIGNALS = 9


def get_evaluation_conditions(run: CompletedRun) -> dict | None:
    """Returns the values that determine the evaluation episodes, or None if there were none."""
    if not run.result["controllers"]:
        return None
    keys = ("scenario", "demand_scale", "duration_s", "evaluation.seed", "evaluation.episodes")
    return {key: run.settings[key] for key in keys} | {"protocol": run.result["protocol"]}


def list_result_baselines(result: dict) -> list[str]:
    """Returns the names of the baseline controllers in a run's `result.json`."""
    return [name for name in result["controllers"] if name != _get_subject_key(result)]


def build_report_blocks(study: Study, variants: Mapping[str, Variant]) -> Iterator[Table | Chart]:
    """Yields the tables and charts that compare `variants`, whose evaluation conditions match."""
    if not study.variant_overrides and (variant := variants.get(LEARNED_KEY)):  # a single run
        variants = {_get_subject_key(get_first_run(variant).result): variant}
    summaries = _collect_summaries(variants, lambda result: result["controllers"])
    seeds = get_first_run(next(iter(variants.values()))).result["seeds"]
    midpoint = len(seeds) // 2
    subsets = [
        TrialSubset(
            f"evaluation seeds {seeds[episodes][0]} to {seeds[episodes][-1]}",
            _collect_scores(summaries, episodes),
        )
        for episodes in ((slice(midpoint), slice(midpoint, None)) if midpoint else ())
    ]
    scores = _collect_scores(summaries, slice(None))
    comparison = Comparison(study, variants, scores, subsets, _build_caption(variants, seeds))
    pedestrian_metrics = _collect_pedestrian_metrics(summaries)
    extra_columns = [build_mean_column(*metric) for metric in pedestrian_metrics]
    yield from comparison.build_blocks(
        [*extra_columns, _build_gridlock_column(summaries, len(seeds))]
    )
    ranking_metric = REPORT_METRICS[comparison.metric], scores[comparison.metric]
    yield from build_rule_tables(comparison, [ranking_metric, *pedestrian_metrics])
    yield from _build_controller_difference_tables(comparison)
    yield from _build_intersection_tables(summaries)
    yield from _build_learning_blocks(comparison)
    yield from _build_demand_blocks(comparison)


def _is_trained(run: CompletedRun) -> bool:
    return not run.settings["policy.controller"]


def _get_subject_key(result: dict) -> str:
    """Returns the name of the controller under study among the `controllers` of `result`."""
    return POLICY_KEY if POLICY_KEY in result else LEARNED_KEY


def _build_caption(variants: Mapping[str, Variant], seeds: Sequence[int]) -> str:
    episodes = f"evaluation seeds {seeds[0]} to {seeds[-1]}"
    trained = [variant for variant in variants.values() if _is_trained(get_first_run(variant))]
    if not trained:
        return f"Means with 95% intervals over {episodes}."
    caption = (
        f"Means with 95% intervals over training seeds and {episodes}, from the final weights."
    )
    if any(len(variant) == 1 for variant in trained):
        caption += " With one training seed, an interval covers only the episodes."
    if any(get_first_run(variant).result.get("fixed_departures") for variant in trained):
        caption += " The scenario's fixed departures are the same as in training."
    return caption


def _collect_summaries(
    variants: Mapping[str, Variant], get_controllers: Callable[[dict], dict]
) -> Summaries:
    """Returns each variant's controller under study, followed by the baseline controllers.

    A baseline appears once per distinct result, since a variant's settings can affect it.
    """
    summaries: dict[str, dict[int | None, dict]] = {}
    # By controller name and then by its delays: the first variant with them, and the summary.
    baselines: dict[str, dict[str, tuple[str, dict]]] = {}
    for variant_name, variant in variants.items():
        for seed, run in variant.items():
            if summary := get_controllers(run.result).get(_get_subject_key(run.result)):
                # The seeds of a run that trains nothing have equal results, and count once.
                summaries.setdefault(variant_name, {})[seed if _is_trained(run) else None] = summary
        result = get_first_run(variant).result
        for name, summary in get_controllers(result).items():
            if name != _get_subject_key(result):
                distinct_results = baselines.setdefault(name, {})
                distinct_results.setdefault(repr(summary["delay_s"]), (variant_name, summary))
    for name, distinct_results in baselines.items():
        for variant_name, summary in distinct_results.values():
            label = f"{name} as in {variant_name}" if len(distinct_results) > 1 else name
            summaries[label] = {None: summary}
    return summaries


def _map_summaries[T](
    summaries: Summaries, function: Callable[[dict], T]
) -> dict[str, dict[int | None, T]]:
    return {
        name: {seed: function(summary) for seed, summary in by_seed.items()}
        for name, by_seed in summaries.items()
    }


def _collect_metric(summaries: Summaries, key: str, episodes: slice = slice(None)) -> SamplesByName:
    return _map_summaries(summaries, lambda summary: summary[key]["values"][episodes])


def _collect_scores(summaries: Summaries, episodes: slice) -> Scores:
    return {key: _collect_metric(summaries, key, episodes) for key in REPORT_METRICS}


def _collect_pedestrian_metrics(summaries: Summaries) -> list[tuple[MetricFormat, SamplesByName]]:
    """Returns the format and the samples of the pedestrians' wait, if there are pedestrians."""
    summary_rows = (summary for by_seed in summaries.values() for summary in by_seed.values())
    if not all(summary.get("pedestrians", {}).get("mean") for summary in summary_rows):
        return []
    return [(METRIC_FORMATS["pedestrian_wait_s"], _collect_metric(summaries, "pedestrian_wait_s"))]


def _select_signal(summaries: Summaries, signal_id: str) -> Summaries:
    """Returns summaries whose `paper_wait_s` is that of one intersection."""
    return _map_summaries(
        summaries, lambda summary: {"paper_wait_s": summary["intersections"][signal_id]}
    )


def _list_reported_signals(summaries: Summaries) -> list[str]:
    """Returns the signal IDs, unless there is only one or there are too many to list."""
    by_seed = next(iter(summaries.values()))
    signal_ids = list(next(iter(by_seed.values()))["intersections"])
    return signal_ids if 1 < len(signal_ids) <= _MAX_LISTED_SIGNALS else []


def _build_gridlock_column(summaries: Summaries, episode_count: int) -> Column:
    counts = _map_summaries(summaries, lambda summary: len(summary["gridlocked_seeds"]))
    cells = {
        name: f"{sum(by_seed.values())} of {len(by_seed) * episode_count}"
        for name, by_seed in counts.items()
    }
    return Column("Gridlocked", cells)


def _build_controller_difference_tables(comparison: Comparison) -> Iterator[Table]:
    for key, file_word in _DETAILED_METRICS.items():
        samples, metric_format = comparison.scores[key], REPORT_METRICS[key]
        learned = {name: samples[name] for name in comparison.variants}
        columns = [
            build_difference_column(
                metric_format._replace(heading=name), learned | {name: sample}, name
            )
            for name, sample in samples.items()
            if name not in learned
        ]
        if columns:
            title = f"{metric_format.heading}: differences from each baseline controller"
            yield Table(f"{file_word}_differences", title, "Paired by episode.", "Name", columns)


def _build_intersection_tables(summaries: Summaries) -> Iterator[Table]:
    if not (signal_ids := _list_reported_signals(summaries)):
        return
    column_summaries = [(name, _select_signal(summaries, name)) for name in signal_ids]
    column_summaries.append(("All", summaries))
    decimals = REPORT_METRICS["paper_wait_s"].decimals
    for statistic, get_values, caption in (
        ("mean", _get_episode_waits_s, "With 95% intervals."),
        ("median", _get_median_wait_s, "Intervals are over training seeds."),
    ):
        columns = [
            build_mean_column(MetricFormat(heading, decimals), _map_summaries(subset, get_values))
            for heading, subset in column_summaries
        ]
        title = f"The paper's wait at each intersection (s): the {statistic} of the episodes"
        yield Table(f"intersection_{statistic}s", title, caption, "Name", columns)


def _get_episode_waits_s(summary: dict) -> Sequence[float]:
    return summary["paper_wait_s"]["values"]


def _get_median_wait_s(summary: dict) -> Sequence[float]:
    return [summary["paper_wait_s"]["median"]]


def _build_learning_blocks(comparison: Comparison) -> Iterator[Table | Chart]:
    trained_variants = {
        name: variant
        for name, variant in comparison.variants.items()
        if _is_trained(get_first_run(variant))
    }
    if not trained_variants:
        return
    validated_variants = {
        name: variant
        for name, variant in trained_variants.items()
        if "validation/delay_s" in get_first_run(variant).history[0]
    }
    baselines = _collect_summaries(
        validated_variants, lambda result: result["validation_baselines"]
    )
    plotted_names = comparison.plotted_names
    compute_curves = partial(compute_learning_curves, comparison.variants, plotted_names)

    def build_panel(title: str, logged_key: str, baseline_samples: SamplesByName) -> Panel:
        levels = estimate_means(
            {name: sample for name, sample in baseline_samples.items() if name in plotted_names}
        )
        return Panel(title, compute_curves(f"validation/{logged_key}"), levels, "Updates")

    metric_panels = [
        build_panel(REPORT_METRICS[key].heading, key, _collect_metric(baselines, key))
        for key in _DETAILED_METRICS
    ]
    metric_panels = [panel for panel in metric_panels if panel.curves]
    loss_panel = Panel("Loss", compute_curves("loss"), x_label="Updates")
    caption = "On the validation episodes. Bands are 95% intervals over training seeds."
    yield comparison.build_chart(
        "learning", "Learning curves", caption, [*metric_panels, loss_panel]
    )
    if not metric_panels:
        return
    summaries = _collect_summaries(validated_variants, lambda result: result["controllers"])
    signal_panels = [
        build_panel(
            signal_id,
            f"intersections/{signal_id}/paper_wait_s",
            _collect_metric(_select_signal(baselines, signal_id), "paper_wait_s"),
        )
        for signal_id in _list_reported_signals(summaries)
    ]
    if signal_panels:
        title = "Learning curves at each intersection: the paper's wait (s)"
        chart = comparison.build_chart("learning_by_intersection", title, caption, signal_panels)
        yield replace(chart, shares_y_axis=True)
    if baselines:
        yield _build_convergence_table(comparison, validated_variants, baselines)


def _find_convergence_step(key: str, threshold: float, run: CompletedRun) -> float:
    """Returns the first logged step from which `key` stays below `threshold`, or infinity."""
    step = math.inf
    for row in reversed(run.history):
        if row[key] >= threshold:
            break
        step = row["step"]
    return step


def _build_convergence_table(
    comparison: Comparison, variants: Mapping[str, Variant], baselines: Summaries
) -> Table:
    key = comparison.metric if comparison.metric in _DETAILED_METRICS else "delay_s"
    columns = []
    for controller_name, level in estimate_means(_collect_metric(baselines, key)).items():
        find_step = partial(_find_convergence_step, f"validation/{key}", level.mean)
        steps = collect_samples(variants, find_step)
        unconverged_counts = {
            name: sum(math.isinf(step) for [step] in sample.values())
            for name, sample in steps.items()
        }
        converged = {name: sample for name, sample in steps.items() if not unconverged_counts[name]}
        estimates = estimate_means(converged)
        cells: dict[str, Cell] = {
            name: estimates.get(name, f"not in {unconverged_counts[name]} of {len(sample)}")
            for name, sample in steps.items()
        }
        for name, difference in estimate_differences(converged, comparison.baseline).items():
            cells[f"{name} − {comparison.baseline}"] = difference
        columns.append(Column(controller_name, cells))
    title = "Updates until a run consistently outperforms each baseline controller"
    caption = (
        f"By {REPORT_METRICS[key].heading} on the validation episodes, which run once per round."
    )
    return Table("convergence", title, caption, "Name", columns)


def _get_controllers_at_scale(demand_scale: float, result: dict) -> dict:
    matches = (entry for entry in result["demands"] if entry["demand_scale"] == demand_scale)
    return next((entry["controllers"] for entry in matches), {})


def _build_demand_blocks(comparison: Comparison) -> Iterator[Table | Chart]:
    scales = {
        entry["demand_scale"]
        for variant in comparison.variants.values()
        for entry in get_first_run(variant).result["demands"]
    }
    if not scales:
        return
    summaries_by_scale = {
        scale: _collect_summaries(comparison.variants, partial(_get_controllers_at_scale, scale))
        for scale in sorted(scales)
    }
    panels, tables = [], []
    for key, file_word in _DETAILED_METRICS.items():
        metric_format = REPORT_METRICS[key]
        mean_columns, difference_columns = [], []
        curves: dict[str, dict] = {}
        for scale, summaries in summaries_by_scale.items():
            samples = _collect_metric(summaries, key)
            column_format = metric_format._replace(heading=f"× {scale:g}")
            mean_columns.append(build_mean_column(column_format, samples))
            difference_columns.append(_build_demand_differences(comparison, column_format, samples))
            for name, estimate in estimate_means(samples).items():
                if name in comparison.plotted_names:
                    curves.setdefault(name, {})[scale] = estimate
        panels.append(Panel(metric_format.heading, curves, x_label="Demand scale"))
        table_name, title = f"demand_{file_word}", f"{metric_format.heading} by demand scale"
        tables.append(Table(table_name, title, comparison.caption, "Name", mean_columns))
        table_name, title = f"{table_name}_differences", f"{title}: differences"
        tables.append(Table(table_name, title, "Paired by seed.", "Name", difference_columns))
    caption = "Controllers are neither retrained nor retuned for another demand scale."
    yield comparison.build_chart("demand", "Other demand scales", caption, panels)
    yield from (table for table in tables if table.row_names)


def _build_demand_differences(
    comparison: Comparison, column_format: MetricFormat, samples: SamplesByName
) -> Column:
    """Subtracts the first baseline controller, and the sweep's baseline, from each variant."""
    controller_names = [name for name in samples if name not in comparison.variants]
    cells = {
        f"{name} − {baseline}": difference
        for baseline in dict.fromkeys([*controller_names[:1], comparison.baseline])
        for name, difference in estimate_differences(samples, baseline).items()
        if name in comparison.variants
    }
    return Column(column_format.heading, cells, column_format.decimals, is_signed=True)
