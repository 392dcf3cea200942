"""The pretrained controller's decision time against one step of SUMO, on synthetic grids.

python -m benchmarks.decision
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

import launch
import tsc
from benchmarks.scaling import write_grid
from tsc.adapters.roadside import SignalOutput
from tsc.sumo.loading.scenario import load_scenario
from tsc.sumo.runtime.session import LaunchConfig, Sumo, open_simulation

_WARMUP_S, _DURATION_S, _DECISION_S = 200, 400, 5


def _read_detectors(sumo: Sumo, lanes: frozenset[str]) -> dict[str, list]:
    readings, vehicle = {lane: [] for lane in lanes}, sumo.vehicle
    for name in vehicle.getIDList():
        if (lane := vehicle.getLaneID(name)) in readings:
            readings[lane].append((name, vehicle.getLanePosition(name), vehicle.getSpeed(name)))
    return readings


def _format_percentiles(seconds: np.ndarray) -> str:
    return "{:.1f} ({:.1f} to {:.1f})".format(*np.percentile(1e3 * seconds, [50, 10, 90]))


def _measure_grid(grid_size: int, directory: Path) -> dict:
    scenario = load_scenario(
        LaunchConfig(write_grid(directory, grid_size)), 1.0, _DURATION_S, directory
    )
    roadside, timings, outputs = tsc.Roadside(scenario.network), [], dict[str, SignalOutput]()
    with open_simulation(scenario.launch_config, 0, directory, {}) as sumo:
        for _ in range(_DURATION_S):
            readings = _read_detectors(sumo, roadside.lanes)
            start = time.perf_counter()
            previous_outputs, outputs = outputs, roadside.step(readings)
            controller_s = time.perf_counter() - start
            for name, (_, state) in sorted(outputs.items() - previous_outputs.items()):
                sumo.trafficlight.setRedYellowGreenState(name, state)
            start = time.perf_counter()
            sumo.simulationStep()
            timings.append((controller_s, time.perf_counter() - start))
        vehicle_count = sumo.vehicle.getIDCount()
    controller_times_s, sumo_times_s = np.array(timings[_WARMUP_S:]).T
    by_second = controller_times_s.reshape(-1, _DECISION_S)
    return {
        "Signals": grid_size * grid_size,
        "Vehicles": vehicle_count,
        "A decision (ms)": _format_percentiles(by_second[:, 0]),
        "A second without a decision (ms)": _format_percentiles(by_second[:, 1:]),
        "SUMO's 1 s step (ms)": _format_percentiles(sumo_times_s),
    }


def main() -> None:
    launch.speed_up()
    with tempfile.TemporaryDirectory() as directory:
        print(
            tabulate(
                [_measure_grid(grid_size, Path(directory)) for grid_size in (4, 20)], "keys", "pipe"
            )
        )


if __name__ == "__main__":
    main()
