"""The signature of a decision rule: `rule(observation, phase_costs, **settings) -> PhaseCosts`."""

import inspect
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from tsc.arrays import Array, get_namespace, is_known_false
from tsc.data.rule_spec import RuleSpec
from tsc.errors import InputError
from tsc.network.road_network import Network
from tsc.sensors.snapshot import SensorInput
from tsc.simulator import Observation

# In order of execution. The scorer runs between the first two.
STAGES = ("mask", "cost", "selection")


class PhaseCosts(NamedTuple):
    """A scorer's result at one decision. Each signal requests its phase of minimum cost."""

    costs: Float[Array, "signals phases"]  # inf for an unavailable phase
    # The part of `costs` that is due to each zone's delay, if the scorer can attribute it.
    zone_costs: Float[Array, "zones phases"] | None = None

    def exclude_phases(self, is_excluded: Bool[Array, "..."]) -> PhaseCosts:
        """Returns these costs, with inf wherever `is_excluded` is true after broadcasting."""
        if is_known_false(is_excluded):
            return self
        xp = get_namespace(self.costs, is_excluded)
        return self._replace(costs=xp.where(is_excluded, np.inf, self.costs))


def declare_rule(
    stage: str = "cost", sensor_inputs: SensorInput = SensorInput.ALL
) -> Callable[[Callable], Callable]:
    """Returns a decorator that sets the attributes of a rule. Without it, the defaults apply.

    Args:
        stage: A `mask` rule runs before the scorer, on zero costs, and masks the phases whose cost
            it sets to inf. A `cost` rule runs after the scorer, and a `selection` rule runs last.
        sensor_inputs: What the rule reads from `observation.sensors`.
    """
    _require_known_stage(stage)

    def set_attributes(rule: Any) -> Callable:
        rule.stage, rule.sensor_inputs = stage, sensor_inputs
        return rule

    return set_attributes


def cache_per_network(build: Callable) -> Callable:
    """Memoizes `build(network, *arguments)` for the lifetime of that `Network` object.

    The key is the network's identity, because hashing a network is too slow for every decision.
    """
    results: dict[tuple, Any] = {}

    @wraps(build)
    def get_result(network: Network, *arguments: Hashable) -> Any:
        if (key := (id(network), arguments)) not in results:
            results[key] = build(network, *arguments)
            weakref.finalize(network, results.pop, key, None)
        return results[key]

    return get_result


def get_declared_attribute(function: Callable, name: str, default: Any) -> Any:
    """Returns an attribute of `function`, or of the callable that it wraps or partially applies."""
    function = inspect.unwrap(function, stop=lambda wrapper: hasattr(wrapper, name))
    if isinstance(function, partial) and not hasattr(function, name):
        return get_declared_attribute(function.func, name, default)
    return getattr(function, name, default)


@dataclass(frozen=True)
class BoundRule:
    """A rule's function together with its name and settings."""

    spec: RuleSpec
    function: Callable
    stage: str = field(init=False)  # one of `STAGES`

    def __post_init__(self) -> None:
        object.__setattr__(self, "stage", get_declared_attribute(self.function, "stage", "cost"))
        _require_known_stage(self.stage)

    @property
    def sensor_inputs(self) -> SensorInput:
        """What the rule reads. A rule without a declaration may read everything."""
        return get_declared_attribute(self.function, "sensor_inputs", SensorInput.ALL)

    def __call__(self, observation: Observation, phase_costs: PhaseCosts) -> PhaseCosts:
        result = self.function(observation, phase_costs, **self.spec.settings)
        shape = phase_costs.costs.shape
        if not isinstance(result, PhaseCosts) or getattr(result.costs, "shape", None) != shape:
            raise InputError(
                f"the rule {self.spec.name} must return PhaseCosts whose costs have the shape "
                f"{shape}, as in phase_costs._replace(costs=...)"
            )
        return result


def _require_known_stage(stage: object) -> None:
    if stage not in STAGES:
        raise InputError(
            f"the stage of a rule is {stage!r}, but must be one of {', '.join(STAGES)}; "
            'write, for example, @tsc.declare_rule(stage="mask")'
        )
