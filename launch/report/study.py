"""Reads the input of a report: the completed runs of a sweep, or a single run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from launch.errors import UsageError
from launch.report.charts import Curve
from launch.report.samples import SamplesByName, estimate_sample_mean
from launch.runs import run_files, sweep_directory
from launch.runs.provenance import Provenance, read_provenance
from launch.task import Task, get_task


class CompletedRun(NamedTuple):
    settings: dict[str, Any]  # by dotted key
    result: dict  # the contents of result.json
    history: list[dict]  # the rows of metrics.jsonl
    data_digest: str  # of the arrays that it was trained on
    provenance: Provenance
    jax_version: str


Variant = Mapping[int, CompletedRun]  # by training seed


@dataclass(frozen=True)
class Study:
    """The runs that one report covers. A single run is a study with one variant and one seed."""

    task: Task
    variants: Mapping[str, Variant]  # only those with a completed run
    baseline: str = ""
    metric: str = ""
    variant_overrides: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    failures: Mapping[str, str] = field(default_factory=dict)  # reason by run name
    unfinished_names: Sequence[str] = ()  # incomplete runs that have not failed
    costs: dict | None = None  # the contents of costs.json

    @property
    def runs(self) -> dict[str, CompletedRun]:
        """The completed runs, by name."""
        return {
            sweep_directory.format_run_name(name, seed): run
            for name, variant in self.variants.items()
            for seed, run in variant.items()
        }

    def replace_baseline(self, baseline: str) -> Study:
        """Returns a copy whose baseline is the given variant or baseline controller."""
        names = list(self.variants)
        for variant in self.variants.values():
            names += self.task.list_result_baselines(get_first_run(variant).result)
        if baseline not in names:
            raise UsageError(
                f"no completed variant or baseline controller is named {baseline!r}; "
                f"there are: {', '.join(dict.fromkeys(names)) or 'none yet'}"
            )
        return replace(self, baseline=baseline)


def read_study(workdir: Path) -> Study:
    """Returns the study in `workdir`: a sweep at any stage, or a completed run."""
    is_sweep = (workdir / sweep_directory.RECORD_FILE).exists()
    if not (record := sweep_directory.read_record(workdir) if is_sweep else None):
        return _read_single_run_study(workdir)
    variants: dict[str, dict[int, CompletedRun]] = {}
    for variant_name in record.variants:
        for seed in record.seeds:
            run_name = sweep_directory.format_run_name(variant_name, seed)
            if sweep_directory.is_complete(workdir, record, run_name):
                run = _read_completed_run(sweep_directory.get_run_directory(workdir, run_name))
                variants.setdefault(variant_name, {})[seed] = run
    failures, unfinished_names = sweep_directory.list_incomplete_runs(workdir, record)
    return Study(
        task=get_task(record.task),
        variants=variants,
        baseline=record.baseline,
        metric=record.metric,
        variant_overrides=record.variants,
        failures=failures,
        unfinished_names=unfinished_names,
        costs=sweep_directory.read_costs(workdir, record),
    )


def get_first_run(variant: Variant) -> CompletedRun:
    """Returns the run of the variant's first completed seed."""
    return next(iter(variant.values()))


def collect_samples(
    variants: Mapping[str, Variant], get_value: Callable[[CompletedRun], float]
) -> SamplesByName:
    """Returns a sample for each variant, with `get_value(run)` as the one trial of each seed."""
    return {
        name: {seed: [get_value(run)] for seed, run in variant.items()}
        for name, variant in variants.items()
    }


def compute_learning_curves(
    variants: Mapping[str, Variant], names: Iterable[str], key: str
) -> dict[str, Curve]:
    """Returns the mean over seeds of a logged metric at each step, by variant name.

    A variant with one seed gets the interval that the run logged as `<key>_ci95`, if any.

    Args:
        variants: The runs of each variant.
        names: The variants to include. Unknown names, and variants without `key`, are skipped.
        key: A key of `metrics.jsonl`.
    """
    curves: dict[str, Curve] = {}
    for name in names:
        curve = {}
        for rows in zip(*(run.history for run in variants.get(name, {}).values()), strict=True):
            if key not in rows[0]:
                continue
            estimate = estimate_sample_mean({index: [row[key]] for index, row in enumerate(rows)})
            assert estimate is not None
            if len(rows) == 1:
                estimate = estimate._replace(ci95=rows[0].get(f"{key}_ci95"))
            curve[rows[0]["step"]] = estimate
        if curve:
            curves[name] = curve
    return curves


def _read_single_run_study(workdir: Path) -> Study:
    if not (workdir / run_files.CONFIG_FILE).exists():
        raise UsageError(f"{workdir} holds no run or sweep; give the --workdir of one")
    run = _read_completed_run(workdir)
    task = get_task(run.settings["task"])
    return Study(task, {task.single_run_name: {run.settings["seed"]: run}})


def _read_completed_run(workdir: Path) -> CompletedRun:
    record = run_files.read_record(workdir)
    if not (workdir / run_files.RESULT_FILE).exists():
        raise UsageError(f"{workdir} is not complete; run `roadjax train` on it again")
    return CompletedRun(
        settings=run_files.read_settings(workdir),
        result=run_files.read_json(workdir / run_files.RESULT_FILE),
        history=run_files.read_metrics(workdir),
        data_digest=record["inputs"],
        provenance=read_provenance(workdir),
        jax_version=record["versions"].get("jax", "?"),
    )
