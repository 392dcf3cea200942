"""Runs any policy inside the JAX simulator, by calling it on the host if it cannot be traced."""

import copy
import math
from collections.abc import Callable

import cloudpickle
import jax
import numpy as np

from tsc.controllers.interface import Controller, Phases
from tsc.controllers.rules.interface import get_declared_attribute
from tsc.controllers.scoring import ScoringPolicy
from tsc.simulator import Observation


def is_traceable(function: Callable) -> bool:
    """Returns whether a policy, scorer or rule is built in, or sets `is_traceable` to true.

    Trying to trace it would not tell: a counter or NumPy's random numbers would become constants.
    """
    if isinstance(function, ScoringPolicy):
        return all(
            map(is_traceable, (function.scorer, *(rule.function for rule in function.rules)))
        )
    is_built_in = getattr(function, "__module__", "").startswith("tsc.controllers.")
    return get_declared_attribute(function, "is_traceable", is_built_in)


class HostPolicy:
    """A traceable policy that calls a copy of `controller` for each episode of a vmapped batch.

    Each copy receives NumPy arrays, as in SUMO. Call `raise_policy_error` after the batch.
    """

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._copies: list[Controller] = []
        self._previous_time_s = math.inf
        self._error: Exception | None = None

    def __call__(self, observation: Observation) -> Phases:
        result_shape = jax.ShapeDtypeStruct(observation.phases.shape, np.int32)
        return jax.pure_callback(
            self._select_batch_phases, result_shape, observation, vmap_method="expand_dims"
        )

    def raise_policy_error(self) -> None:
        """Raises the policy's first exception, which XLA would have converted to text."""
        if self._error:
            raise self._error

    def _select_batch_phases(self, batch: Observation) -> np.ndarray:
        batch = jax.tree.map(np.array, batch)
        phases = batch.phases.astype(np.int32)
        if (time_s := np.max(batch.time_s)) <= self._previous_time_s:  # a new batch
            self._copies = [self._copy_controller() for _ in phases]
        self._previous_time_s = time_s
        if self._error:
            return phases
        try:
            for index, controller in enumerate(self._copies):
                # A leaf that is equal in all episodes has a leading axis of 1.
                observation = jax.tree.map(lambda leaf: leaf[index % len(leaf)], batch)  # noqa: B023
                phases[index] = controller.select_phases(observation)
        except Exception as error:  # the policy is arbitrary user code
            self._error = error
        return phases

    def _copy_controller(self) -> Controller:
        """Copies the policy as sending it to a SUMO worker does, including a closure's state."""
        return copy.replace(
            self._controller, policy=cloudpickle.loads(cloudpickle.dumps(self._controller.policy))
        )
