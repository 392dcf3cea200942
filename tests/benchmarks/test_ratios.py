"""A ratio compares each side's fastest configuration, on the same cores."""

import json
import sys

import pytest

from benchmarks import processes
from benchmarks.processes import Measurement, list_cores, measure_commands, shard_across_cores
from benchmarks.ratios import collection
from benchmarks.ratios.inference import build_inference_rows
from benchmarks.ratios.rows import select_fastest, split_by_configuration
from benchmarks.ratios.training import select_peer_config


def create_measurements(*seconds, **fields):
    return [Measurement(value, peak_gb=0.0, **fields) for value in seconds]


def test_throughput_compares_the_fastest_configurations_and_latency_only_single_images():
    our_results = {
        "batch 1, one process": create_measurements(160),
        "stream, one process": create_measurements(140),
    }
    peer_results = {
        "batch 1, one process": create_measurements(200),
        "batch 16, one process": create_measurements(350),
        "batch 1, a process per core": create_measurements(154),
    }
    latency, throughput = (
        row.summarize_results() for row in build_inference_rows(our_results, peer_results, "", None)
    )
    assert (latency["ratio"], throughput["ratio"]) == (1.25, 1.1)
    assert throughput["reference"]["configuration"] == "batch 1, a process per core"


def test_configuration_is_selected_by_its_median_and_keeps_all_repetitions():
    measurements = select_fastest(
        {"outlier": create_measurements(1, 9, 9), "steady": create_measurements(5, 4, 20)}
    )
    assert measurements == create_measurements(5, 4, 20, configuration="steady")


def test_configuration_that_missed_the_goal_is_not_selected():
    measurements = {
        "stopped": create_measurements(1, reached_goal=False),
        "complete": create_measurements(2),
    }
    assert select_fastest(measurements) == create_measurements(2, configuration="complete")


def test_compile_time_is_not_a_configuration():
    measurements = create_measurements(
        99, metrics={"compile_s": 0.1, "eager": 3.0, "compiled": 2.0}
    )
    [measurement] = select_fastest(split_by_configuration(measurements))
    assert (measurement.configuration, measurement.seconds, measurement.compile_s) == (
        "compiled",
        2.0,
        0.1,
    )


@pytest.mark.parametrize(("map50", "expected_seconds"), [(0.85, 400), (0.80, 900)])
def test_faster_peer_config_counts_only_at_comparable_accuracy(map50, expected_seconds):
    [measurement] = select_peer_config(
        {
            "default config": Measurement(900, 0.0, metrics={"map50": 0.86, "map50_95": 0.43}),
            "frozen backbone": Measurement(400, 0.0, metrics={"map50": map50, "map50_95": 0.43}),
        }
    )
    assert measurement.seconds == expected_seconds


def test_concurrent_shards_report_the_longest_time():
    commands = (["echo", json.dumps({"seconds": seconds})] for seconds in (2, 7, 3))
    assert measure_commands(*commands).select_timing().seconds == 7


def test_each_shard_runs_on_its_own_core():
    source = "import json, os; print(json.dumps({'cores': list(os.sched_getaffinity(0))}))"
    commands = shard_across_cores(lambda _: [sys.executable, "-c", source], [0, 1])
    expected_cores = [[core] for core in list_cores()[:2]]
    assert [measure_commands(command).metrics["cores"] for command in commands] == expected_cores


def test_collection_gives_sumo_rl_every_core_and_every_episode(monkeypatch):
    peer_commands = []

    def record_commands(*commands):
        peer_commands.extend(command for command in commands if "sumo_rl" in command)
        return Measurement(1.0, 0.0, metrics={"seconds": 1.0})

    monkeypatch.setattr(processes, "list_cores", lambda: [4, 5, 6])
    monkeypatch.setattr(collection, "build_peer_command", lambda *arguments: arguments)
    monkeypatch.setattr(collection, "measure_commands", record_commands)
    next(collection.measure_collection_rows(1))
    assert [command[:3] for command in peer_commands] == [
        ["taskset", "--cpu-list", core] for core in (4, 5, 6)
    ]
    assert len({seed for command in peer_commands for seed in command[-1]}) == 100
