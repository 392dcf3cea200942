"""The common interface of rule-based, learned and user-defined controllers."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from tsc.arrays import Array
from tsc.errors import InputError
from tsc.network.programs import Program
from tsc.network.road_network import Network
from tsc.sensors.snapshot import SensorInput
from tsc.signals.timing import Timing
from tsc.simulator import Observation

Phases = Int[Array, " signals"]
# A policy may have an attribute `sensor_inputs`, a `SensorInput`, to declare what it reads.
Policy = Callable[[Observation], Phases]


@dataclass(frozen=True)
class Controller:
    """Either a policy that selects phases, or programs that SUMO runs itself.

    With neither, SUMO runs the scenario's programs.
    """

    name: str
    timing: Timing
    policy: Policy | None = None
    programs: tuple[Program, ...] = ()
    training_seeds: tuple[int, ...] = ()  # of the episodes used for training or tuning
    required_network: Network | None = None  # set if the controller supports no other network

    @property
    def sensor_inputs(self) -> SensorInput:
        """What the policy reads. A policy without a declaration may read everything."""
        if self.policy is None:
            return SensorInput.NONE
        return getattr(self.policy, "sensor_inputs", SensorInput.ALL)

    def select_phases(self, observation: Observation) -> Phases | None:
        """Returns the policy's validated phases, or None if there is no policy."""
        if self.policy is None:
            return None
        result = self.policy(observation)
        try:
            phases = np.asarray(result)
        except ValueError:  # a ragged sequence
            phases = np.array(result, object)
        if phases.shape != observation.phases.shape or phases.dtype.kind not in "iu":
            description = " ".join(reprlib.repr(phases.tolist()).split())
            raise InputError(
                f"the policy of {self.name} returned {description}; it must return an integer "
                f"for each of the {len(observation.phases)} signals"
            )
        return phases


ControllerFactory = Callable[[Network, Timing], Controller]
