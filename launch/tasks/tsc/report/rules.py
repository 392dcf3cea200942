"""The report's table of variants that differ only in their decision rules."""

from collections.abc import Iterator, Sequence

from more_itertools import map_reduce

from launch.report.comparison import Comparison
from launch.report.samples import SamplesByName, estimate_difference
from launch.report.study import CompletedRun, get_first_run
from launch.report.tables import Column, Table
from launch.task import MetricFormat


def build_rule_tables(
    comparison: Comparison, metrics: Sequence[tuple[MetricFormat, SamplesByName]]
) -> Iterator[Table]:
    """Yields a table that pairs the variants of each controller, if any differ only in rules.

    Args:
        comparison: Its baseline is the reference of its controller. Each other controller's
            reference is its first variant.
        metrics: The format and the samples of each column of differences.
    """
    runs = {name: get_first_run(variant) for name, variant in comparison.variants.items()}
    references = {}
    for names in map_reduce(runs, lambda name: _identify_controller(runs[name])).values():
        reference = comparison.baseline if comparison.baseline in names else names[0]
        references |= {name: reference for name in names if name != reference}
    changes = {
        name: _describe_rule_change(runs[name], runs[reference])
        for name, reference in references.items()
    }
    if not any(changes.values()):
        return
    columns = [Column("Reference", references), Column("Change", changes)]
    for metric_format, samples in metrics:
        cells = {
            name: estimate_difference(samples[name], samples[reference])
            for name, reference in references.items()
        }
        columns.append(Column(metric_format.heading, cells, metric_format.decimals, is_signed=True))
    caption = (
        "Each variant minus its reference, which is the same controller with other rules. "
        "Paired by seed."
    )
    yield Table("rule_differences", "Effects of the decision rules", caption, "Name", columns)


def _is_rule_setting(key: str) -> bool:
    return key.startswith("policy.") and key != "policy.controller"


def _identify_controller(run: CompletedRun) -> str:
    """Returns text that is equal for runs whose settings differ only in rules or in `seed`."""
    settings = run.settings.items()
    return repr(
        sorted(item for item in settings if not _is_rule_setting(item[0]) and item[0] != "seed")
    )


def _describe_rule_change(run: CompletedRun, reference: CompletedRun) -> str:
    """Returns the rules that `run` adds and removes, and the constants that it changes."""
    rules, reference_rules = (each.result.get("rules", []) for each in (run, reference))
    added = [name for name in rules if name not in reference_rules]
    removed = [name for name in reference_rules if name not in rules]
    if removed and not rules:
        return "no rules"
    parts = []
    if added:
        parts.append(f"with {', '.join(added)}")
    if removed and len(removed) > len(rules):
        parts = [f"only {', '.join(rules)}"]
    elif removed:
        parts.append(f"without {', '.join(removed)}")
    parts += [
        f"{key}={value}"
        for key, value in run.settings.items()
        if _is_rule_setting(key) and key != "policy.rules" and value != reference.settings[key]
    ]
    return "; ".join(parts)
