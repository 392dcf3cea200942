"""The sections of a report: incomplete runs, each set of comparable variants, and the settings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from more_itertools import map_reduce

from launch.plugins.storage import LABEL_PREFIX
from launch.report.charts import Chart
from launch.report.consistency import build_code_table
from launch.report.study import Study, Variant, collect_samples, get_first_run
from launch.report.tables import Column, Table, build_mean_column
from launch.task import MetricFormat


class Section(NamedTuple):
    title: str
    blocks: Sequence[Table | Chart]


def build_sections(study: Study) -> Iterator[Section]:
    """Yields the sections that apply to `study`, in page order."""
    if study.failures or study.unfinished_names:
        yield Section("Incomplete", [_build_missing_runs_table(study)])
    if code_table := build_code_table(study):
        yield Section("Trained by different code", [code_table])
    evaluated, unevaluated = {}, {}
    for name, variant in study.variants.items():
        is_evaluated = all(map(study.task.get_evaluation_conditions, variant.values()))
        (evaluated if is_evaluated else unevaluated)[name] = variant
    yield from _build_comparison_sections(study, evaluated)
    if unevaluated:
        yield Section("Not evaluated", [_build_unevaluated_table(unevaluated)])
    if study.costs:
        yield Section("Architectures", list(study.task.build_cost_tables(study.costs)))
    if study.variants:
        yield Section("Settings and versions", list(_build_settings_tables(study)))


def _build_missing_runs_table(study: Study) -> Table:
    reasons = {**study.failures, **dict.fromkeys(study.unfinished_names, "not finished")}
    caption = "The results exclude these runs. Repeat the sweep's command to resume them."
    columns = [Column("Why", reasons)]
    return Table("missing", "Missing runs", caption, "Run", columns, is_left_aligned=True)


def _build_unevaluated_table(variants: Mapping[str, Variant]) -> Table:
    losses = collect_samples(variants, lambda run: run.history[-1]["loss"])
    columns = [build_mean_column(MetricFormat("Last round's loss", 4), losses)]
    caption = "These variants had no evaluation episodes, or their simulator was unavailable."
    return Table("unevaluated", "Training", caption, "Name", columns)


def _build_comparison_sections(study: Study, variants: Mapping[str, Variant]) -> Iterator[Section]:
    """Yields one section per set of variants with equal evaluation conditions.

    Its title has the first condition, and every other one that differs between the sections.
    """

    def format_conditions(name: str) -> tuple[str, ...]:
        conditions = study.task.get_evaluation_conditions(get_first_run(variants[name]))
        assert conditions is not None
        return tuple(f"{key}={_format_setting(value)}" for key, value in conditions.items())

    groups = map_reduce(variants, format_conditions)
    for number, (conditions, names) in enumerate(groups.items(), start=1):
        group = {name: variants[name] for name in names}
        blocks = list(study.task.build_report_blocks(study, group))
        if len(groups) > 1:
            blocks = [replace(block, name=f"{number}_{block.name}") for block in blocks]
        title_parts = [
            condition
            for index, condition in enumerate(conditions)
            if index == 0 or any(condition != other[index] for other in groups)
        ]
        yield Section(", ".join(title_parts), blocks)


def _build_settings_tables(study: Study) -> Iterator[Table]:
    settings = {name: get_first_run(variant).settings for name, variant in study.variants.items()}
    seeds = sorted({seed for variant in study.variants.values() for seed in variant})
    varied_columns, shared_values = [], {"seed": _format_setting(seeds)}
    for key in dict.fromkeys(key for values in settings.values() for key in values):
        if key == "seed":
            continue
        cells = {
            name: _format_setting(values.get(key, "not set")) for name, values in settings.items()
        }
        if len(distinct_values := set(cells.values())) > 1:
            varied_columns.append(Column(key, cells))
        else:
            [shared_values[key]] = distinct_values
    if varied_columns:
        title = "Settings that differ"
        yield Table("variants", title, "", "Name", varied_columns, is_left_aligned=True)
    versions = {
        f"{code.label}, jax {run.jax_version}"
        for run in study.runs.values()
        for code in run.provenance.code
    }
    caption = f"Trained with {'; '.join(sorted(versions))}."
    plugin_labels = {
        f"{label} has the SHA-256 {digest[:12]}"
        for run in study.runs.values()
        for label, digest in run.provenance.input_digests.items()
        if label.startswith(LABEL_PREFIX)
    }
    if plugin_labels:
        caption += f" The source of {'; '.join(sorted(plugin_labels))}."
    columns = [Column("Value", shared_values)]
    yield Table("settings", "Shared settings", caption, "Setting", columns, is_left_aligned=True)


def _format_setting(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
