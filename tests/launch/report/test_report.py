"""Reports of sweeps with synthetic results, so that every expected value is hand-calculated."""

import csv
import json
from typing import NamedTuple

import pytest
from lxml import html

from launch.config_loader import build_config
from launch.errors import UsageError
from launch.report.command import write_report
from launch.report.study import read_study
from launch.report.tables import Column, Table
from launch.runs import run_files, sweep_directory
from launch.runs.code_version import read_current_code
from launch.runs.provenance import record_start
from launch.task import Run, get_task
from roadjax_common.statistics import Estimate
from tests.helpers import run_json

NAME_WITH_MARKUP = "=<b>50% & $x_1$</b>"


class SyntheticRun(NamedTuple):
    overrides: dict
    result: dict
    history: list[dict]


def build_summary(values):
    """Returns an evaluation summary in which every metric has these per-episode values."""
    metric = {"values": values, "median": values[0]}
    return dict.fromkeys(get_task("tsc").metric_formats, metric) | {
        "intersections": {NAME_WITH_MARKUP: metric, "B": metric},
        "gridlocked_seeds": [],
    }


def build_tsc_run(values, validation_values=(9, 1, 9, 1, 1), overrides=None):
    """Its baseline `fixed` scores 5 in every episode. It is validated every 100 steps."""
    baselines = {"fixed": build_summary([5.0] * len(values))}
    result = {
        "seeds": list(range(len(values))),
        "protocol": "paper",
        "controllers": {"learned": build_summary(values), **baselines},
        "validation_baselines": baselines,
        "demands": [],
    }
    keys = ("delay_s", "paper_wait_s", f"intersections/{NAME_WITH_MARKUP}/paper_wait_s")
    history = [
        {"step": 100 * round_number, "loss": 1.0} | {f"validation/{key}": value for key in keys}
        for round_number, value in enumerate(validation_values, start=1)
    ]
    return SyntheticRun(overrides or {}, result, history)


def build_detect_run(score, subset_scores):
    """Every metric, and the last of its two losses, equals `score`."""

    def build_metrics(value):
        return dict.fromkeys(get_task("detect").metric_formats, value) | {"images": 4}

    result = build_metrics(score) | {
        "halves": list(map(build_metrics, subset_scores)),
        "classes": {NAME_WITH_MARKUP: build_metrics(score), "cup": build_metrics(0.0)},
        "fused_parameters": 7,
        "gflops": 1,
    }
    history = [
        {"step": 1, "loss": 3.0},
        {"step": 2, "loss": score, "validation/map50": score, "validation/map50_95": score},
    ]
    return SyntheticRun({}, result, history)


def write_sweep(workdir, variants, task_name="tsc"):
    """Stores `variants`, which maps each name to a list of `SyntheticRun`, indexed by seed."""
    code = read_current_code(task_name)
    for name, runs in variants.items():
        for seed, run in enumerate(runs):
            run_name = sweep_directory.format_run_name(name, seed)
            directory = sweep_directory.get_run_directory(workdir, run_name)
            directory.mkdir(parents=True)
            config = build_config(task_name, run.overrides | {"seed": seed})
            record_start(Run(config, directory), "", {}, code)
            run_files.write_json(directory / "result.json", run.result)
            lines = (f"{json.dumps(row)}\n" for row in run.history)
            (directory / "metrics.jsonl").write_text("".join(lines))
    record = sweep_directory.SweepRecord(
        format=1,
        task=task_name,
        source="",
        variants={name: runs[0].overrides for name, runs in variants.items()},
        seeds=list(range(max(map(len, variants.values())))),
        baseline="",
        metric="",
        timed={},
        groups=[],
    )
    sweep_directory.write_record(workdir, record)


def compute_tables(workdir, variants, task_name="tsc"):
    write_sweep(workdir, variants, task_name)
    return write_report(workdir)[0]["tables"]


def get_means(column):
    return {row_name: cell["mean"] for row_name, cell in column.items()}


@pytest.fixture(scope="module")
def tsc_report(tmp_path_factory):
    """The sweep's directory and its tables. The variant `partial` lacks its second seed."""
    workdir = tmp_path_factory.mktemp("sweep")
    variants = {
        "stable": [build_tsc_run([3, 3, 2, 2], overrides={"nfqi.k": 1})] * 2,
        "noisy": [build_tsc_run([1, 1, 7, 9], (9, 1, 1, 1, 1), {"nfqi.k": 2})] * 2,
        "partial": [build_tsc_run([0, 0, 0, 0], (1, 1, 1, 1, 9))],
    }
    return workdir, compute_tables(workdir, variants)


def test_best_variant_is_selected_and_reported_on_disjoint_episodes(tsc_report):
    _, tables = tsc_report
    assert get_means(tables["best"]["Delay (s)"]) == {"noisy": 8, "stable": 2, "the difference": 6}


def test_differences_are_from_the_first_variant(tsc_report):
    _, tables = tsc_report
    assert get_means(tables["differences"]["Stops"]) == {"noisy": 2, "partial": -2.5, "fixed": 2.5}


def test_unfinished_run_is_listed(tsc_report):
    _, tables = tsc_report
    assert tables["missing"] == {"Why": {"partial/seed_1": "not finished"}}


def test_convergence_step_is_the_first_from_which_a_run_stays_below_the_baseline(tsc_report):
    _, tables = tsc_report
    steps = dict(tables["convergence"]["fixed"])
    assert steps.pop("partial") == "not in 1 of 1"
    assert get_means(steps) == {"stable": 400, "noisy": 200, "noisy − stable": -200}


def test_setting_with_three_values_is_plotted(tsc_report):
    workdir, _ = tsc_report
    assert (workdir / "report/by_setting.pdf").read_bytes().startswith(b"%PDF")


def test_page_escapes_names_and_is_self_contained(tsc_report):
    workdir, _ = tsc_report
    page = html.parse(workdir / "report.html")
    assert NAME_WITH_MARKUP in [heading.text for heading in page.iter("th")]
    assert all(link.startswith(("#", "data:")) for link in page.xpath("//@src | //@href"))


def test_runs_on_different_episodes_get_separate_sections(tmp_path):
    history = [{"step": 1, "loss": 1.0}]
    variants = {
        "a": [build_tsc_run([1])._replace(history=history)],
        "b": [build_tsc_run([2], overrides={"demand_scale": 2.0})._replace(history=history)],
    }
    compute_tables(tmp_path, {"c": variants["a"]})  # writes results.tex, which becomes stale
    (tmp_path / "report/manuscript.tex").touch()
    tables = compute_tables(tmp_path, variants)
    assert {path.stem for path in tmp_path.glob("report/[rm]*.tex")} == {"manuscript"}
    assert get_means(tables["1_differences"]["Delay (s)"]) == {"a": -4}
    assert get_means(tables["2_differences"]["Delay (s)"]) == {"b": -3}


@pytest.mark.parametrize("allow_mixed_code", [False, True])
def test_runs_with_different_input_digests_are_rejected(tmp_path, allow_mixed_code):
    write_sweep(tmp_path, {"a": [build_tsc_run([1])], "b": [build_tsc_run([2])]})
    for name in "ab":
        path = tmp_path / f"runs/{name}/seed_0/config.json"
        digests = {"input_digests": {"the scenario x.sumocfg": name}}
        run_files.write_json(path, run_files.read_json(path) | digests)
    with pytest.raises(UsageError, match=r"x\.sumocfg changed between a/seed_0 and b/seed_0"):
        write_report(tmp_path, allow_mixed_code=allow_mixed_code)


def test_best_detector_has_the_highest_score_on_the_selection_subset(tmp_path):
    variants = {
        "base": [build_detect_run(0.6, (0.5, 0.7)), build_detect_run(0.8, (0.5, 0.9))],
        "eca": [build_detect_run(0.5, (0.6, 0.4)), build_detect_run(0.7, (0.6, 0.8))],
    }
    tables = compute_tables(tmp_path, variants, "detect")
    expected_scores = {"eca": 0.6, "base": 0.8, "the difference": -0.2}
    assert get_means(tables["best"]["mAP50"]) == pytest.approx(expected_scores)
    assert tables["differences"]["Recall"]["eca"] == pytest.approx({"mean": -0.1, "ci95": 0})
    expected_losses = {"base": 1.85, "eca": 1.8}
    assert get_means(tables["losses"]["Mean of all epochs"]) == pytest.approx(expected_losses)


def test_baseline_flag_overrides_the_declared_baseline(tmp_path, capsys):
    scores_by_variant = {"base": (0.5, 0.6), "added": (0.4, 0.7), "replaced": (0.3, 0.4)}
    variants = {
        name: [build_detect_run(score, (score, score)) for score in scores]
        for name, scores in scores_by_variant.items()
    }
    write_sweep(tmp_path, variants, "detect")
    tables = run_json(capsys, "report", tmp_path, "--baseline=added")[0]["tables"]
    expected = {"base": 0.0, "replaced": -0.2}
    assert get_means(tables["differences"]["mAP50"]) == pytest.approx(expected)
    _, stderr = run_json(capsys, "report", tmp_path, "--baseline=add", status=2)
    assert "there are: base, added, replaced" in stderr


def test_names_are_escaped_in_csv_and_latex():
    column = Column("Gain", {NAME_WITH_MARKUP: Estimate(-1.26, 0.5)}, decimals=1, is_signed=True)
    table = Table("gains", "Gains", "", "Name", [column])
    assert list(csv.reader(table.to_csv().splitlines())) == [
        ["Name", "Gain", "Gain ci95"],
        [f"'{NAME_WITH_MARKUP}", "-1.26", "0.5"],
    ]
    assert r"50\% \& \$x\_1\$" in table.to_latex()
    assert r"& $-$1.3 $\pm$ 0.5 \\" in table.to_latex()


def test_directory_without_runs_is_rejected(tmp_path, capsys):
    assert "holds no run or sweep" in run_json(capsys, "report", tmp_path, status=2)[1]
    assert not any(tmp_path.iterdir())


def test_report_states_when_evaluation_data_was_used_in_training(tmp_path):
    tsc_run, detect_run = build_tsc_run([1]), build_detect_run(0.5, (0.5, 0.5))
    tsc_run.result["fixed_departures"] = True
    detect_run.result["trained_on_images"] = 3
    compute_tables(tmp_path / "tsc", {"a": [tsc_run]})
    compute_tables(tmp_path / "detect", {"a": [detect_run]}, "detect")
    assert "departures are the same as in training" in (tmp_path / "tsc/report.html").read_text()
    assert "trained on 3 of these images" in (tmp_path / "detect/report.html").read_text()


def test_option_is_plotted_for_the_variants_that_have_it(tmp_path):
    variants = {"built-in": [build_tsc_run([9.0, 9.0])]}
    for heads in (1, 2, 4):
        run = build_tsc_run([heads + 0.5] * 2, overrides={"options.heads": heads})
        variants[f"heads_{heads}"] = [run]
    write_sweep(tmp_path, variants)
    study = read_study(tmp_path)
    blocks = study.task.build_report_blocks(study, study.variants)
    panels = [panel for block in blocks for panel in getattr(block, "panels", ())]
    [points] = [panel.scatter_points for panel in panels if panel.x_label == "options.heads"]
    assert [(heads, estimate.mean) for heads, estimate in points] == [(1, 1.5), (2, 2.5), (4, 4.5)]
