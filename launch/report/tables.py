"""A report's tables, and their text, CSV, JSON and LaTeX forms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tabulate import LATEX_ESCAPE_RULES

from launch.report.samples import SamplesByName, estimate_differences, estimate_means
from launch.tables import format_csv, format_table
from launch.task import MetricFormat
from roadjax_common.statistics import Estimate

Cell = Estimate | float | str | None
_LATEX_ESCAPES = str.maketrans(LATEX_ESCAPE_RULES | {"|": r"\textbar{}", "−": "$-$", "±": r"$\pm$"})


class Column(NamedTuple):
    """A table's column. Its heading and row names are keys in the output of `--json`."""

    heading: str
    cells: Mapping[str, Cell]  # by row name
    decimals: int = 0
    is_signed: bool = False  # whether positive numbers get a plus sign

    def format_cell(self, row_name: str) -> str:
        """Returns the cell as text, such as `1.3 ± 0.5`, or an empty string if there is none."""

        def format_number(value: float, sign: str = "") -> str:
            return f"{value:{sign}z,.{self.decimals}f}".replace("-", "−")

        cell, sign = self.cells.get(row_name), "+" if self.is_signed else ""
        if isinstance(cell, Estimate):
            interval = "" if cell.ci95 is None else f" ± {format_number(cell.ci95)}"
            return format_number(cell.mean, sign) + interval
        return format_number(cell, sign) if isinstance(cell, int | float) else cell or ""


def build_mean_column(metric_format: MetricFormat, samples: SamplesByName) -> Column:
    """Returns a column with the mean and 95% interval of each sample."""
    return Column(metric_format.heading, estimate_means(samples), metric_format.decimals)


def build_difference_column(
    metric_format: MetricFormat, samples: SamplesByName, baseline: str
) -> Column:
    """Returns a column with each other sample's paired difference from `samples[baseline]`."""
    cells = estimate_differences(samples, baseline)
    return Column(metric_format.heading, cells, metric_format.decimals, is_signed=True)


@dataclass(frozen=True)
class Table:
    """A report's table. Its rows are the union of the row names of its columns."""

    name: str  # the stem of its file names, and its key in the output of `--json`
    title: str
    caption: str
    index_heading: str  # heading of the first column, which holds the row names
    columns: Sequence[Column]
    is_left_aligned: bool = False

    @property
    def row_names(self) -> list[str]:
        return list(dict.fromkeys(name for column in self.columns for name in column.cells))

    @property
    def headings(self) -> list[str]:
        return [self.index_heading, *(column.heading for column in self.columns)]

    def format_rows(self) -> list[list[str]]:
        """Returns the name and the formatted cells of each row."""
        return [
            [name, *(column.format_cell(name) for column in self.columns)]
            for name in self.row_names
        ]

    def to_text(self) -> str:
        """Returns the title and the aligned rows, without the caption."""
        left_aligned_count = len(self.headings) if self.is_left_aligned else 1
        body = format_table(self.format_rows(), self.headings, left_aligned_count)
        return f"{self.title}\n{body}"

    def to_csv(self) -> str:
        """Returns the values at full precision, with interval half-widths in separate columns."""
        row_names = self.row_names
        csv_columns: list[list] = [[self.index_heading, *row_names]]
        for column in self.columns:
            cells = [column.cells.get(name) for name in row_names]
            csv_columns.append([column.heading, *(getattr(cell, "mean", cell) for cell in cells)])
            if any(isinstance(cell, Estimate) for cell in cells):
                half_widths = (getattr(cell, "ci95", None) for cell in cells)
                csv_columns.append([f"{column.heading} ci95", *half_widths])
        return format_csv(list(zip(*csv_columns, strict=True)))

    def to_dict(self) -> dict:
        """Returns the cells as JSON values, by column heading and then by row name."""
        return {
            column.heading: {
                name: cell._asdict() if isinstance(cell, Estimate) else cell
                for name, cell in column.cells.items()
            }
            for column in self.columns
        }

    def to_latex(self) -> str:
        """Returns a `tabular` environment that needs the booktabs package."""
        alignment = "l" + ("l" if self.is_left_aligned else "r") * len(self.columns)
        lines = [
            f"% {' '.join(f'{self.title}. {self.caption}'.split())}",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            _format_latex_row(self.headings),
            r"\midrule",
            *map(_format_latex_row, self.format_rows()),
            r"\bottomrule",
            r"\end{tabular}",
        ]
        return "\n".join(lines) + "\n"


def _format_latex_row(cells: Sequence[str]) -> str:
    first_cell, *other_cells = (" ".join(cell.split()).translate(_LATEX_ESCAPES) for cell in cells)
    # Without the braces, LaTeX parses a leading [ or * as an argument of the previous row's \\.
    return " & ".join([f"{{{first_cell}}}", *other_cells]) + r" \\"
