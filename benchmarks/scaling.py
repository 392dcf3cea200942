"""Time and memory per signal outside SUMO, on synthetic grids of growing size.

python -m benchmarks.scaling
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from string import ascii_uppercase

import jax
import numpy as np
from tabulate import tabulate

from launch import config_loader
from tsc.config import resolve_timing
from tsc.controllers.baselines import RULE_BASED
from tsc.controllers.learned import Agent
from tsc.controllers.rule_binding import bind_mask_rules
from tsc.data.replay import build_replay_buffer
from tsc.experiment import create_state
from tsc.learner_setup import build_nfqi_settings
from tsc.learning import algorithm
from tsc.models.architecture import Architecture
from tsc.models.q_function import create_q_function
from tsc.nfqi import create_nfqi
from tsc.scenarios.xml_files import create_element, write_sumocfg, write_xml
from tsc.sumo import rollouts
from tsc.sumo.environment import Environment
from tsc.sumo.loading.scenario import load_scenario
from tsc.sumo.runtime.installation import find_executable
from tsc.sumo.runtime.session import LaunchConfig

_DURATION_S, _WARMUP_DECISIONS, _UPDATES = 400, 20, 30


def write_grid(directory: Path, grid_size: int) -> Path:
    """Writes a scenario of `grid_size` x `grid_size` signals, and returns its `.sumocfg` path.

    Two flows of three-block trips start at every junction, so the demand per signal is constant.
    """
    columns = ascii_uppercase[:grid_size]
    signals = ",".join(f"{column}{row}" for column in columns for row in range(grid_size))
    flags = f"--grid --grid.number={grid_size} --grid.length=200 --grid.attach-length=200 -L 2"
    command = [
        find_executable("netgenerate"),
        *flags.split(),
        f"--tls.set={signals}",
        "-o",
        "net.xml",
    ]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    rng, flows = np.random.default_rng(0), []
    for x, y, number in np.ndindex(grid_size, grid_size, 2):
        destinations = [
            (i, j) for i, j in np.ndindex(grid_size, grid_size) if abs(i - x) + abs(j - y) == 3
        ]
        i, j = destinations[rng.integers(len(destinations))]
        trip = {"fromJunction": f"{columns[x]}{y}", "toJunction": f"{columns[i]}{j}"}
        flows.append(create_element("flow", (), id=f"{x}.{y}.{number}", period="exp(0.05)", **trip))
    write_xml(directory / "rou.xml", create_element("routes", flows))
    options = {"net-file": "net.xml", "route-files": "rou.xml", "junction-taz": "true"}
    return write_sumocfg(directory / "grid.sumocfg", options)


class _TimedSumo:
    """SUMO, with a timer around `simulationStep`."""

    def __init__(self, sumo: object) -> None:
        self.__dict__.update(vars(sumo))
        self.seconds, self._step = 0.0, vars(sumo)["simulationStep"]
        self.simulationStep = self._run_timed_step

    def _run_timed_step(self, until_s: float) -> None:
        start = time.perf_counter()
        self._step(until_s)
        self.seconds += time.perf_counter() - start


def _measure_grid(grid_size: int, directory: Path) -> dict:
    config = config_loader.resolve_config("tsc/network", {})
    sumocfg, signal_count = write_grid(directory, grid_size), grid_size**2
    start = time.perf_counter()
    scenario = load_scenario(LaunchConfig(sumocfg), 1.0, _DURATION_S, directory)
    loading_s = time.perf_counter() - start
    agent = Agent(
        Architecture.from_config(config.model),
        scenario.network,
        resolve_timing(config, scenario.step_ms),
        (),
    )
    q_function = create_q_function(agent.model, scenario.network, agent.timing)
    nfqi_settings = build_nfqi_settings(config, agent)
    key = jax.random.key(0)
    state = jax.jit(partial(create_state, create_nfqi))(q_function, nfqi_settings, key, None)
    controller = agent.controller(state.params)

    rng = np.random.default_rng(0)
    with rollouts.open_controlled_simulation(scenario, controller, 0, directory) as sumo:
        timed_sumo = _TimedSumo(sumo)
        environment = Environment(timed_sumo, scenario, controller.timing, measures_delays=True)
        for decision in range(decision_count := environment.remaining_decision_count):
            if decision == _WARMUP_DECISIONS:
                start, timed_sumo.seconds = time.perf_counter(), 0.0
            # The Q-network is only timed. It is untrained, so random phases are applied instead.
            controller.select_phases(environment.observation)
            environment.step(rng.integers(scenario.network.phase_counts))
        overhead_s = time.perf_counter() - start - timed_sumo.seconds

    behavior_controller = RULE_BASED["max-wave"](scenario.network, controller.timing)
    trajectory = q_function.build_trajectory(
        rollouts.record_episode(
            scenario,
            behavior_controller,
            0.2,
            True,
            0,
            directory,
            mask_rules=bind_mask_rules(config.policy),
        )
    )
    replay = build_replay_buffer(1, [trajectory])
    run_updates = jax.jit(
        partial(algorithm.run_updates, create_nfqi), static_argnames="update_count"
    )
    for _ in range(2):  # the first iteration compiles
        start = time.perf_counter()
        jax.block_until_ready(run_updates(q_function, nfqi_settings, state, replay, key, _UPDATES))
    update_s = (time.perf_counter() - start) / _UPDATES / nfqi_settings.batch_size

    per_decision_us = 1e6 / signal_count / (decision_count - _WARMUP_DECISIONS)
    return {
        "signals": signal_count,
        "loading_ms": 1e3 * loading_s / signal_count,
        "decision_us": overhead_s * per_decision_us,
        "sumo_us": timed_sumo.seconds * per_decision_us,
        "update_us": 1e6 * update_s / signal_count,
        "replay_bytes": sum(x.nbytes for x in jax.tree.leaves(replay))
        / decision_count
        / signal_count,
        "process_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--side", type=int, help="measure this one grid, and print JSON")
    if side := parser.parse_args().side:
        with tempfile.TemporaryDirectory() as directory:
            print(json.dumps(_measure_grid(side, Path(directory))))
        return
    command = [sys.executable, "-m", "benchmarks.scaling", "--side"]
    rows = [json.loads(subprocess.check_output([*command, side])) for side in ("4", "10", "20")]
    print(tabulate(rows, "keys", floatfmt=".1f"))


if __name__ == "__main__":
    main()
