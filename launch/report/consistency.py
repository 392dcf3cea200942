"""Checks that a sweep's runs are comparable, since code and inputs can change between them."""

from collections.abc import Iterator

from launch.errors import UsageError
from launch.report.study import Study
from launch.report.tables import Column, Table
from launch.runs.code_version import describe_code_change

_ADVICE = "move the outdated runs out of the sweep's directory and repeat the sweep"


def require_comparable_runs(study: Study, allow_mixed_code: bool) -> None:
    """Raises `UsageError`, naming the input, code or release that differs between two runs."""
    first_digests: dict[str, tuple[str, str]] = {}
    for run_name, run in study.runs.items():
        for label, digest in run.provenance.input_digests.items():
            first_name, first_digest = first_digests.setdefault(label, (run_name, digest))
            if digest != first_digest:
                raise UsageError(f"{label} changed between {first_name} and {run_name}; {_ADVICE}")
    if change := next(_list_code_changes(study), None):
        if allow_mixed_code:
            return
        raise UsageError(f"{change}; {_ADVICE}, or pass --allow-mixed-code to average them")
    for variant_name, variant in study.variants.items():
        if len({run.data_digest for run in variant.values()}) > 1:
            raise UsageError(
                "the training data or initial weights changed between the seeds of "
                f"{variant_name}; {_ADVICE}"
            )


def build_code_table(study: Study) -> Table | None:
    """Returns a table of each run's code versions, or None if they are all equal."""
    if not any(_list_code_changes(study)):
        return None
    labels = {
        run_name: "; then ".join(code.label for code in run.provenance.code)
        for run_name, run in study.runs.items()
    }
    caption = "With --allow-mixed-code, the results below average and compare these runs."
    columns = [Column("Code", labels)]
    return Table("code", "Code of each run", caption, "Run", columns, is_left_aligned=True)


def _list_code_changes(study: Study) -> Iterator[str]:
    if len(runs := study.runs) < 2:
        return
    versions = [(name, code) for name, run in runs.items() for code in run.provenance.code]
    first_name, first_code = versions[0]
    for name, code in versions:
        if change := describe_code_change(first_code, code):
            period = f"during {name}" if name == first_name else f"between {first_name} and {name}"
            yield f"{change} changed {period}"
