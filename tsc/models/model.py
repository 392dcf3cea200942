"""A Q-network's settings together with the plug-ins that they name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from roadjax_common.plugins import Plugins, get_implementation
from tsc.errors import InputError
from tsc.model_kinds import COSTS, MODEL_KINDS, OBSERVATIONS, ModelKind, get_model_kind
from tsc.models.architecture import DEFAULT_COST, Architecture, CostConfig


@dataclass(frozen=True)
class Model:
    """Everything that defines a Q-function except the road network. It is static under `jit`.

    Attributes:
        architecture: The Q-network's hyperparameters.
        observation: The value of `model.observation`.
        cost: The section `config.cost`.
        plugins: Pairs of a name and its callable. Only training needs the cost's.
    """

    architecture: Architecture
    observation: str = "zones"
    cost: CostConfig = DEFAULT_COST
    plugins: tuple[tuple[str, Callable], ...] = ()

    @classmethod
    def create(
        cls, architecture: Architecture, observation: str, cost: CostConfig, plugins: Plugins
    ) -> Self:
        """Returns the model with those of `plugins` that its settings name."""
        names = (architecture.kind, observation, cost.kind)
        used_plugins = tuple((name, plugins[name]) for name in names if name in plugins)
        return cls(architecture, observation, cost, used_plugins)

    @property
    def kind(self) -> ModelKind:
        """The properties of `architecture.kind`."""
        return get_model_kind(self.architecture.kind)

    @property
    def cost_name(self) -> str:
        """`cost.kind`, or the Q-network's default cost if that is empty."""
        return self.cost.kind or self.kind.default_cost

    def get_network(self) -> Callable:
        """Returns a `QFunction` class, or a function that returns a Flax module."""
        built_ins = {name: kind.implementation for name, kind in MODEL_KINDS.items()}
        return self._get_function("model.kind", self.architecture.kind, built_ins)

    def get_observation(self) -> Callable:
        """Returns the function from the graphs and one decision's features to lane inputs."""
        return self._get_function("model.observation", self.observation, OBSERVATIONS)

    def get_cost(self) -> Callable:
        """Returns the function from the graphs and one decision's outcome to its costs."""
        return self._get_function("cost.kind", self.cost_name, COSTS)

    def _get_function(self, key: str, name: str, built_ins: dict[str, str]) -> Callable:
        return get_implementation(key, name, built_ins, dict(self.plugins), InputError)
