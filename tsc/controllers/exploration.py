"""Epsilon-greedy exploration for any controller, including fixed-time programs."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from tsc.arrays import Array, get_namespace
from tsc.controllers.interface import Controller, Phases
from tsc.errors import InputError
from tsc.network.programs import Program
from tsc.network.road_network import Network
from tsc.sensors.snapshot import SensorInput
from tsc.simulator import Observation

_TIME_TOLERANCE_S = 1e-4  # less than any simulation step


class FixedTimePolicy(NamedTuple):
    """Requests the phase that each fixed-time program shows just before the next decision."""

    interval_end_s: Float[Array, "signals intervals"]  # within the cycle; inf for padding
    interval_phase: Int[Array, "signals intervals"]
    cycle_s: Float[Array, " signals"]
    time_shift_s: Float[Array, " signals"]  # the decision interval minus the program's offset

    @property
    def sensor_inputs(self) -> SensorInput:
        return SensorInput.NONE

    def __call__(self, observation: Observation) -> Phases:
        # Taking the modulus before subtracting the tolerance preserves it in float32.
        cycle_time_s = (observation.time_s + self.time_shift_s) % self.cycle_s
        cycle_time_s = (cycle_time_s - _TIME_TOLERANCE_S) % self.cycle_s
        xp = get_namespace(cycle_time_s)
        interval = (self.interval_end_s >= cycle_time_s[:, None]).argmax(axis=1)
        return xp.asarray(self.interval_phase)[xp.arange(len(interval)), interval]


@dataclass(frozen=True)
class _ExplorationPolicy:
    controller: Controller
    probability: float
    rng: np.random.Generator

    @property
    def sensor_inputs(self) -> SensorInput:
        return self.controller.sensor_inputs

    def __call__(self, observation: Observation) -> Phases:
        uniform = self.rng.random((2, len(observation.phases)))
        phases = np.asarray(self.controller.select_phases(observation))
        return randomize_phases(uniform, phases, observation.network.phase_counts, self.probability)


def randomize_phases(
    uniform: Float[Array, "2 signals"],
    phases: Phases,
    phase_counts: Int[Array, " signals"],
    probability: float,
) -> Phases:
    """Returns `phases`, with each replaced by a random one with `probability`.

    Args:
        uniform: Samples from [0, 1). Row 0 selects the signals, and row 1 their phases.
        phases: The controller's phases.
        phase_counts: The number of phases of each signal.
        probability: Applies independently to each signal.
    """
    random_phases = (uniform[1] * phase_counts).astype(int)
    return get_namespace(uniform).where(uniform[0] < probability, random_phases, phases)


def create_fixed_time_policy(
    network: Network, programs: tuple[Program, ...], decision_s: float
) -> FixedTimePolicy:
    """Returns a policy that follows fixed-time programs.

    Args:
        network: The signals, with their default programs.
        programs: Programs that replace the defaults of some signals.
        decision_s: Time between two decisions.
    """
    overrides = {program.signal: program for program in programs}
    programs = tuple(overrides.get(signal.name, signal.program) for signal in network.signals)
    shape = len(programs), max(len(program.stages) for program in programs)
    end_s, interval_phase = np.full(shape, np.inf), np.zeros(shape, int)
    for index, (signal, program) in enumerate(zip(network.signals, programs, strict=True)):
        if program.actuated:
            raise InputError(
                f"signal {signal.name!r} is actuated by SUMO, so it cannot take random phases; "
                "set exploration to 0 or use another controller"
            )
        durations_s = [interval.duration_s for interval in program.stages]
        end_s[index, : len(durations_s)] = np.cumsum(durations_s)
        interval_phase[index, : len(durations_s)] = signal.phase_by_interval[: len(durations_s)]
    cycle_s = end_s.max(axis=1, where=np.isfinite(end_s), initial=0)
    offset_s = np.array([program.offset_s for program in programs], float)
    return FixedTimePolicy(end_s, interval_phase, cycle_s, decision_s - offset_s)


def prepare_exploration(controller: Controller, network: Network, probability: float) -> Controller:
    """Checks `probability`. If it is positive, a policy replaces any fixed-time programs."""
    if not 0 <= probability <= 1:
        raise InputError(f"exploration is {probability}, but must be between 0 and 1")
    if probability == 0 or controller.policy is not None:
        return controller
    policy = create_fixed_time_policy(network, controller.programs, controller.timing.decision_s)
    return replace(controller, policy=policy, programs=())


def add_exploration(
    controller: Controller, network: Network, probability: float, seed: int
) -> Controller:
    """Returns a controller that requests a uniformly random phase with `probability`.

    Args:
        controller: Selects the other phases. Its programs must be fixed-time.
        network: The controlled network.
        probability: Applies independently to each signal at each decision.
        seed: Seed of the random number generator.
    """
    controller = prepare_exploration(controller, network, probability)
    if probability == 0:
        return controller
    exploration_policy = _ExplorationPolicy(controller, probability, np.random.default_rng(seed))
    return replace(controller, policy=exploration_policy, programs=())
