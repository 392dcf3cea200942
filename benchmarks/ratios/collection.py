"""Episode collection, compared with sumo-rl and bare libsumo. Times are per episode."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import tsc
from benchmarks.environment import build_peer_command, get_data_path
from benchmarks.processes import (
    ROADJAX,
    Measurement,
    build_script_command,
    measure_commands,
    shard_across_cores,
)
from benchmarks.ratios.rows import Row, measure_interleaved
from tsc.scenarios.paper_grid import PaperPlan
from tsc.sumo.writers.paper_grid import write_paper_scenario


def _measure_scenario(
    name: str, episode_count: int, repeats: int, is_warm: bool, has_targets: bool
) -> Iterator[Row]:
    """Times the Python API without startup if `is_warm`, and otherwise entire processes."""
    config = tsc.default_config()
    seeds = list(range(config.replay.seed, config.replay.seed + episode_count))
    scenario = name if name == "paper" else get_data_path(f"resco/{name}/{name}.sumocfg")

    def prepare_sumocfg(output_directory: Path) -> object:
        plan = PaperPlan(**config.paper)
        return write_paper_scenario(output_directory / name, plan) if name == "paper" else scenario

    def scale_to_episode(measurement: Measurement) -> Measurement:
        return (measurement.select_timing() if is_warm else measurement).divide_time(episode_count)

    def measure_ours(output_directory: Path) -> Measurement:
        if is_warm:
            return scale_to_episode(
                measure_commands(
                    build_script_command(
                        "workloads.signal_control",
                        "time_collection",
                        scenario,
                        seeds,
                        output_directory / "replay",
                    )
                )
            )
        flags = [
            "--controller=fixed",
            f"--episodes={episode_count}",
            f"--out={output_directory}/replay",
        ]
        return scale_to_episode(measure_commands([*ROADJAX, "tsc", "collect", scenario, *flags]))

    def measure_libsumo(output_directory: Path) -> Measurement:
        build_command = partial(
            build_script_command,
            "peers.bare_libsumo",
            "time_episodes",
            prepare_sumocfg(output_directory),
        )
        return scale_to_episode(measure_commands(*shard_across_cores(build_command, seeds)))

    def measure_sumo_rl(output_directory: Path) -> Measurement:
        build_command = partial(
            build_peer_command, "sumo_rl", "time_collection", prepare_sumocfg(output_directory)
        )
        return scale_to_episode(measure_commands(*shard_across_cores(build_command, seeds)))

    our_results, libsumo_results, sumo_rl_results = measure_interleaved(
        repeats, measure_ours, measure_libsumo, measure_sumo_rl
    )
    work = f"Collect {episode_count} episodes of {name}, {'Python, warm' if is_warm else 'command'}"
    yield Row(
        work, "sumo-rl on each core", 2.5 if has_targets else None, our_results, sumo_rl_results
    )
    yield Row(
        work,
        "bare libsumo on each core",
        0.8 if has_targets else None,
        our_results,
        libsumo_results,
    )


def measure_collection_rows(repeats: int) -> Iterator[Row]:
    """Yields the rows for short collections on the paper's grid and on cologne3."""
    yield from _measure_scenario("paper", 100, repeats, is_warm=True, has_targets=True)
    yield from _measure_scenario("cologne3", 8, 1, is_warm=True, has_targets=True)
    yield from _measure_scenario("paper", 30, 1, is_warm=False, has_targets=False)


def measure_large_collection_rows(_: int) -> Iterator[Row]:
    """Yields the rows for `tsc collect` of 600 episodes on the paper's grid, measured once."""
    yield from _measure_scenario("paper", 600, 1, is_warm=False, has_targets=True)
