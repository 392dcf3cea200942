"""The tables and charts that every task reports: scores, paired differences, the best variant."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from launch.report.charts import Chart, Panel
from launch.report.samples import SamplesByName, estimate_difference, estimate_means
from launch.report.study import Study, Variant, get_first_run
from launch.report.tables import Column, Table, build_difference_column, build_mean_column
from launch.task import MetricFormat

Scores = Mapping[str, SamplesByName]  # by metric
_MAX_PLOTTED_VARIANTS = 10


class TrialSubset(NamedTuple):
    description: str  # such as "evaluation seeds 0 to 9"
    scores: Scores


@dataclass(frozen=True)
class Comparison:
    """Variants, and baseline controllers, that were evaluated on the same trials.

    Attributes:
        study: Supplies the metrics and the baseline.
        variants: The study's variants that are compared.
        scores: The samples on all the trials.
        subsets: The trials that select the best variant, then the held-out trials on which it is
            reported. Empty if the trials cannot be split.
        caption: States what the intervals cover.
    """

    study: Study
    variants: Mapping[str, Variant]
    scores: Scores
    subsets: Sequence[TrialSubset]
    caption: str

    @property
    def metric(self) -> str:
        """The metric that ranks the variants."""
        return self.study.metric or next(iter(self.study.task.metric_formats))

    @property
    def metric_formats(self) -> dict[str, MetricFormat]:
        """The task's metrics, starting with `metric`."""
        formats = self.study.task.metric_formats
        return {self.metric: formats[self.metric], **formats}

    @cached_property
    def baseline(self) -> str:
        """The study's baseline if it is compared here, and otherwise the first variant.

        A single variant is paired with the first baseline controller instead, if there is one.
        """
        names = list(self.scores[self.metric])
        if self.study.baseline in names:
            return self.study.baseline
        return names[1] if len(self.variants) == 1 and len(names) > 1 else names[0]

    @cached_property
    def ranking(self) -> list[str]:
        """Variant names by descending seed count, then best first on the selection subset."""
        if not self.subsets:
            return list(self.variants)
        estimates = estimate_means(self.subsets[0].scores[self.metric])
        sign = -1 if self.metric_formats[self.metric].higher_is_better else 1
        return sorted(
            self.variants, key=lambda name: (-len(self.variants[name]), sign * estimates[name].mean)
        )

    @cached_property
    def plotted_names(self) -> list[str]:
        """The baseline, the highest-ranked variants and every baseline controller."""
        selected_names = {self.baseline, *self.ranking[:_MAX_PLOTTED_VARIANTS]}
        names = self.scores[self.metric]
        return [name for name in names if name in selected_names or name not in self.variants]

    def build_chart(self, name: str, title: str, caption: str, panels: Sequence[Panel]) -> Chart:
        """Returns a chart in which each of `plotted_names` has its color for this comparison."""
        if len(self.variants) > _MAX_PLOTTED_VARIANTS:
            caption += (
                f" Of the variants, only the baseline and the top {_MAX_PLOTTED_VARIANTS} are "
                "plotted."
            )
        return Chart(name, title, caption, panels, self.plotted_names)

    def build_blocks(self, extra_columns: Sequence[Column]) -> Iterator[Table | Chart]:
        """Yields the results table, with `extra_columns` appended, and then the comparisons."""
        formats, scores = self.metric_formats, self.scores
        columns = [
            Column("Seeds", {name: len(variant) for name, variant in self.variants.items()}),
            *(build_mean_column(formats[key], scores[key]) for key in formats),
            *extra_columns,
        ]
        yield Table("results", "Results", self.caption, "Name", columns)
        if len(scores[self.metric]) == 1:
            return
        panels = [self._build_score_panel(key) for key in list(formats)[:2]]
        yield self.build_chart("scores", "Scores", self.caption, panels)
        yield Table(
            "differences",
            f"Differences from {self.baseline}",
            "Paired by seed. If an interval includes zero, the sign is undetermined. Intervals "
            "are not corrected for multiple comparisons.",
            "Name",
            [build_difference_column(formats[key], scores[key], self.baseline) for key in formats],
        )
        if len(self.variants) > 1 and self.subsets:
            yield self._build_best_variant_table()
        if panels := list(self._build_setting_panels()):
            caption = f"{formats[self.metric].heading} of each variant."
            yield Chart("by_setting", "By setting", caption, panels, ())

    def _build_score_panel(self, key: str) -> Panel:
        samples = {name: self.scores[key][name] for name in self.plotted_names}
        return Panel(self.metric_formats[key].heading, levels=estimate_means(samples))

    def _build_best_variant_table(self) -> Table:
        selection, held_out = self.subsets
        best, baseline = self.ranking[0], self.baseline
        columns = []
        for key, metric_format in self.metric_formats.items():
            samples = {name: held_out.scores[key][name] for name in (best, baseline)}
            cells = estimate_means(samples)
            difference = estimate_difference(samples[best], samples[baseline])
            if best != baseline and difference:
                cells["the difference"] = difference
            columns.append(Column(metric_format.heading, cells, metric_format.decimals))
        caption = (
            f"Selected by {self.metric_formats[self.metric].heading} on {selection.description}, "
            f"and reported here on {held_out.description}. Both use the same training seeds, so "
            "confirm a small difference with new seeds."
        )
        seed_count = len(self.variants[best])
        if excluded_count := sum(len(variant) < seed_count for variant in self.variants.values()):
            caption += f" Variants excluded for missing seeds: {excluded_count}."
        return Table("best", f"The best variant: {best}", caption, "Name", columns)

    def _build_setting_panels(self) -> Iterator[Panel]:
        """Yields a scatter plot for each numeric setting that has at least three values."""
        estimates = estimate_means(self.scores[self.metric])
        heading = self.metric_formats[self.metric].heading
        overrides = self.study.variant_overrides
        for key in dict.fromkeys(key for name in self.variants for key in overrides.get(name, ())):
            values = {
                name: settings[key]
                for name, variant in self.variants.items()
                if key in (settings := get_first_run(variant).settings)  # an option may be absent
            }
            is_numeric = all(type(value) in (int, float) for value in values.values())
            if is_numeric and len(set(values.values())) > 2:
                points = [(value, estimates[name]) for name, value in values.items()]
                yield Panel(heading, scatter_points=points, x_label=key)
