"""What each signal observes and receives as an agent, in `ParallelEnv` and as a `Controller`.

SUMO's workers import this module, so it imports neither PettingZoo nor JAX.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from tsc.controllers.interface import Controller, Phases
from tsc.errors import InputError
from tsc.network.road_network import Network
from tsc.signals.timing import Timing
from tsc.simulator import Observation
from tsc.sumo.environment import Environment
from tsc.sumo.snapshots import Snapshot, read_snapshot


class StepCosts:
    """The costs of the latest decision interval, in vehicle-seconds. Detector faults do not apply.

    Attributes:
        zone_delays_s: The time loss in each zone, in the order of `Network.approaches`.
    """

    def __init__(self, environment: Environment) -> None:
        self._traffic, self._network = environment.traffic, environment.observation.network
        self.zone_delays_s: Float[np.ndarray, " zones"] = environment.delays_s

    @cached_property
    def delays_s(self) -> Float[np.ndarray, " signals"]:
        """The time loss in each signal's zones."""
        return np.bincount(self._network.approaches[0], self.zone_delays_s)

    @cached_property
    def waiting_times_s(self) -> Float[np.ndarray, " signals"]:
        """The paper's cost: the current total waiting time on each signal's incoming lanes."""
        return self._traffic.read_costs_and_counts()[0]


# Both return one entry per signal, in the order of `Network.signals`.
type ObservationFunction = Callable[[Observation], Iterable[ArrayLike]]
type RewardFunction = Callable[[Observation, StepCosts], ArrayLike]
# (observations, infos) -> actions, each by agent, as in PettingZoo's parallel API.
type AgentPolicy = Callable[[dict[str, np.ndarray], dict[str, dict]], Mapping[str, Any]]


def compute_default_observations(observation: Observation) -> list[np.ndarray]:
    """Returns each signal's zone features and flow averages, one-hot phase and green time in s."""
    features, network = observation.get_features(), observation.network
    flow_averages = features.recent.reshape(len(features.zones), -1)
    zone_rows = np.concatenate([features.zones, flow_averages], axis=1, dtype=np.float32)
    bounds = np.searchsorted(network.approaches[0], np.arange(len(network.signals) + 1)).tolist()
    one_hot_phases = np.eye(network.phase_mask.shape[1], dtype=np.float32)[features.phases]
    signal_rows = zip(
        pairwise(bounds),
        one_hot_phases,
        network.phase_counts.tolist(),
        features.held_s[:, None],
        strict=True,
    )
    return [
        np.concatenate([zone_rows[start:stop].ravel(), one_hot_phase[:phase_count], green_time_s])
        for (start, stop), one_hot_phase, phase_count, green_time_s in signal_rows
    ]


def compute_default_rewards(
    observation: Observation, costs: StepCosts
) -> Float[np.ndarray, " signals"]:
    """Returns the negated time loss in each signal's zones, in vehicle-seconds."""
    return -costs.delays_s


class TimeStep(NamedTuple):
    """What the worker sends to `ParallelEnv` at each decision."""

    state: Float[np.ndarray, " size"]  # the flattened observations, concatenated
    shapes: list[tuple[int, ...]]  # of each signal's observation
    rewards: list[float]
    action_mask: Bool[np.ndarray, "signals phases"]
    snapshot: Snapshot | None


def read_time_step(
    compute_observations: ObservationFunction,
    compute_rewards: RewardFunction,
    with_snapshot: bool,
    environment: Environment,
) -> TimeStep:
    """Returns the time step at the latest decision of `environment`, or raises InputError."""
    observation = environment.observation
    state, shapes = _flatten_observations(compute_observations, observation)
    rewards = np.asarray(compute_rewards(observation, StepCosts(environment)), float)
    if rewards.shape != (len(shapes),) or not np.isfinite(rewards).all():
        raise InputError(
            f"compute_rewards returned {rewards.tolist()} at {observation.time_s:g} s; it must "
            f"return one finite number for each of the {len(shapes)} signals"
        )
    snapshot = read_snapshot(environment.sumo, environment.now_ms / 1000) if with_snapshot else None
    return TimeStep(state, shapes, rewards.tolist(), observation.allowed, snapshot)


def create_agent_controller(
    name: str,
    timing: Timing,
    select_actions: AgentPolicy,
    compute_observations: ObservationFunction = compute_default_observations,
    *,
    is_padded: bool = False,
    training_seeds: Iterable[int] = (),
    required_network: Network | None = None,
) -> Controller:
    """Returns a controller for a policy that was trained on `ParallelEnv`.

    Args:
        name: The controller's name in results.
        timing: The timing rules, normally those of the environment.
        select_actions: Maps the environment's `(observations, infos)` to its `actions`.
        compute_observations: The environment's observation function.
        is_padded: Whether to apply SuperSuit's `pad_observations_v0` and `pad_action_space_v0`.
            They pad observations with zeros to the largest shape, and replace an action beyond a
            signal's phases by 0.
        training_seeds: The seeds of the training episodes, which an evaluation refuses.
        required_network: If set, a network with other lanes or phases is refused.
    """

    def select_phases(observation: Observation) -> Phases:
        network = observation.network
        state, shapes = _flatten_observations(compute_observations, observation)
        observations = split_observations(network, state, shapes)
        if is_padded:
            observations = _pad_observations(observations)
        actions = select_actions(observations, build_infos(network, observation.allowed))
        if not is_padded:
            return np.array(list_phases(network, actions, network.phase_counts))
        action_counts = np.full(len(shapes), network.phase_counts.max())
        phases = np.array(list_phases(network, actions, action_counts))
        return np.where(phases < network.phase_counts, phases, 0)

    return Controller(
        name,
        timing,
        select_phases,
        training_seeds=tuple(sorted(set(map(int, training_seeds)))),
        required_network=required_network,
    )


def split_observations(
    network: Network, state: Float[np.ndarray, " size"], shapes: Sequence[tuple[int, ...]]
) -> dict[str, np.ndarray]:
    """Returns a copy of each agent's part of `state`, with its shape in `shapes`."""
    observations, start = {}, 0
    for signal, shape in zip(network.signals, shapes, strict=True):
        stop = start + math.prod(shape)
        observations[signal.name], start = state[start:stop].reshape(shape).copy(), stop
    return observations


def build_infos(
    network: Network, action_mask: Bool[np.ndarray, "signals phases"]
) -> dict[str, dict]:
    """Returns each agent's info, whose `action_mask` has one entry per phase of its signal."""
    return {
        signal.name: {"action_mask": mask[: len(signal.phases)]}
        for signal, mask in zip(network.signals, action_mask.astype(np.int8), strict=True)
    }


def list_phases(network: Network, actions: object, action_counts: np.ndarray) -> list[int]:
    """Returns `actions` by signal. Raises InputError unless each is in `range(action_count)`."""
    if not isinstance(actions, Mapping):
        raise InputError(f"actions must be a dict by agent, not a {type(actions).__name__}")
    phases = []
    for signal, action_count in zip(network.signals, action_counts.tolist(), strict=True):
        action = actions.get(signal.name)
        try:
            phase = operator.index(action)  # type: ignore[arg-type]
        except TypeError:
            phase = -1
        if not 0 <= phase < action_count:
            raise InputError(
                f"the action of {signal.name!r} is {action}, not in Discrete({action_count})"
            )
        phases.append(phase)
    return phases


def _flatten_observations(
    compute_observations: ObservationFunction, observation: Observation
) -> tuple[Float[np.ndarray, " size"], list[tuple[int, ...]]]:
    """Returns `TimeStep.state` and `TimeStep.shapes`, or raises InputError."""
    result, signal_count = compute_observations(observation), len(observation.network.signals)
    try:
        arrays = [np.array(values, np.float32, copy=None, ndmin=1) for values in result]
    except TypeError, ValueError:
        arrays = []
    if len(arrays) != signal_count:
        size = f" of length {len(arrays)}" if arrays else ""
        raise InputError(
            f"compute_observations returned type {type(result).__name__}{size}; it must return a "
            f"list with one numeric array for each of the {signal_count} signals"
        )
    state = np.concatenate(arrays, axis=None)
    if not np.isfinite(state).all():
        raise InputError(
            f"compute_observations returned NaN or infinity at {observation.time_s:g} s; "
            "every value must be finite"
        )
    return state, [array.shape for array in arrays]


def _pad_observations(observations: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    max_shape = np.max([array.shape for array in observations.values()], axis=0)
    padded_observations = {agent: np.zeros(max_shape, np.float32) for agent in observations}
    for agent, array in observations.items():
        padded_observations[agent][tuple(map(slice, array.shape))] = array
    return padded_observations
