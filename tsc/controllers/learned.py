"""Controllers that act greedily on a trained Q-function."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import msgspec
import numpy as np

from roadjax_common.compilation import jit_with_platform_options
from tsc.arrays import get_namespace
from tsc.controllers.interface import Controller
from tsc.controllers.rule_binding import bind_rules, get_default_rule_specs
from tsc.controllers.rules.interface import PhaseCosts
from tsc.controllers.scoring import ScoringPolicy
from tsc.data.replay import States
from tsc.data.rule_spec import RuleSpec
from tsc.model_kinds import get_model_kind
from tsc.models.architecture import DEFAULT_COST, Architecture, CostConfig, Params
from tsc.models.model import Model
from tsc.models.padding import PaddingShape
from tsc.models.q_function import (
    QFunction,
    apply_weights,
    compute_signal_q,
    create_q_function,
    require_matching_params,
)
from tsc.models.weights import load_weights
from tsc.network.road_network import Network
from tsc.sensors.snapshot import SensorInput
from tsc.signals.timing import Timing
from tsc.simulator import Observation


@dataclass(frozen=True)
class Agent:
    """Everything about a learned controller except its parameters. It is stored as `agent.json`.

    Attributes:
        architecture: The Q-network's hyperparameters.
        network: The road network of the training episodes, or None if each had a different one.
        timing: The signal timing rules that the controller runs under.
        seen_seeds: The seeds of the training episodes, which evaluation rejects.
        observation: The value of `model.observation`.
        cost: The section `config.cost`.
        rules: The decision rules. None stands for the default rules of `architecture.kind`.
        plugins: The callables that the fields above name. They are not stored.
    """

    architecture: Architecture
    network: Network | None
    timing: Timing
    seen_seeds: tuple[int, ...]
    observation: str = "zones"
    cost: CostConfig = DEFAULT_COST
    rules: tuple[RuleSpec, ...] | None = None
    plugins: dict[str, Any] = field(default_factory=dict)

    @property
    def model(self) -> Model:
        """The Q-function's settings and plug-ins."""
        return Model.create(self.architecture, self.observation, self.cost, self.plugins)

    def get_rule_specs(self) -> tuple[RuleSpec, ...]:
        """Returns `rules`, or the default rules if that is None."""
        return get_model_rule_specs(self.architecture.kind) if self.rules is None else self.rules

    def encode_fields(self) -> dict:
        """Returns the contents of `agent.json`."""
        fields = msgspec.to_builtins(replace(self, plugins={}))
        return {name: value for name, value in fields.items() if name != "plugins"}

    def controller(self, params: Params, name: str = "learned") -> Controller:
        """Returns the greedy controller for `params`, which it copies to the host."""
        return Controller(
            name,
            self.timing,
            self.create_policy(params, self.get_rule_specs()),
            training_seeds=self.seen_seeds,
            required_network=None if self.model.kind.is_shared else self.network,
        )

    def create_policy(
        self, params: Params, rules: Sequence[RuleSpec], padding: PaddingShape | None = None
    ) -> ScoringPolicy:
        """Returns the greedy policy for `params` under `rules`. `padding` is as in `QScorer`."""
        scorer = QScorer(self.model, jax.device_get(params), padding)
        return ScoringPolicy(scorer, bind_rules(rules, self.plugins))


def get_model_rule_specs(kind: str) -> tuple[RuleSpec, ...]:
    """Returns the default rules of a `model.kind`: none for the paper's networks, and else all."""
    return get_default_rule_specs() if get_model_kind(kind).reads_zones else ()


def pretrained(network: Network, timing: Timing, cost: CostConfig = DEFAULT_COST) -> Controller:
    """Returns the shared Q-network that ships with roadjax, trained on synthetic scenarios only.

    Args:
        network: Unused, because the policy reads the network from each observation.
        timing: The signal timing rules to run under.
        cost: The weights with which the network's predictions of delay and outflow are summed.
    """
    architecture, params = load_weights("pretrained")
    return Agent(architecture, None, timing, (), cost=cost).controller(params, "pretrained")


class _NetworkBinding(NamedTuple):
    """What a scorer computes once for a road network and timing."""

    network: Network
    timing: Timing
    q_function: QFunction  # on the device
    params: Params  # on the device


@dataclass(frozen=True)
class QScorer:
    """Scores each phase by its Q-value, on the road network of the observation.

    Attributes:
        model: The Q-function's settings and plug-ins.
        params: Its parameters, as NumPy arrays.
        padding: If set, every network is padded to this shape, so that one compilation serves all.
    """

    model: Model
    params: Params
    padding: PaddingShape | None = None
    _binding: _NetworkBinding | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def sensor_inputs(self) -> SensorInput:
        return SensorInput.ALL if self.model.kind.reads_zones else SensorInput.READINGS

    def __call__(self, observation: Observation) -> PhaseCosts:
        network, xp = observation.network, get_namespace(observation.phases)
        if xp is np:
            _, _, q_function, params = self._bind_network(network, observation.timing)
            compute_costs = _compute_phase_costs_jit
        else:  # a trace must not be stored, and must not contain compiler options
            q_function, params = self._create_q_function(network, observation.timing), self.params
            compute_costs = jax.jit(compute_phase_costs)
        costs, zone_costs = compute_costs(q_function, params, q_function.read_state(observation))
        signal_count, phase_count = network.phase_mask.shape
        if zone_costs is not None:
            zone_costs = xp.asarray(zone_costs)[: len(network.incoming_lane_links), :phase_count]
        return PhaseCosts(xp.asarray(costs)[:signal_count, :phase_count], zone_costs)

    def __reduce__(self) -> tuple:
        """Omits `_binding`, which holds device arrays."""
        return type(self), (self.model, self.params, self.padding)

    def _bind_network(self, network: Network, timing: Timing) -> _NetworkBinding:
        """Rebuilds `_binding` if the network or timing is another object. Equality is too slow."""
        binding = self._binding
        if binding is None or binding.network is not network or binding.timing is not timing:
            q_function = self._create_q_function(network, timing)
            binding = _NetworkBinding(network, timing, *jax.device_put((q_function, self.params)))
            object.__setattr__(self, "_binding", binding)
        return binding

    def _create_q_function(self, network: Network, timing: Timing) -> QFunction:
        q_function = create_q_function(self.model, network, timing, self.padding)
        if self.model.plugins:  # their parameters may depend on the network's size
            require_matching_params(q_function, self.params, "the trained controller")
        return q_function


def compute_phase_costs(q_function: QFunction, params: Params, state: States) -> PhaseCosts:
    """Returns each signal's Q-values at one decision, including any padding.

    Args:
        q_function: The Q-function on the observed road network.
        params: Its parameters.
        state: The result of `q_function.read_state`, with no batch axis.
    """
    states = jax.tree.map(lambda leaf: leaf[None], state)
    component_q = q_function(params, states)
    signal_q = compute_signal_q(q_function, states, component_q)
    zone_q = q_function.select_zone_q(apply_weights(q_function, states, component_q))
    return PhaseCosts(signal_q[:, 0], None if zone_q is None else zone_q[:, 0])


# On a CPU, optimization level 1 compiles faster than the default of 3, and runs as fast.
_compute_phase_costs_jit = jit_with_platform_options(
    compute_phase_costs, {"cpu": {"xla_backend_optimization_level": 1}}
)
