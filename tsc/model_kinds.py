"""The built-in Q-networks, observations, costs and algorithms. Reading it does not import JAX."""

from typing import NamedTuple


class ModelKind(NamedTuple):
    """A value of `model.kind`, and what it needs from a config.

    Attributes:
        implementation: A `tsc.models.q_function.QFunction` class, as `module:NAME`.
        setting_keys: The keys of `config.model` that it reads, other than `kind`, `weights` and
            the delay cost's `passing_bonus_s`.
        is_shared: Whether one set of parameters controls every signal of any road network. Only
            such a model can be saved as `weights.npz`, fine-tuned or pretrained.
        reads_zones: Whether it reads detection zones, which the `paper` protocol does not log.
        reads_channel_sizes: Whether it reads the values of `model.channels`, and not only
            their count.
        default_cost: The cost that an empty `cost.kind` stands for.
    """

    implementation: str
    setting_keys: tuple[str, ...]
    is_shared: bool = False
    reads_zones: bool = False
    reads_channel_sizes: bool = True
    default_cost: str = "waiting-time"


_PAPER_KEYS = ("model.dueling", "model.channels", "model.hidden", "model.queue_scale")
_PLUGIN_KIND = ModelKind(
    "", ("model.observation",), is_shared=True, reads_zones=True, default_cost="delay"
)

MODEL_KINDS = {
    "gcnn": ModelKind(
        "tsc.models.paper.q_function:GcnnQFunction", (*_PAPER_KEYS, "model.neighbours")
    ),
    "fcnn": ModelKind(
        "tsc.models.paper.q_function:FcnnQFunction", _PAPER_KEYS, reads_channel_sizes=False
    ),
    "shared": _PLUGIN_KIND._replace(
        implementation="tsc.models.shared.q_function:SharedQFunction",
        setting_keys=("model.observation", "model.dueling", "model.width", "model.messages"),
    ),
}
OBSERVATIONS = {"zones": "tsc.models.observations:compute_zone_inputs"}
COSTS = {
    "waiting-time": "tsc.models.costs:get_waiting_time_cost",
    "delay": "tsc.models.costs:compute_delay_cost",
}
ALGORITHMS = {"nfqi": "tsc.nfqi:create_nfqi", "ppo": "tsc.ppo:create_ppo"}


def get_model_kind(name: str) -> ModelKind:
    """Returns the properties of a value of `model.kind`, which may name a plug-in."""
    kinds_by_reference = {kind.implementation: kind for kind in MODEL_KINDS.values()}
    return MODEL_KINDS.get(name) or kinds_by_reference.get(name, _PLUGIN_KIND)
