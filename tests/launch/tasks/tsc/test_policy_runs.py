"""Runs that set `policy.controller`, and so train nothing."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import launch
from launch import config_loader
from launch.errors import UsageError
from launch.runs.effective_settings import describe_unread_settings
from launch.sweep.plan import build_plan
from tests.helpers import run_cli, run_json
from tsc.controllers.rule_binding import BUILT_IN_RULES, get_rules

pytestmark = pytest.mark.usefixtures("single_worker")

CONFIG_SOURCE = """
import launch, tsc

def create(network, timing, range_m=50.0):
    return tsc.max_wave(network, timing, range_m)

def get_config():
    config = tsc.default_config()
    config.duration_s = 60
    config.evaluation.update(episodes=3, baselines=())
    config.policy.controller = "max-wave"
    return config

def get_sweep():
    hysteresis = {"policy.rules": ("hysteresis",), "policy.hysteresis.threshold": 3.0}
    return launch.Sweep({"plain": {}, "hysteresis": hysteresis}, seeds=(0, 1))
"""
TRAIN = ("train", "--config=mine.py")
EVALUATE = ("tsc", "evaluate", "paper", "--duration=60", "--episodes=3")
HYSTERESIS_RUN = "sweep/runs/hysteresis/seed_1"


@pytest.fixture(scope="module")
def sweep_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("policy_runs")
    (directory / "mine.py").write_text(CONFIG_SOURCE)
    process = run_cli("sweep", "--config=mine.py", "--workdir=sweep", "--jobs=1", cwd=directory)
    assert process.returncode == 0, process.stderr
    return directory


@pytest.fixture(autouse=True)
def enter_sweep_directory(sweep_directory, monkeypatch):
    monkeypatch.chdir(sweep_directory)


def read_delays_s(workdir):
    result = json.loads(Path(workdir, "result.json").read_text())
    return result["controllers"]["policy"]["delay_s"]["values"]


def test_report_pairs_rule_sets_by_episode_and_counts_equal_seeds_once(capsys):
    tables = run_json(capsys, "report", "sweep")[0]["tables"]
    differences_s = np.subtract(
        read_delays_s(HYSTERESIS_RUN), read_delays_s("sweep/runs/plain/seed_0")
    )
    table, half_width_s = (
        tables["rule_differences"],
        stats.t.ppf(0.975, 2) * stats.sem(differences_s),
    )
    assert half_width_s > 0
    assert table["Delay (s)"]["hysteresis"] == pytest.approx(
        {"mean": differences_s.mean(), "ci95": half_width_s}
    )
    assert table["Change"] == {"hysteresis": "with hysteresis; policy.hysteresis.threshold=3.0"}
    assert tables["results"]["Gridlocked"]["plain"] == "0 of 3"


def test_run_as_controller_keeps_stored_rules_unless_replaced(capsys):
    for flags, workdir in (
        ((), HYSTERESIS_RUN),
        (["--config.policy.rules="], "sweep/runs/plain/seed_0"),
    ):
        document, _ = run_json(capsys, *EVALUATE, f"--controller={HYSTERESIS_RUN}", *flags)
        assert document["controllers"][HYSTERESIS_RUN]["delay_s"]["values"] == read_delays_s(
            workdir
        )


def test_run_of_another_run_loads_until_that_run_changes(tmp_path, capsys):
    source, workdir = shutil.copytree(HYSTERESIS_RUN, tmp_path / "source"), tmp_path / "run"
    run_json(capsys, *TRAIN, f"--config.policy.controller={source}", f"--workdir={workdir}")
    assert read_delays_s(workdir) == read_delays_s(HYSTERESIS_RUN)
    [rule] = get_rules(launch.load(workdir))
    assert (rule.spec.name, rule.spec.settings) == ("hysteresis", {"threshold": 3.0})
    shutil.copytree("sweep/runs/plain/seed_0", source, dirs_exist_ok=True)
    with pytest.raises(UsageError, match="is missing or has changed"):
        launch.load(workdir)


def test_plugin_run_collects_nothing_resumes_and_needs_trust(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("ROADJAX_CACHE", str(tmp_path / "cache"))
    workdir = tmp_path / "run"
    flags = "--config.policy.controller=mine.py:create", "--config.options.range_m=8"
    command = *TRAIN, *flags, "--config.evaluation.baselines=max-wave", f"--workdir={workdir}"
    result, _ = run_json(capsys, *command)
    assert not list((tmp_path / "cache").glob("replay/*"))
    assert result["controllers"]["max-wave"]["delay_s"]["values"] != read_delays_s(workdir)
    (workdir / "result.json").unlink()
    assert run_json(capsys, *command)[0] == result
    assert "policy is mine.py:create, with no rules" in run_cli(*command).stdout
    tables = run_json(capsys, "report", workdir)[0]["tables"]
    assert tables["differences"]["Delay (s)"]["policy"]["ci95"] > 0

    monkeypatch.chdir(tmp_path)  # only the stored copy is in reach
    process = run_cli(*EVALUATE, "--controller=run")
    assert process.returncode == 2
    assert "needs the plug-in mine.py:create" in process.stderr
    document, _ = run_json(capsys, *EVALUATE, "--controller=run", "--trust-code")
    assert document["controllers"]["run"]["delay_s"]["values"] == read_delays_s(workdir)
    assert launch.load(workdir, trust_code=True).policy.scorer.range_m == 8


def test_plugin_runs_on_synthetic_scenarios(tmp_path, capsys):
    settings = "scenario=towns duration_s=0 towns.decisions=6 evaluation.episodes=1"
    settings += " evaluation.baselines=max-wave policy.controller=mine.py:create"
    flags = (f"--config.{setting}" for setting in settings.split())
    result, _ = run_json(capsys, *TRAIN, *flags, f"--workdir={tmp_path}")
    assert result["controllers"]["max-wave"]["delay_s"]["values"] == read_delays_s(tmp_path)


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ("policy.controller=max-wave nfqi.updates=5", "nothing is trained"),
        ("policy.controller=max-wave seed=1", "nothing is trained"),
        ("policy.controller=max-wave cost.pedestrian_weight=1", "nothing is trained"),
        ("policy.controller=pretrained cost.pedestrian_weight=1", None),
        ("policy.controller=fixed policy.rules=aging", "fixed does not score phases"),
        ("policy.controller=max-wave policy.aging.threshold_s=5", "does not have the rule aging"),
        ("policy.controller=pretrained policy.aging.threshold_s=5", None),
        (f"policy.controller={HYSTERESIS_RUN} policy.aging.threshold_s=5", "the rule aging"),
        (f"policy.controller={HYSTERESIS_RUN} policy.hysteresis.threshold=5", None),
        ("policy.stall.green_time_s=1", "does not have the rule stall"),
        ("model.kind=shared policy.stall.green_time_s=1", None),
        ("model.kind=shared policy.rules=aging policy.stall.green_time_s=1", "the rule stall"),
        ("cost.congestion_slope=1", "the cost is waiting-time"),
        ("model.kind=shared cost.congestion_slope=1", None),
        ("model.kind=shared cost.kind=a.py:f model.passing_bonus_s=1", "the cost is a.py:f"),
        ("model.kind=a.py:f model.width=8", "model.kind is a.py:f"),
    ],
)
def test_last_override_is_unread_for_reason(overrides, reason):
    values = dict(override.split("=") for override in overrides.split())
    config = config_loader.resolve_config("tsc/paper", values)
    problems = describe_unread_settings([config], list(values)[-1:])
    assert [reason in problem for problem in problems] == ([True] if reason else [])


def test_rules_sweep_omits_each_built_in_rule_once(tmp_path):
    variants = build_plan("tsc/rules_sweep", {"scenario": "town:1"}, 0, tmp_path).variants
    for controller in ("pretrained", "max-wave"):
        omitted = [
            sorted(BUILT_IN_RULES.keys() - set(variant["policy.rules"]))
            for variant in variants.values()
            if variant["policy.controller"] == controller
        ]
        assert omitted == [[], sorted(BUILT_IN_RULES), *([name] for name in BUILT_IN_RULES)]
