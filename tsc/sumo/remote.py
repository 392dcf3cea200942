"""Runs the episodes of one scenario in a worker, and steps them from this process."""

import contextlib
import pickle
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from tsc.config import resolve_timing
from tsc.config_validation import validate_config
from tsc.controllers.interface import Controller, Phases
from tsc.data.episode_metrics import TripStatistics
from tsc.signals.timing import Timing
from tsc.sumo import rollouts
from tsc.sumo.environment import Environment, EnvironmentArrays, build_environment_arrays
from tsc.sumo.loading.geometry import NetworkGeometry, read_geometry
from tsc.sumo.loading.scenario import Scenario
from tsc.sumo.runtime.subprocess_worker import SubprocessWorker
from tsc.sumo.simulator import create_loading_job

# What the reader returned at a decision, and the episode's statistics if that was the last one.
type Reply = tuple[Any, TripStatistics | None]


class RemoteSimulation:
    """Loads `config.scenario` in a worker, which then runs one episode at a time.

    Attributes:
        scenario: The loaded scenario.
        timing: The timing rules of the config's protocol.
        is_running: Whether an episode awaits phases.
    """

    def __init__(self, config: ConfigDict) -> None:
        validate_config(config)
        self.worker = worker = SubprocessWorker()
        self.is_running = False
        try:
            worker.start_job(
                create_loading_job(config, config.demand_scale, worker.scratch_directory)
            )
            self.scenario: Scenario = worker.receive()
            self.timing = resolve_timing(config, self.scenario.step_ms)
            self._arrays = build_environment_arrays(self.scenario, self.timing, has_policy=True)
        except BaseException:
            worker.close()
            raise

    def read_geometry(self) -> NetworkGeometry:
        """Ends any running episode, and returns the geometry of the network."""
        self.stop_episode()
        scenario = self.scenario
        self.worker.start_job(lambda _, directory: read_geometry(scenario, directory))
        return self.worker.receive()

    def start_episode(self, seed: int, serialized_reader: bytes) -> Reply:
        """Ends any running episode, and starts another.

        Args:
            seed: Seed of the simulation.
            serialized_reader: A pickled function, which the worker calls with the `Environment`
                at each decision.
        """
        self.stop_episode()
        arguments = self.scenario, self.timing, self._arrays, seed, serialized_reader
        self.worker.start_job(partial(_serve_episode, *arguments))
        return self._receive_reply()

    def step(self, phases: list[int]) -> Reply:
        """Requests a phase for each signal, and simulates to the next decision."""
        self.is_running = False  # remains so if the worker fails
        self.worker.send(phases)
        return self._receive_reply()

    def stop_episode(self) -> None:
        """Ends the running episode, if there is one."""
        if self.is_running:
            self.is_running = False
            self.worker.send(None)
            self.worker.receive()

    def _receive_reply(self) -> Reply:
        reading, trips = self.worker.receive()
        self.is_running = trips is None
        return reading, trips


class _EpisodeStopped(Exception):
    """The parent has ended the episode early."""


def _serve_episode(
    scenario: Scenario,
    timing: Timing,
    arrays: EnvironmentArrays,
    seed: int,
    serialized_reader: bytes,
    connection: Connection,
    scratch_directory: Path,
) -> Reply | None:
    """Sends a reply at each decision, except that it returns the last one."""
    read_environment: Callable[[Environment], Any] = pickle.loads(serialized_reader)
    reading = None

    def store_reading(environment: Environment) -> None:
        nonlocal reading
        reading = read_environment(environment)

    def request_phases(_: object) -> Phases:
        connection.send((reading, None))
        if (phases := connection.recv()) is None:
            raise _EpisodeStopped
        return np.array(phases)

    with contextlib.suppress(_EpisodeStopped):
        trips = rollouts.simulate_episode(
            scenario,
            Controller("remote", timing, request_phases),
            seed,
            scratch_directory,
            on_decision=store_reading,
            measures_delays=True,
            arrays=arrays,
        )
        return reading, trips
    return None
