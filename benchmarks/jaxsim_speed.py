"""Measures the JAX simulator's speed against one SUMO core, and how it scales with the network.

    taskset -c 0 python -m benchmarks.jaxsim_speed resco
    taskset -c 0 python -m benchmarks.jaxsim_speed scaling
    python -m benchmarks.jaxsim_speed resco --batch-size=2048    # on a GPU

ROADJAX_DATA must name the directory that contains the scenarios. On a CPU, times are CPU times.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple, cast

import jax
import numpy as np
from tabulate import tabulate

import tsc
from benchmarks.environment import get_data_path
from benchmarks.networks import RESCO, SCENARIOS
from benchmarks.scaling import write_grid
from tsc import jaxsim
from tsc.controllers.interface import Policy
from tsc.jaxsim.recording import record_episodes
from tsc.signals.timing import PROTOCOLS
from tsc.sumo import rollouts
from tsc.sumo.export.scenario import describe_scenario
from tsc.sumo.loading.scenario import Scenario, load_scenario
from tsc.sumo.runtime.session import LaunchConfig, open_simulation

_TIMING = PROTOCOLS["safe"]
_GRID_SIZES, _GRID_DURATION_S = (4, 10, 20), 400.0


class JaxTiming(NamedTuple):
    """The cost of a batch of episodes."""

    episode_s: float
    compile_s: float  # of the last compilation, with tracing
    slot_count: int
    peak_vehicle_count: int
    episode_bytes: float  # of the state, the temporaries and the outputs


def _read_clock_s() -> float:
    return time.process_time() if jax.default_backend() == "cpu" else time.perf_counter()


def _measure_seconds(work: Callable[[], object]) -> float:
    start_s = _read_clock_s()
    work()
    return _read_clock_s() - start_s


def time_jax(scenario: jaxsim.LoadedScenario, is_collecting: bool, batch_size: int) -> JaxTiming:
    """Times the scenario's programs, or the collection of max-wave episodes with all sensors.

    The slot count is the default one, grown if an episode overflows.
    """
    arrays, seeds = jaxsim.build_scenario_arrays(scenario), np.arange(batch_size)
    policy = cast(Policy, tsc.max_wave(scenario.network, scenario.timing).policy)
    decision_count = jaxsim.count_decisions(arrays)

    def step_episode(arrays: jaxsim.ScenarioArrays, seed: jax.Array) -> tuple:
        def run_decision(_: int, state: jaxsim.State) -> jaxsim.State:
            return jaxsim.step(key, state, None, arrays)[0]

        key = jax.random.key(seed)
        state = jax.lax.fori_loop(0, decision_count, run_decision, jaxsim.reset(key, arrays)[0])
        return jaxsim.compute_trip_statistics(state, arrays), state.required_slot_count

    @jax.jit
    def run_batch(seeds: jax.Array, arrays: jaxsim.ScenarioArrays) -> tuple:
        if is_collecting:
            return record_episodes(seeds, arrays, lambda o, _: policy(o), (), decision_count)
        return jax.vmap(partial(step_episode, arrays))(seeds)

    def time_batch(arrays: jaxsim.ScenarioArrays) -> tuple[JaxTiming, jax.Array]:
        start_s = _read_clock_s()
        compiled = run_batch.lower(seeds, arrays).compile()
        compiled_s = _read_clock_s()
        _, required_counts = jax.block_until_ready(compiled(seeds, arrays))
        episode_s, memory = (_read_clock_s() - compiled_s) / batch_size, compiled.memory_analysis()
        episode_bytes = memory.temp_size_in_bytes + memory.output_size_in_bytes if memory else 0
        counts = arrays.settings.slot_count, int(required_counts.max())
        timing = JaxTiming(episode_s, compiled_s - start_s, *counts, episode_bytes / batch_size)
        return timing, required_counts

    return jaxsim.run_with_enough_slots(time_batch, arrays)[0]


def _load_scenarios(
    sumocfg: Path, duration_s: float, directory: Path
) -> tuple[Scenario, jaxsim.LoadedScenario]:
    config = LaunchConfig(sumocfg)
    scenario = load_scenario(config, 1.0, duration_s, directory)
    description = describe_scenario(scenario, directory)
    return scenario, jaxsim.combine_scenario(scenario, description, _TIMING)


def _time_sumo_stepping(scenario: Scenario, directory: Path) -> float:
    """Excludes the time to load the network."""
    with open_simulation(scenario.launch_config, 1, directory, {"no-warnings": "true"}) as sumo:
        return _measure_seconds(partial(sumo.simulationStep, scenario.end_ms / 1000))


def _measure_resco_row(name: str, flags: argparse.Namespace, directory: Path) -> dict:
    scenario, loaded = _load_scenarios(get_data_path(SCENARIOS[name]), 0.0, directory)
    controller, row = tsc.max_wave(scenario.network, _TIMING), dict[str, object](Scenario=name)
    record = partial(rollouts.record_episode, scenario, controller, 0.0, True, 1, directory)
    for work in flags.work:
        is_collecting = work == "collection"
        sumo_s = (
            _measure_seconds(record) if is_collecting else _time_sumo_stepping(scenario, directory)
        )
        ours = time_jax(loaded, is_collecting, flags.batch_size)
        row |= {
            f"{work}: slots": ours.slot_count,
            f"{work}: compile (s)": ours.compile_s,
            f"{work}: SUMO (ms)": 1000 * sumo_s,
            f"{work}: JAX (ms)": 1000 * ours.episode_s,
            f"{work}: ratio": sumo_s / ours.episode_s,
        }
    return row


def _measure_scaling_row(grid_size: int, flags: argparse.Namespace, directory: Path) -> dict:
    _, loaded = _load_scenarios(write_grid(directory, grid_size), _GRID_DURATION_S, directory)
    ours = time_jax(loaded, False, flags.batch_size)
    return {
        "Signals": grid_size**2,
        "Slots": ours.slot_count,
        "Peak vehicles": ours.peak_vehicle_count,
        "ns per vehicle and step": 1e9
        * ours.episode_s
        / _GRID_DURATION_S
        / ours.peak_vehicle_count,
        "Bytes per vehicle": ours.episode_bytes / ours.peak_vehicle_count,
        "Compile (s)": ours.compile_s,
    }


def main() -> None:
    """Prints a row for each scenario or grid size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["resco", "scaling"])
    parser.add_argument("--scenarios", nargs="+", default=RESCO)
    works = ["stepping", "collection"]
    parser.add_argument("--work", nargs="+", choices=works, default=works)
    parser.add_argument("--batch-size", type=int, default=8)
    flags = parser.parse_args()
    rows = []
    for item in flags.scenarios if flags.table == "resco" else _GRID_SIZES:
        measure_row: Callable = (
            _measure_resco_row if flags.table == "resco" else _measure_scaling_row
        )
        with tempfile.TemporaryDirectory() as directory:
            rows.append(measure_row(item, flags, Path(directory)))
        print(rows[-1], flush=True)
    print(tabulate(rows, headers="keys", tablefmt="github", floatfmt=".1f"))
    for column in (column for column in rows[0] if column.endswith("ratio")):
        print(f"Geometric mean of {column}: {geometric_mean(row[column] for row in rows):.1f}")


if __name__ == "__main__":
    main()
