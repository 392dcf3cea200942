"""Compares the mean delay in the JAX simulator with SUMO's, for four controllers and two protocols.

    python -m benchmarks.jaxsim_fidelity --workdir=runs/fidelity
    python -m benchmarks.jaxsim_fidelity --workdir=runs/fidelity --scenarios bologna town:1

ROADJAX_DATA must name the directory that contains the scenarios. Each cell is cached in the working
directory, so the same command resumes. The JAX cells are recomputed when `tsc.jaxsim` changes.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import combinations, product
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import jax
import numpy as np
from more_itertools import map_reduce
from tabulate import tabulate

import tsc
from benchmarks.environment import get_data_path
from benchmarks.networks import RESCO, SCENARIOS
from roadjax_common.cache import compute_source_digest, load_or_compute_json
from tsc import jaxsim
from tsc.data.episode_metrics import TripStatistics
from tsc.sumo.simulator import Simulator

_FACTORIES = {
    "fixed": tsc.fixed,
    "max-pressure": tsc.max_pressure,
    "max-wave": tsc.max_wave,
    "pretrained": tsc.pretrained,
}
_MIN_ORDERED_RATIO = 1.1  # two controllers whose delays in SUMO differ less have no order


class Cell(NamedTuple):
    """One controller on one scenario under one protocol, with the trips of each seed."""

    scenario: str
    protocol: str
    controller: str
    sumo: list[TripStatistics]
    jax: list[TripStatistics]

    @property
    def delays_s(self) -> tuple[float, float]:
        """SUMO's and JAX's mean over the seeds, or their medians if SUMO gridlocks."""
        average = median if any(trips.is_gridlocked for trips in self.sumo) else fmean
        return average([t.delay_s for t in self.sumo]), average([t.delay_s for t in self.jax])

    @property
    def error(self) -> float:
        """The signed error of the delay, relative to SUMO's."""
        sumo_s, jax_s = self.delays_s
        return jax_s / sumo_s - 1


def _create_jax_runner(
    scenario: jaxsim.LoadedScenario, seeds: Sequence[int]
) -> Callable[[str], list[TripStatistics]]:
    """Returns a function of a controller's name. All policies share one compilation."""
    controllers = (create(scenario.network, scenario.timing) for create in _FACTORIES.values())
    policies = {item.name: item.policy for item in controllers if item.policy}
    arrays = jaxsim.build_scenario_arrays(scenario)
    arrays = jaxsim.resize_slots(arrays, 2 * arrays.settings.slot_count)

    @jax.jit
    def run_batch(index: int | None, arrays: jaxsim.ScenarioArrays) -> tuple:
        def select_phases(observation: tsc.Observation) -> jax.Array:
            return jax.lax.switch(index, [p.__call__ for p in policies.values()], observation)

        def run_seed(seed: jax.Array) -> tuple:
            policy = None if index is None else select_phases
            state, _ = jaxsim.run_episode(jax.random.key(seed), arrays, policy)
            return jaxsim.compute_trip_statistics(state, arrays), state.required_slot_count

        return jax.vmap(run_seed)(jax.numpy.array(seeds))

    def run_controller(name: str) -> list[TripStatistics]:
        nonlocal arrays
        index = list(policies).index(name) if name in policies else None
        columns, arrays = jaxsim.run_with_enough_slots(partial(run_batch, index), arrays)
        return [TripStatistics(*row) for row in zip(*(c.tolist() for c in columns), strict=True)]

    return run_controller


def _measure_cells(flags: argparse.Namespace, name: str, protocol: str) -> Iterator[Cell]:
    config = tsc.default_config()
    config.scenario = str(get_data_path(SCENARIOS[name])) if name in SCENARIOS else name
    config.protocol, config.duration_s, config.sumo.workers = (
        protocol,
        flags.duration,
        flags.workers,
    )
    jax_directory = flags.workdir / f"jax-{compute_source_digest(jaxsim)}"
    with Simulator(config) as simulator:

        @cache
        def get_jax_runner() -> Callable[[str], list[TripStatistics]]:
            scenario = jaxsim.load_scenario(simulator, flags.workdir)
            return _create_jax_runner(scenario, flags.jax_seeds)

        def run_sumo(controller_name: str) -> list[TripStatistics]:
            controller = _FACTORIES[controller_name](simulator.network, simulator.timing)
            return [item.trips for item in simulator.measure_episodes(controller, flags.seeds)]

        def load_trips(directory: Path, controller_name: str, run: Callable) -> list:
            directory.mkdir(parents=True, exist_ok=True)
            path = (
                directory
                / f"{Path(name).stem}-{flags.duration:g}-{protocol}-{controller_name}.json"
            )
            return load_or_compute_json(path, partial(run, controller_name), list[TripStatistics])

        for controller_name in flags.controllers:
            sumo = load_trips(flags.workdir / "sumo", controller_name, run_sumo)
            ours = load_trips(jax_directory, controller_name, lambda name: get_jax_runner()(name))
            yield Cell(name, protocol, controller_name, sumo, ours)


def _format_cell(cell: Cell) -> str:
    sumo_mark, jax_mark = (
        "*" * any(trips.is_gridlocked for trips in episodes) for episodes in (cell.sumo, cell.jax)
    )
    sumo_s, jax_s = cell.delays_s
    return f"{sumo_s:.1f}{sumo_mark} / {jax_s:.1f}{jax_mark} ({cell.error:+.0%})"


def _print_report(cells: Sequence[Cell]) -> None:
    groups = map_reduce(cells, lambda cell: (cell.scenario, cell.protocol))
    rows = [
        {"Scenario": scenario, "Protocol": protocol}
        | {cell.controller: _format_cell(cell) for cell in group}
        for (scenario, protocol), group in groups.items()
    ]
    print(tabulate(rows, headers="keys", tablefmt="github"))
    print("\nDelay in seconds, SUMO / JAX. * marks a gridlock in at least one episode.")
    errors = np.abs([cell.error for cell in cells])
    print(f"Median error: {np.median(errors):.1%} (target: at most 10%)")
    print(f"Cells within 25%: {np.sum(errors <= 0.25)} of {len(cells)} (target: nine in ten)")
    spreads = [np.ptp([t.delay_s for t in cell.sumo]) / cell.delays_s[0] for cell in cells]
    print(f"Median range of SUMO's delay over its seeds: {np.median(spreads):.1%}")
    pairs = [
        (better, worse)
        for group in groups.values()
        for better, worse in combinations(sorted(group, key=lambda cell: cell.delays_s[0]), 2)
        if worse.delays_s[0] > _MIN_ORDERED_RATIO * better.delays_s[0]
    ]
    swapped = [(better, worse) for better, worse in pairs if better.delays_s[1] > worse.delays_s[1]]
    print(f"Pairs in SUMO's order: {len(pairs) - len(swapped)} of {len(pairs)} (target: all)")
    for better, worse in swapped:
        print(f"  swapped: {' '.join(better[:3])} and {worse.controller}")


def main() -> None:
    """Measures the cells that are not cached, and prints the table and its statistics."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--scenarios", nargs="+", default=["paper", *RESCO])
    parser.add_argument("--protocols", nargs="+", default=["safe", "resco"])
    parser.add_argument("--controllers", nargs="+", default=[*_FACTORIES], choices=_FACTORIES)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(201, 206), help="of SUMO")
    parser.add_argument("--jax-seeds", nargs="+", type=int, default=range(301, 306))
    parser.add_argument("--duration", type=float, default=0.0, help="0 uses the scenario's")
    parser.add_argument("--workers", type=int, default=1)
    flags = parser.parse_args()
    conditions = product(flags.scenarios, flags.protocols)
    _print_report([cell for condition in conditions for cell in _measure_cells(flags, *condition)])


if __name__ == "__main__":
    main()
