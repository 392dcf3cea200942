"""Records the positions of vehicles and pedestrians during an episode, for videos."""

from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from tsc.controllers.interface import Controller
from tsc.sumo.environment import Environment
from tsc.sumo.loading.scenario import Scenario
from tsc.sumo.rollouts import simulate_episode
from tsc.sumo.runtime.session import Sumo


class Snapshot(NamedTuple):
    """The state of a simulation at one time."""

    time_s: float
    vehicles: Float[np.ndarray, "vehicles 3"]  # x and y in meters, and speed in m/s
    pedestrians: Float[np.ndarray, "pedestrians 2"]  # x and y in meters
    signal_states: list[str]  # in the order of `NetworkGeometry.link_markers`


def record_snapshots(
    scenario: Scenario, seed: int, interval_s: int, controller: Controller, scratch_directory: Path
) -> tuple[list[Snapshot], float]:
    """Runs an episode, and returns a snapshot every `interval_s` and the mean delay in seconds."""
    snapshots: list[Snapshot] = []
    second_indices = count()

    def append_snapshot(environment: Environment) -> None:
        if next(second_indices) % interval_s == 0:
            snapshots.append(read_snapshot(environment.sumo, environment.now_ms / 1000))

    trips = simulate_episode(
        scenario, controller, seed, scratch_directory, on_second=append_snapshot
    )
    return snapshots, trips.delay_s


def read_snapshot(sumo: Sumo, time_s: float) -> Snapshot:
    """Returns the current state of the simulation, whose time is `time_s`."""
    vehicles = [
        (*sumo.vehicle.getPosition(vehicle_id), sumo.vehicle.getSpeed(vehicle_id))
        for vehicle_id in sumo.vehicle.getIDList()
    ]
    pedestrians = [sumo.person.getPosition(person_id) for person_id in sumo.person.getIDList()]
    return Snapshot(
        time_s,
        np.array(vehicles, np.float32).reshape(-1, 3),
        np.array(pedestrians, np.float32).reshape(-1, 2),
        list(map(sumo.trafficlight.getRedYellowGreenState, sumo.trafficlight.getIDList())),
    )
