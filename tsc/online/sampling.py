"""The behavior policy of an on-policy algorithm, as a policy for a SUMO worker."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array

from tsc.controllers.interface import Phases
from tsc.controllers.scoring import ScoringPolicy
from tsc.sensors.snapshot import SensorInput
from tsc.simulator import Observation


@dataclass(frozen=True)
class SamplingPolicy:
    """Applies `Algorithm.select_action` to the costs of a policy that has only mask rules.

    Attributes:
        policy: Supplies the masked Q-values.
        select_action: Maps a key and those Q-values to phases.
        run_seed: The run's `seed`, so that runs with the same episode seeds explore differently.
        rng: Supplies a seed for each decision. `bind_seed` sets it for an episode.
    """

    policy: ScoringPolicy
    select_action: Partial
    run_seed: int
    rng: np.random.Generator | None = None

    @property
    def sensor_inputs(self) -> SensorInput:
        return self.policy.sensor_inputs

    def bind_seed(self, seed: int) -> Self:
        """Returns the policy for the episode of `seed`."""
        return replace(self, rng=np.random.default_rng([self.run_seed, seed]))

    def __call__(self, observation: Observation) -> Phases:
        assert self.rng, "bind_seed was not called"
        costs = self.policy.compute_phase_costs(observation).costs
        seed = self.rng.integers(2**32, dtype=np.uint32)
        return np.asarray(_select_action(self.select_action, seed, costs))


@jax.jit
def _select_action(select_action: Callable, seed: Array, costs: Array) -> Array:
    return select_action(jax.random.key(seed), costs)
