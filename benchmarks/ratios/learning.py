"""NFQI updates against PyTorch, and the time to a target delay against sumo-rl's DQN."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import tsc
from benchmarks.environment import build_peer_command, get_data_path
from benchmarks.networks import read_best_published_delay_s
from benchmarks.processes import (
    ROADJAX,
    Measurement,
    add_cache_directory,
    build_script_command,
    build_train_command,
    list_cores,
    measure_commands,
    shard_across_cores,
)
from benchmarks.ratios.rows import Row, measure_interleaved, select_fastest, split_by_configuration
from launch.runs.run_files import METRICS_FILE, read_metrics

_UPDATES, _PEER_UPDATES = 2000, 120  # at batch size 64
_GOAL_FACTOR = 1.1  # times the best published delay
_PEER_TIMEOUT_FACTOR = 20  # times our time, after which the peer is stopped
_VALIDATION_EPISODES = 4


def _measure_update_row(dataset_path: Path, batch_size: int, repeats: int) -> Row:
    config, network = tsc.default_config(), tsc.open_dataset(dataset_path).network
    signals, phases = network.phase_mask.shape
    shape = dict(config.model) | {"k": config.nfqi.k, "batch_size": batch_size}
    shape |= {"lanes": len(network.lanes), "signals": signals, "phases": phases}
    our_count, peer_count = (
        n * config.nfqi.batch_size // batch_size for n in (_UPDATES, _PEER_UPDATES)
    )
    our_results, peer_results = measure_interleaved(
        repeats,
        lambda _: (
            measure_commands(
                build_script_command(
                    "workloads.signal_control", "time_updates", dataset_path, batch_size, our_count
                )
            )
            .select_timing()
            .divide_time(our_count)
        ),
        lambda _: measure_commands(
            build_peer_command("pytorch_nfqi", "time_updates", shape, peer_count)
        ),
    )
    peer_results = [
        measurement.divide_time(peer_count)
        for measurement in select_fastest(split_by_configuration(peer_results))
    ]
    target = 20.0 if batch_size == config.nfqi.batch_size else None
    work = f"An NFQI update, batch {batch_size}, Python, warm"
    return Row(work, "PyTorch", target, our_results, peer_results)


def measure_update_rows(repeats: int) -> Iterator[Row]:
    """Yields the rows for one NFQI update, at batch sizes 64 and 256."""
    with tempfile.TemporaryDirectory() as name:
        dataset_path = Path(name, "replay")
        measure_commands(
            [*ROADJAX, "tsc", "collect", "paper", "--episodes=40", f"--out={dataset_path}"]
        )
        yield _measure_update_row(dataset_path, 64, repeats)
        yield _measure_update_row(dataset_path, 256, 1)


def _read_validation_delays_s(workdir: Path) -> list[float]:
    rows = read_metrics(workdir) if (workdir / METRICS_FILE).exists() else []
    return [row["validation/delay_s"] for row in rows]


def _measure_nfqi(scenario: Path, goal_s: float, seed: int) -> Measurement:
    """Times training and validation until the mean validation delay is at most `goal_s`."""
    settings = {"scenario": scenario, "protocol": "resco", "seed": seed, "evaluation.baselines": ""}
    settings |= {"validation.episodes": _VALIDATION_EPISODES, "evaluation.episodes": 0}
    with tempfile.TemporaryDirectory() as output_directory:
        workdir = Path(output_directory, "run")
        command = build_train_command("tsc/network", workdir, settings)
        return measure_commands(
            add_cache_directory(Path(output_directory), command),
            has_reached_goal=lambda: any(
                delay_s <= goal_s for delay_s in _read_validation_delays_s(workdir)
            ),
        )


def _measure_dqn(scenario: Path, goal_s: float, timeout_s: float) -> Measurement:
    """Times training until any episode reaches `goal_s`, the criterion of the published results."""
    core_count, measurements = len(list_cores()), {}
    with tempfile.TemporaryDirectory() as output_directory:
        delays_path = Path(output_directory, "delays")
        build_command = partial(
            build_peer_command, "sumo_rl", "train_dqn", scenario, output_directory
        )
        configurations = {
            "a seed per core": shard_across_cores(
                partial(build_command, 1), list(range(core_count))
            ),
            "an environment per core": [build_command(core_count, [0])],
        }
        for name, commands in configurations.items():
            delays_path.write_text("")
            measurement = measure_commands(
                *commands,
                has_reached_goal=lambda: any(
                    float(line) <= goal_s for line in delays_path.read_text().split()
                ),
                timeout_s=timeout_s,
            )
            measurements[name], timeout_s = [measurement], min(timeout_s, measurement.seconds)
    return select_fastest(measurements)[0]


def measure_goal_rows(repeats: int) -> Iterator[Row]:
    """Yields the time to the target delay, for `repeats` seeds of ours and one run of the peer."""
    for name in ("cologne1", "ingolstadt1"):
        scenario = get_data_path(f"resco/{name}/{name}.sumocfg")
        goal_s = _GOAL_FACTOR * read_best_published_delay_s(name)
        our_results = [_measure_nfqi(scenario, goal_s, seed=0)]
        peer_result = _measure_dqn(scenario, goal_s, _PEER_TIMEOUT_FACTOR * our_results[0].seconds)
        our_results += [_measure_nfqi(scenario, goal_s, seed) for seed in range(1, repeats)]
        work = f"Within 10% of the best published delay on {name}, command, first run"
        yield Row(work, "sumo-rl with DQN", 10.0, our_results, [peer_result])
