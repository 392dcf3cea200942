"""Plug-in controllers and decision rules in `tsc evaluate`, `collect` and `play`."""

import json
from pathlib import Path

import pytest

import tsc
from tests.helpers import run_cli, run_json

pytestmark = pytest.mark.usefixtures("single_worker")

PLUGIN_SOURCE = """\
import dataclasses
import numpy as np
import tsc

def hold(network, timing, phase=0):
    return tsc.Controller("hold", timing, lambda observation: observation.phases * 0 + phase)

def keep_phase(observation, phase_costs):
    return phase_costs.exclude_phases(np.arange(4) != observation.phases[:, None])

def returns_policy(network, timing):
    return lambda observation: observation.phases

def omits_timing(network, timing):
    return tsc.Controller("a", lambda observation: observation.phases)

def changes_timing(network, timing):
    return tsc.Controller("a", dataclasses.replace(timing, min_green_s=1.0))

def has_array_policy(network, timing):
    return tsc.Controller("a", timing, np.zeros(6, int))

def returns_scores(network, timing):
    return tsc.Controller("a", timing, lambda observation: observation.allowed * 1.0)

def divides_by_zero(network, timing):
    return tsc.Controller("a", timing, lambda observation: 1 // 0)
"""
EVALUATE = ("tsc", "evaluate", "paper", "--duration=60", "--episodes=1")


@pytest.fixture(autouse=True)
def enter_plugin_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(PLUGIN_SOURCE)


def get_delays_s(document):
    return {name: summary["delay_s"]["mean"] for name, summary in document["controllers"].items()}


def test_reference_to_built_in_equals_its_name_and_takes_options(capsys):
    flags = "--controller=max-wave,tsc:max_wave,max-pressure,tsc:max_pressure", "--sumo-output=out"
    document, _ = run_json(capsys, *EVALUATE, *flags, "--config.options.range_m=8")
    delays_s = get_delays_s(document)
    assert delays_s["tsc:max_pressure"] == delays_s["max-pressure"]
    assert delays_s["tsc:max_wave"] != delays_s["max-wave"]  # only the reference gets the option
    assert Path("out/tsc:max_wave/0/tripinfo.xml").is_file()


def test_rules_apply_to_controllers_that_score_phases_with_warning_for_others(capsys):
    flags = "--controller=mine.py:hold,max-wave", "--config.policy.rules=mine.py:keep_phase"
    document, stderr = run_json(capsys, *EVALUATE, *flags)
    delays_s = get_delays_s(document)
    assert delays_s["max-wave"] == delays_s["mine.py:hold"]  # both stay in the first phase
    assert "applies to the controllers that score phases, and not to mine.py:hold" in stderr


def test_collect_records_plugin_phases_and_mask_rules(capsys):
    flags = "--controller=mine.py:hold", "--config.options.phase=2", "--config.policy.rules=stall"
    command = "tsc", "collect", "paper", "--protocol=safe", "--duration=60", "--episodes=1"
    run_json(capsys, *command, *flags, "--config.policy.stall.green_time_s=7", "--out=replay")
    dataset = tsc.open_dataset("replay")
    [episode], [mask_rule] = dataset, dataset.provenance.mask_rules
    assert dataset.provenance.controller == "mine.py:hold"
    assert (episode.phases[-1] == 2).all()
    assert (mask_rule.name, mask_rule.settings["green_time_s"]) == ("stall", 7)


def test_play_renders_plugin():
    flags = "--duration=10", "--controller=mine.py:hold", "--out=hold.gif", "--json"
    process = run_cli("tsc", "play", "paper", *flags)
    assert list(json.loads(process.stdout)["delay_s"]) == ["mine.py:hold"]
    assert Path("hold.gif").read_bytes().startswith(b"GIF")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("mine.py", "write mine.py:NAME"),
        ("mine.py:returns_policy", "mine.py:11: mine.py:returns_policy returned a value of type"),
        ("mine.py:omits_timing", "whose timing has the type function"),
        ("mine.py:changes_timing", "other timing than it was given"),
        ("mine.py:has_array_policy", "whose policy has the type ndarray"),
        ("mine.py:returns_scores", "must return an integer for each of the 6 signals"),
        ("mine.py:divides_by_zero", "mine.py:27: ZeroDivisionError"),
        ("mine.py:hold --config.options.phse=1", "did you mean options.phase?"),
        ("fixed --config.policy.rules=aging", "policy.rules has no effect on fixed"),
        ("max-wave --config.policy.rules=ageing", "policy.rules is 'ageing', but must be one of"),
        ("max-wave --config.policy.aging.threshold_s=5", "no controller has the rule aging"),
        ("max-wave --config.policy.controller=fixed", "has no effect on this command"),
    ],
)
def test_invalid_controller_or_rule_gives_one_line(flags, expected):
    process = run_cli(*EVALUATE, *f"--controller={flags}".split())
    [line] = process.stderr.splitlines()
    assert process.returncode == 2
    assert expected in line


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("evaluation.baselines=mine.py:divides_by_zero", "mine.py:27: ZeroDivisionError"),
        ("policy.rules=default,mine.py:returns_policy", "must return PhaseCosts"),
    ],
)
def test_faulty_baseline_or_rule_fails_before_training(flag, expected):
    process = run_cli("train", "--config=tsc/network", f"--config.{flag}", "--workdir=run")
    assert process.returncode == 2
    assert expected in process.stderr
    assert not Path("run").exists()
