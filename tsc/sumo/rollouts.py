"""Runs one episode, to record it for a dataset or to measure it for an evaluation."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tsc.controllers.exploration import add_exploration
from tsc.controllers.interface import Controller
from tsc.controllers.rules.interface import BoundRule
from tsc.controllers.scoring import restrict_action_mask
from tsc.data.episode_metrics import EpisodeMetrics, TripStatistics
from tsc.data.episodes import Episode
from tsc.errors import InputError
from tsc.scenarios.xml_files import create_element, create_program_element, write_xml
from tsc.sensors.costs import compute_costs
from tsc.sensors.snapshot import SensorInput
from tsc.simulator import ObservationFeatures
from tsc.sumo.environment import Environment, EnvironmentArrays
from tsc.sumo.inputs.program_switching import remove_program_switches
from tsc.sumo.loading.scenario import Scenario
from tsc.sumo.outputs.trips import (
    SIGNAL_STATES_FILE,
    TRIP_OUTPUT_OPTIONS,
    read_final_state,
    read_trip_statistics,
)
from tsc.sumo.outputs.validation import require_complete_xml
from tsc.sumo.runtime.session import Sumo, open_simulation

type EnvironmentCallback = Callable[[Environment], None]

_PROGRAM_ID = "roadjax"


def run_episode(
    environment: Environment,
    controller: Controller,
    on_decision: EnvironmentCallback | None = None,
    max_decision_count: int | None = None,
) -> None:
    """Steps `environment` with the phases of `controller`.

    Args:
        environment: An environment at a decision.
        controller: Selects the phases.
        on_decision: Called for each observation, including the first and the last.
        max_decision_count: If set, stops the episode after this many steps.
    """
    decision_count = 0
    while True:
        if on_decision:
            on_decision(environment)
        if decision_count == max_decision_count or environment.is_done:
            return
        environment.step(controller.select_phases(environment.observation))
        decision_count += 1


def record_episode(
    scenario: Scenario,
    controller: Controller,
    exploration: float,
    with_zones: bool,
    seed: int,
    scratch_directory: Path,
    arrays: EnvironmentArrays | None = None,
    mask_rules: Sequence[BoundRule] = (),
) -> Episode:
    """Returns the observations, the applied phases and the costs of one episode.

    Args:
        scenario: The scenario, which runs until its `end_ms`.
        controller: The behavior policy.
        exploration: Probability of a random phase, per signal and decision.
        with_zones: Whether to record the inputs and the costs of the shared Q-network too.
        seed: Seed of the simulation and of the exploration.
        scratch_directory: Receives SUMO's output files.
        arrays: The result of `build_environment_arrays`; built here if None.
        mask_rules: Restrict the recorded action mask. They do not apply to `controller`.
    """
    if bind_seed := getattr(controller.policy, "bind_seed", None):  # a stochastic policy
        controller = replace(controller, policy=bind_seed(seed))
    controller = add_exploration(controller, scenario.network, exploration, seed)
    readings, phases, queue_waits, features, delays_s, outflows = [], [], [], [], [], []

    def record_decision(environment: Environment) -> None:
        observation = environment.observation
        readings.append(environment.traffic.lane_readings)
        phases.append(observation.phases.copy())  # a policy may modify its observation in place
        queue_waits.append(environment.traffic.read_queue_waiting_times())
        if with_zones:
            action_mask = restrict_action_mask(observation, mask_rules)
            features.append(observation.get_features()._replace(allowed=action_mask))
            delays_s.append(environment.delays_s)
            outflows.append(observation.sensors.flows(observation.phases).passed)

    with open_controlled_simulation(scenario, controller, seed, scratch_directory) as sumo:
        environment = Environment(
            sumo,
            scenario,
            controller.timing,
            sensor_inputs=SensorInput.ALL if with_zones else controller.sensor_inputs,
            measures_delays=with_zones,
            arrays=arrays,
        )
        if not (decision_count := environment.remaining_decision_count):
            raise InputError("the episode is shorter than one decision; raise duration_s")
        run_episode(environment, controller, record_decision, decision_count)

    # Observation t + 1 has the phases and the costs of decision t. The costs are computed in one
    # loop, because NumPy calls between SUMO steps run with cold caches.
    sensor_arrays = environment.observation.sensors.arrays
    costs = [
        compute_costs(sensor_arrays, np.array(lane_indices, int), np.array(waiting_times_s))
        for lane_indices, waiting_times_s in queue_waits[1:]
    ]
    episode = Episode(
        seed, np.stack(readings), np.array(phases[1:], np.int32), np.array(costs, np.float32)
    )
    if not with_zones:
        return episode
    return episode._replace(
        sensed=ObservationFeatures(*map(np.stack, zip(*features, strict=True))),
        delays_s=np.array(delays_s[1:], np.float32),
        passed=np.array(outflows[1:], np.float32),
    )


def simulate_episode(
    scenario: Scenario,
    controller: Controller,
    seed: int,
    scratch_directory: Path,
    *,
    on_second: EnvironmentCallback | None = None,
    on_decision: EnvironmentCallback | None = None,
    measures_delays: bool = False,
    saves_signal_states: bool = False,
    arrays: EnvironmentArrays | None = None,
) -> TripStatistics:
    """Runs one episode until it is done, and returns the statistics of its trips.

    Args:
        scenario: The scenario.
        controller: Selects the phases, or provides the programs.
        seed: Seed of the simulation.
        scratch_directory: Receives SUMO's output files.
        on_second: Called after each simulated second.
        on_decision: Called for each observation, including the first and the last.
        measures_delays: Whether to compute `Environment.delays_s`.
        saves_signal_states: Whether SUMO also writes `SIGNAL_STATES_FILE`.
        arrays: The result of `build_environment_arrays`; built here if None.
    """
    with open_controlled_simulation(
        scenario, controller, seed, scratch_directory, TRIP_OUTPUT_OPTIONS, saves_signal_states
    ) as sumo:
        environment: Environment = Environment(
            sumo,
            scenario,
            controller.timing,
            (lambda: on_second(environment)) if on_second else None,
            sensor_inputs=controller.sensor_inputs,
            measures_delays=measures_delays,
            arrays=arrays,
        )
        run_episode(environment, controller, on_decision)
        final_state = read_final_state(sumo, scenario.triggered_flow_ids)
    return read_trip_statistics(scratch_directory, *final_state)


def measure_episode(
    scenario: Scenario,
    controller: Controller,
    output_directory: Path | None,
    seed: int,
    scratch_directory: Path,
    arrays: EnvironmentArrays | None = None,
) -> EpisodeMetrics:
    """Returns the paper's waiting-time metric and the trip statistics of one episode.

    Unless `output_directory` is None, SUMO's output files are moved to `output_directory/<seed>`.
    The other arguments are those of `simulate_episode`.
    """
    totals = np.zeros((2, len(scenario.network.signals)))

    def accumulate_totals(environment: Environment) -> None:
        totals[:] += environment.traffic.read_costs_and_counts()

    trips = simulate_episode(
        scenario,
        controller,
        seed,
        scratch_directory,
        on_second=accumulate_totals,
        saves_signal_states=output_directory is not None,
        arrays=arrays,
    )
    if output_directory is not None:
        require_complete_xml(scratch_directory / SIGNAL_STATES_FILE)
        episode_directory = output_directory / str(seed)
        episode_directory.mkdir(parents=True, exist_ok=True)
        for path in filter(Path.is_file, list(scratch_directory.iterdir())):
            shutil.move(path, episode_directory / path.name)
    waiting_time_s, vehicle_count = totals
    return EpisodeMetrics(seed, waiting_time_s / np.maximum(vehicle_count, 1), trips)


def measure_mean_delay_s(
    scenario: Scenario,
    controller: Controller,
    seed: int,
    scratch_directory: Path,
    arrays: EnvironmentArrays | None = None,
) -> float:
    """Returns the mean delay per trip of `simulate_episode`. Faster than `measure_episode`."""
    return simulate_episode(scenario, controller, seed, scratch_directory, arrays=arrays).delay_s


@contextlib.contextmanager
def open_controlled_simulation(
    scenario: Scenario,
    controller: Controller,
    seed: int,
    scratch_directory: Path,
    options: Mapping[str, object] | None = None,
    saves_signal_states: bool = False,
) -> Generator[Sumo]:
    """Starts `scenario` with the programs of `controller`, and without conflicting switches.

    `options` are additional SUMO options. The other arguments are those of `simulate_episode`.
    """
    paths = list(scenario.additional_files)
    # A subdirectory, because every file directly in `scratch_directory` counts as an output.
    input_directory = Path(tempfile.mkdtemp(dir=scratch_directory))
    controlled_signals = {program.signal for program in controller.programs}
    if controller.policy is not None:
        controlled_signals = {signal.name for signal in scenario.network.signals}
    if controlled_signals and scenario.has_program_switches:
        paths = [
            remove_program_switches(path, controlled_signals, input_directory) for path in paths
        ]
    # SUMO runs the program that it loads last.
    elements = [create_program_element(program, _PROGRAM_ID) for program in controller.programs]
    if saves_signal_states:
        elements.append(create_element("timedEvent", type="SaveTLSStates", dest=SIGNAL_STATES_FILE))
    if elements:
        root = create_element("additional", elements)
        paths.append(write_xml(input_directory / "roadjax.add.xml", root))
    all_options = {"end": scenario.max_end_ms / 1000, **(options or {})}
    if paths != list(scenario.additional_files):
        all_options["additional-files"] = ",".join(map(str, paths))
    with open_simulation(scenario.launch_config, seed, scratch_directory, all_options) as sumo:
        for program in controller.programs:  # `load-state` restores the scenario's programs
            if sumo.trafficlight.getProgram(program.signal) != _PROGRAM_ID:
                sumo.trafficlight.setProgram(program.signal, _PROGRAM_ID)
        yield sumo
