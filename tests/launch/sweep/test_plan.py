"""Declaring, validating, naming and grouping a sweep's runs. No test here trains."""

import pytest
from scipy import stats

import launch
from launch.sweep.groups import group_runs
from launch.sweep.plan import build_plan
from tests.helpers import run_json
from tests.image_datasets import write_yolo_dataset

CONFIG_TEMPLATE = """
import numpy as np, detect, launch, tsc
from launch import Sweep, grid, sample
get_config = {task_name}.default_config
def get_sweep():
    return {sweep_expression}
"""


def write_config(directory, sweep_expression, task_name="tsc"):
    path = directory / "config.py"
    path.write_text(CONFIG_TEMPLATE.format(task_name=task_name, sweep_expression=sweep_expression))
    return str(path)


def plan_runs(directory, sweep_expression, overrides=None):
    source = write_config(directory, sweep_expression)
    return build_plan(source, overrides or {}, 0, directory / "out").runs


def test_grid_is_the_cartesian_product():
    assert launch.grid({"a": [1, 2], "b": range(2)}) == [
        {"a": 1, "b": 0}, {"a": 1, "b": 1}, {"a": 2, "b": 0}, {"a": 2, "b": 1}
    ]  # fmt: skip


def test_larger_random_search_starts_with_the_same_variants():
    axes = {"rate": stats.loguniform(1e-4, 1e-2), "hidden": [(8,), (8, 4)]}
    variants = launch.sample(axes, 200)
    assert launch.sample(axes, 5) == variants[:5] != launch.sample(axes, 5, seed=1)
    assert {variant["hidden"] for variant in variants} == {(8,), (8, 4)}
    assert 75 < sum(variant["rate"] < 1e-3 for variant in variants) < 125


def test_variant_overrides_flags_which_override_the_config(tmp_path):
    sweep = "Sweep([{}, {'nfqi.k': np.int64(5), 'model': {'hidden': [8, 4]}}], seeds=(3, 7))"
    settings = {
        name: (run.config.seed, run.config.nfqi.k, run.config.model.hidden)
        for name, run in plan_runs(tmp_path, sweep, {"nfqi.k": "2"}).items()
    }
    assert settings == {
        "base/seed_3": (3, 2, (51, 25)),
        "base/seed_7": (7, 2, (51, 25)),
        "model.hidden=8+4,nfqi.k=5/seed_3": (3, 5, (8, 4)),
        "model.hidden=8+4,nfqi.k=5/seed_7": (7, 5, (8, 4)),
    }


def test_paths_with_equal_file_names_get_distinct_run_directories(tmp_path):
    paths = [tmp_path / name / "城 $市.sumocfg" for name in "ab"]
    for path in paths:
        path.parent.mkdir()
        path.touch()
    runs = plan_runs(tmp_path, f"Sweep(grid({{'scenario': {list(map(str, paths))}}}))").values()
    assert [run.config.scenario for run in runs] == list(map(str, paths))
    assert {run.workdir.parent.parent for run in runs} == {tmp_path / "out/runs"}


STORED_GROUPS = [["a/seed_0", "fast/seed_0", "a/seed_1", "fast/seed_1"], ["k/seed_0", "k/seed_1"]]


def plan_groupable_runs(directory, seed_count):
    variants = "{'a': {}, 'fast': {'nfqi.learning_rate': 0.1}, 'k': {'nfqi.k': 1}}"
    return plan_runs(directory, f"Sweep({variants}, range({seed_count}))")


def plan_groups(directory, seed_count, stored_groups=(), slot_count=1):
    return group_runs(plan_groupable_runs(directory, seed_count), stored_groups, slot_count, None)


def test_runs_share_a_group_only_if_they_differ_in_vmapped_settings(tmp_path):
    assert plan_groups(tmp_path, 2) == STORED_GROUPS


def test_stored_groups_are_preserved_when_seeds_are_added_or_removed(tmp_path):
    new_groups = [["a/seed_2", "fast/seed_2"], ["k/seed_2"]]
    assert plan_groups(tmp_path, 3, STORED_GROUPS) == [*STORED_GROUPS, *new_groups]
    assert plan_groups(tmp_path, 1, STORED_GROUPS) == STORED_GROUPS


def test_smaller_group_size_splits_only_groups_without_checkpoints(tmp_path):
    runs = plan_groupable_runs(tmp_path, 2)
    (tmp_path / "out/runs/k/seed_1/checkpoints").mkdir(parents=True)
    assert list(map(len, group_runs(runs, STORED_GROUPS, 1, max_group_size=1))) == [2, 1, 1, 1, 1]


def test_default_group_size_occupies_every_slot_and_is_at_most_16(tmp_path):
    assert list(map(len, plan_groups(tmp_path, 2, slot_count=3))) == [2, 2, 2]
    assert list(map(len, plan_groups(tmp_path, 9))) == [9, 9, 9]


@pytest.mark.parametrize(
    ("sweep_expression", "flags", "message"),
    [
        ("Sweep(grid({'nfqi.k': [1, 2, 0]}))", "", "variant nfqi.k=0: nfqi.k is 0"),
        ("Sweep([{}, {'nfqi.rate': 1}])", "", "no setting nfqi.rate"),
        ("Sweep([{}, {'scenario': 'none.sumocfg'}])", "", "no scenario file"),
        ("Sweep([{}, {'evaluation.seed': 500_000}])", "", "used for validation"),
        ("Sweep(grid({'model.kind': 'fcnn'}))", "", "needs a list of values"),
        ("Sweep({'nfqi.k': [1, 2]})", "", "use launch.grid"),
        ("Sweep(grid({'seed': [1, 2]}))", "", "cannot set seed"),
        ("Sweep({'../up': {}})", "", "must be a directory name"),
        ("Sweep({'fixed': {}})", "", "baseline controller's name"),
        ("Sweep([])", "", "no variants"),
        ("Sweep(seeds=5)", "", "such as range(5)"),
        ("Sweep(seeds=(1, 1))", "", "distinct non-negative integers"),
        ("Sweep(seeds=range(10**12))", "", "over 100,000 runs"),
        ("Sweep(grid(dict.fromkeys('abcd', range(1000))))", "", "over 100,000 runs"),
        ("Sweep(grid({'nfqi.k': range(10**12)}))", "", "over 100,000 values"),
        ("Sweep(sample({'nfqi.k': [1]}, count=10**12))", "", "over 100,000 runs"),
        ("Sweep(baseline='best')", "", "neither a variant nor a baseline"),
        ("Sweep(metric='map50')", "", "one of delay_s"),
        ("Sweep(timed={'a': {}})", "", "a sweep of tsc cannot have `timed` structures"),
        ("[{}]", "", "must return a launch.Sweep"),
        ("None", "", "give --seeds=N"),
        ("Sweep()", "--config.seed=1", "every run sets it"),
        ("Sweep()", "--jobs=100000", "give at most"),
        ("Sweep()", "--slurm=mem=1G", "needs --executor=slurm"),
        ("Sweep()", "--executor=slurm --slurm=array=1", "sets Slurm's array itself"),
    ],
)
def test_invalid_sweep_prints_one_line_and_writes_nothing(
    tmp_path, capsys, sweep_expression, flags, message
):
    source, workdir = write_config(tmp_path, sweep_expression), tmp_path / "out"
    arguments = "sweep", f"--config={source}", f"--workdir={workdir}", *flags.split()
    [line] = run_json(capsys, *arguments, status=2)[1].splitlines()
    assert message in line
    assert not workdir.exists()


def test_workdir_with_unrelated_files_is_not_modified(tmp_path, capsys):
    flags = f"--config={write_config(tmp_path, 'Sweep()')}", f"--workdir={tmp_path}"
    assert "holds other files" in run_json(capsys, "sweep", *flags, status=2)[1]
    assert [path.name for path in tmp_path.iterdir()] == ["config.py"]


def test_detection_classes_are_checked_for_every_variant(tmp_path, capsys):
    source = write_config(tmp_path, "Sweep([{}, {'data.classes': ['mug']}])", "detect")
    data_flag = f"--config.data.path={write_yolo_dataset(tmp_path / 'data')}"
    arguments = "sweep", f"--config={source}", data_flag, f"--workdir={tmp_path / 'out'}"
    assert "the classes are cup, phone" in run_json(capsys, *arguments, status=2)[1]


def test_paper_sweeps_list_their_runs(tmp_path, capsys):
    def list_sweep(name, *flags):
        workdir_flag = f"--workdir={tmp_path / 'out'}"
        return run_json(capsys, "sweep", f"--config={name}", workdir_flag, "--list", *flags)[0]

    tsc_sweep = list_sweep("tsc/paper_sweep")
    assert len(tsc_sweep["points"]) == 30
    assert tsc_sweep["variants"]["fcnn"]["evaluation.demand_scales"] == [0.5, 1, 2, 4, 8]
    flags = "--config.data.path=synthetic:cabins", "--seeds=2"
    detect_sweep = list_sweep("detect/paper_sweep", *flags)
    assert len(detect_sweep["points"]) == 20
    expected_overrides = {"model.attention_at": [8], "model.attention_kernel": 5}
    assert detect_sweep["variants"]["eca_3"] == expected_overrides
    assert not (tmp_path / "out").exists()


def test_cpu_sweep_trains_at_pretrained_width_and_times_at_yolov5s_width(tmp_path, real_data):
    overrides = {
        "data.path": "synthetic:cabins",
        "model.weights": f"{real_data}/weights/yolov5n.pt",
    }
    plan = build_plan("detect/paper_sweep_cpu", overrides, 0, tmp_path)
    trained_configs = [run.config for run in plan.runs.values()]
    timed_configs = plan.timed_configs.values()
    assert {(config.model.width, config.data.size) for config in trained_configs} == {(0, 320)}
    assert {(config.model.width, config.data.size) for config in timed_configs} == {(0.5, 640)}
    assert (len(plan.variants), len(timed_configs)) == (9, 10)
