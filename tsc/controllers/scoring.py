"""The policy of every controller that scores phases: masks, the scorer, other rules, argmin."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool

from tsc.arrays import Array, get_namespace
from tsc.controllers.interface import Phases
from tsc.controllers.rules.interface import STAGES, BoundRule, PhaseCosts, get_declared_attribute
from tsc.errors import InputError
from tsc.sensors.snapshot import SensorInput
from tsc.simulator import Observation


@dataclass(frozen=True)
class ScoringPolicy:
    """Selects each signal's phase of minimum cost. It runs on NumPy and under `jax.jit`.

    Attributes:
        scorer: Maps an observation to `PhaseCosts`, or to an array of shape (signals, phases). It
            may have an attribute `sensor_inputs`. Its observation has the restricted action mask.
        rules: The result of `bind_rules`. They run by stage, and in this order within a stage.
            With any rule, only the phases in the restricted action mask are candidates.
    """

    scorer: Callable
    rules: tuple[BoundRule, ...] = ()

    def __post_init__(self) -> None:
        if not all(isinstance(rule, BoundRule) for rule in self.rules):
            raise InputError("ScoringPolicy takes bound rules; add rules with tsc.replace_rules")

    @property
    def sensor_inputs(self) -> SensorInput:
        """What the scorer and the rules read."""
        inputs = get_declared_attribute(self.scorer, "sensor_inputs", SensorInput.ALL)
        for rule in self.rules:
            inputs |= rule.sensor_inputs
        return inputs

    def __call__(self, observation: Observation) -> Phases:
        return self.compute_phase_costs(observation).costs.argmin(axis=1)

    def compute_phase_costs(self, observation: Observation) -> PhaseCosts:
        """Returns the costs that the policy minimizes, after every rule."""
        if not self.rules:
            return self._call_scorer(observation)
        observation = observation.replace_action_mask(restrict_action_mask(observation, self.rules))
        phase_costs = self._call_scorer(observation)
        phase_costs = _keep_feasible(phase_costs.exclude_phases(~observation.allowed), phase_costs)
        for stage in STAGES[1:]:
            for rule in self.rules:
                if rule.stage == stage:
                    phase_costs = _keep_feasible(rule(observation, phase_costs), phase_costs)
        return phase_costs

    def _call_scorer(self, observation: Observation) -> PhaseCosts:
        result, phase_mask = self.scorer(observation), observation.network.phase_mask
        is_complete = isinstance(result, PhaseCosts)
        costs = result.costs if is_complete else result
        if (shape := getattr(costs, "shape", None)) != phase_mask.shape:
            description = f"costs of shape {shape}" if shape else f"a {type(costs).__name__}"
            raise InputError(
                f"the scorer returned {description}; it must return an array of shape "
                f"{phase_mask.shape}, with a cost for each signal and phase"
            )
        return result if is_complete else PhaseCosts(1.0 * costs).exclude_phases(~phase_mask)


def restrict_action_mask(
    observation: Observation, rules: Sequence[BoundRule]
) -> Bool[Array, "signals phases"]:
    """Returns a copy of `observation.allowed` without the phases that any mask rule excludes.

    A signal that would have no phase left keeps its whole action mask. The other stages of
    `rules` are ignored.
    """
    action_mask = restricted = observation.allowed
    zero_costs = PhaseCosts(np.zeros(action_mask.shape))
    for rule in rules:
        if rule.stage == "mask" and (result := rule(observation, zero_costs)) is not zero_costs:
            restricted = restricted & (result.costs < np.inf)
    if restricted is action_mask:
        return action_mask.copy()
    return restricted | (action_mask & ~restricted.any(axis=1, keepdims=True))


def _keep_feasible(result: PhaseCosts, previous: PhaseCosts) -> PhaseCosts:
    """Returns `result` with inf for NaN and for every phase that is unavailable in `previous`.

    A signal that would have no phase left keeps its `previous` costs.
    """
    if result is previous:
        return result
    xp = get_namespace(result.costs, previous.costs)
    is_available = (result.costs < np.inf) & (previous.costs < np.inf)
    costs = xp.where(is_available, result.costs, np.inf)
    is_feasible = is_available.any(axis=1, keepdims=True)
    return result._replace(costs=xp.where(is_feasible, costs, previous.costs))
