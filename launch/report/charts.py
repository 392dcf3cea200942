"""The data of a report's figures. `launch.report.plotting` renders them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from launch.tables import format_csv
from roadjax_common.statistics import Estimate

Curve = Mapping[float, Estimate]  # y by x


@dataclass(frozen=True)
class Panel:
    """One subplot. Without `x_label`, it is a forest plot with one row per entry of `levels`."""

    title: str
    curves: Mapping[str, Curve] = field(default_factory=dict)
    levels: Mapping[str, Estimate] = field(default_factory=dict)  # horizontal reference lines
    x_label: str = ""
    scatter_points: Sequence[tuple[float, Estimate]] = ()

    @property
    def points(self) -> list[tuple[float, Estimate]]:
        return [*chain(self.scatter_points, *(curve.items() for curve in self.curves.values()))]

    @property
    def means(self) -> list[float]:
        return [y.mean for _, y in self.points] + [level.mean for level in self.levels.values()]


@dataclass(frozen=True)
class Chart:
    """A report's figure, with one subplot per panel."""

    name: str  # the stem of its file names
    title: str
    caption: str
    panels: Sequence[Panel]
    series_names: Sequence[str]  # the index of a name selects its color and marker
    shares_y_axis: bool = False

    def to_csv(self) -> str:
        """Returns one row per plotted estimate, at full precision."""
        rows: list[Sequence] = [("panel", "name", "x", "mean", "ci95")]
        for panel in self.panels:
            rows += [(panel.title, name, None, *level) for name, level in panel.levels.items()]
            for name, curve in panel.curves.items():
                rows += [(panel.title, name, x, *y) for x, y in curve.items()]
            rows += [(panel.title, panel.x_label, x, *y) for x, y in panel.scatter_points]
        return format_csv(rows)
