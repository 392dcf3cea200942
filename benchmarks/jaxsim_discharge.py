"""Compares the discharge of a queue on a single approach in the JAX simulator and in SUMO.

    python -m benchmarks.jaxsim_discharge

Vehicles have SUMO's default type. The queue is standing and longer than 14 vehicles at each green.
"""

import argparse
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Float, Int

from tsc import jaxsim
from tsc.scenarios.xml_files import create_element, write_sumocfg, write_xml
from tsc.signals.timing import Timing
from tsc.sumo.export.scenario import describe_scenario
from tsc.sumo.loading.scenario import Scenario, load_scenario
from tsc.sumo.runtime.installation import find_executable
from tsc.sumo.runtime.session import LaunchConfig, open_simulation

_CYCLE_S, _GREEN_START_S, _GREEN_S = 90, 45, 42  # of netgenerate's program
_WARMUP_CYCLE_COUNT = 2
_SETTLING_COUNT, _QUEUE_COUNT = 4, 14  # the vehicles that are slower, and all that are measured
_DURATION_S, _EPISODE_COUNT = 1980, 200


def count_passed_in_sumo(
    scenario: Scenario, seed: int, directory: Path
) -> Int[np.ndarray, " steps"]:
    """Returns how many vehicles have passed the stop line of `left0A0_0` after each step."""
    approached, counts = set(), []
    with open_simulation(scenario.launch_config, seed, directory, {}) as sumo:
        for _ in range(scenario.end_ms // scenario.step_ms):
            sumo.simulationStep()
            approached.update(approaching := sumo.lane.getLastStepVehicleIDs("left0A0_0"))
            counts.append(len(approached) - len(approaching))
    return np.array(counts)


def count_passed_in_jax(
    key: jax.Array, arrays: jaxsim.ScenarioArrays, step_count: int
) -> tuple[jaxsim.State, Int[jax.Array, " steps"]]:
    """Returns the final state, and the counts of `count_passed_in_sumo` for all stop lines."""

    def count_passed(state: jaxsim.State, _: None) -> tuple[jaxsim.State, jax.Array]:
        next_state = jaxsim.step(key, state, None, arrays)[0]
        was_inside, is_inside = (
            arrays.lanes.is_internal[arrays.paths.lane[item.slots.vehicles.path]]
            for item in (state, next_state)
        )
        return next_state, (is_inside & ~was_inside).sum()

    state, counts = jax.lax.scan(count_passed, jaxsim.reset(key, arrays)[0], length=step_count)
    return state, counts.cumsum()


def measure_discharge(counts: Int[np.ndarray, " steps"]) -> Float[np.ndarray, " 2"]:
    """Returns the saturation flow in vehicles per hour, and the start-up lost time in seconds."""
    cycles = counts.reshape(-1, _CYCLE_S)[_WARMUP_CYCLE_COUNT:]
    passed = cycles[:, _GREEN_START_S:][:, :_GREEN_S] - cycles[:, [_GREEN_START_S - 1]]
    settled_s, last_s = (
        (passed < count).sum(axis=1).mean() + 1 for count in (_SETTLING_COUNT, _QUEUE_COUNT)
    )
    headway_s = (last_s - settled_s) / (_QUEUE_COUNT - _SETTLING_COUNT)
    return np.array([3600 / headway_s, settled_s - _SETTLING_COUNT * headway_s])


def _write_scenario(directory: Path) -> Path:
    flags = [
        "--grid",
        "--grid.number=1",
        "--grid.attach-length=150",
        "--tls.set=A0",
        "-o",
        "net.xml",
    ]
    subprocess.run([find_executable("netgenerate"), *flags], cwd=directory, check=True)
    flow = create_element("flow", id="e", end=_DURATION_S, period=3, from_="left0A0", to="A0right0")
    write_xml(directory / "rou.xml", create_element("routes", [flow]))
    options = {"net-file": "net.xml", "route-files": "rou.xml", "end": _DURATION_S}
    return write_sumocfg(directory / "approach.sumocfg", options)


def main() -> None:
    """Prints the mean and the standard error of both quantities in both simulators."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=_EPISODE_COUNT)
    episode_count = parser.parse_args().episodes
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        scenario = load_scenario(LaunchConfig(_write_scenario(directory)), 1.0, 0.0, directory)
        sumo = [count_passed_in_sumo(scenario, seed, directory) for seed in range(episode_count)]
        description = describe_scenario(scenario, directory)
    timing = Timing(decision_s=1.0, min_green_s=1.0)
    arrays = jaxsim.build_scenario_arrays(jaxsim.combine_scenario(scenario, description, timing))
    run_batch = jax.jit(jax.vmap(partial(count_passed_in_jax, step_count=_DURATION_S), (0, None)))
    states, ours = run_batch(jax.random.split(jax.random.key(0), episode_count), arrays)
    assert not jaxsim.has_overflowed(states).any()
    for simulator, counts in ("SUMO", sumo), ("JAX", np.asarray(ours)):
        values = np.array(list(map(measure_discharge, counts)))
        (flow, lost_s), errors = values.mean(axis=0), values.std(axis=0) / len(values) ** 0.5
        print(
            f"{simulator}: saturation flow {flow:.0f} +- {errors[0]:.0f} vehicles/h, "
            f"start-up lost time {lost_s:.3f} +- {errors[1]:.3f} s"
        )


if __name__ == "__main__":
    main()
