"""Plain-text and CSV formatting of tables."""

import csv
import io
from collections.abc import Sequence

from tabulate import tabulate

_FORMULA_PREFIXES = tuple("=+-@\t\r")


def format_table(rows: list[list], headings: list[str], left_aligned_count: int = 1) -> str:
    """Returns an aligned table, or "" without rows. Cells are not reformatted as numbers.

    Args:
        rows: The cells of each row.
        headings: The heading of each column.
        left_aligned_count: The number of leading columns to align left. The others align right.
    """
    alignments = ["left"] * left_aligned_count + ["right"] * (len(headings) - left_aligned_count)
    return tabulate(rows, headings, disable_numparse=True, colalign=alignments) if rows else ""


def format_csv(rows: Sequence[Sequence]) -> str:
    """Returns CSV text, with an apostrophe before a cell that a spreadsheet would evaluate."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_escape_formula, row) for row in rows)
    return buffer.getvalue()


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell
