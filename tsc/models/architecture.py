"""The hyperparameters of a Q-network and of its cost."""

from dataclasses import dataclass, fields
from typing import Any, Self

from ml_collections import ConfigDict

from tsc.config import default_config

type Params = Any  # a pytree of arrays


@dataclass(frozen=True)
class Architecture:
    """The settings of `config.model` other than `weights` and `observation`.

    The field names are stored in `agent.json` and `weights.npz`.
    """

    kind: str
    dueling: bool
    width: int
    messages: int
    passing_bonus_s: float
    channels: tuple[int, ...]
    neighbours: str
    hidden: tuple[int, ...]
    queue_scale: float

    @classmethod
    def from_config(cls, model: ConfigDict) -> Self:
        """Returns the architecture that the section `config.model` describes."""
        return cls(**{field.name: model[field.name] for field in fields(cls)})


@dataclass(frozen=True)
class CostConfig:
    """The section `config.cost`. The field names are stored in `agent.json`."""

    kind: str
    pedestrian_weight: float
    congestion_threshold: float
    congestion_slope: float
    max_congestion: float


DEFAULT_COST = CostConfig(**default_config().cost)
