"""The interface of every Q-function. Q is a cost, so the greedy action is its minimum.

A Q-function predicts components, each of which belongs to one signal and has a separate cost. A
signal's Q is the weighted sum of its components. A phase that cannot be chosen has infinite Q.
"""

from functools import partial
from typing import Any, Protocol, Self, runtime_checkable

import chex
import jax
import jax.numpy as jnp
from jax.tree_util import keystr
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from tsc.data.episodes import Episode
from tsc.data.replay import States, Trajectory
from tsc.errors import InputError
from tsc.models.architecture import Params
from tsc.models.model import Model
from tsc.models.module_q_function import ModuleQFunction
from tsc.models.padding import PaddingShape
from tsc.network.road_network import Network
from tsc.signals.timing import Timing
from tsc.simulator import Observation


@runtime_checkable
class QComponents(Protocol):
    """What NFQI needs of a Q-function. It is a pytree, so that it can be passed through `jit`."""

    @property
    def signal_count(self) -> int:
        """The number of signals, including any padding."""
        ...

    @property
    def signal_indices(self) -> Int[ArrayLike, " components"]:
        """The signal that each component belongs to, in ascending order."""
        ...

    def __call__(
        self, params: Params, states: States, /
    ) -> Float[Array, "components batch phases"]:
        """Returns the Q-values of each component, in units of `nfqi.cost_scale`."""
        ...

    def compute_weights(self, states: States, /) -> Float[ArrayLike, "#components #batch"]:
        """Returns the weight of each component in its signal's Q."""
        ...


@runtime_checkable
class QFunction(QComponents, Protocol):
    """A Q-network bound to one road network. `tsc.model_kinds` lists the implementations."""

    @classmethod
    def create(
        cls,
        model: Model,
        network: Network,
        timing: Timing,
        padding: PaddingShape | None = None,
    ) -> Self:
        """Builds the per-network arrays on the host. See `create_q_function`."""
        ...

    def init_params(self, key: PRNGKeyArray, /) -> Params:
        """Returns randomly initialized parameters."""
        ...

    def read_state(self, observation: Observation, /) -> States:
        """Returns the network's input at one decision, with no batch axis."""
        ...

    def build_trajectory(self, episode: Episode, /) -> Trajectory:
        """Returns the states, actions and per-component costs of a logged episode."""
        ...

    def select_zone_q(
        self, component_q: Float[Array, "components batch phases"], /
    ) -> Float[Array, "lanes batch phases"] | None:
        """Returns the component of each zone's delay, or None if Q has no such components."""
        ...


def create_q_function(
    model: Model,
    network: Network,
    timing: Timing,
    padding: PaddingShape | None = None,
) -> QFunction:
    """Returns the Q-function of `model` on a road network.

    Args:
        model: The hyperparameters and plug-ins.
        network: The road network to control.
        timing: The signal timing rules.
        padding: For a shared model, the shape to pad its arrays, states and trajectories to.
    """
    implementation: Any = model.get_network()
    options = {}
    if isinstance(implementation, partial):  # a plug-in, with its options bound
        implementation, options = implementation.func, implementation.keywords
    if not hasattr(implementation, "build_trajectory"):
        return ModuleQFunction.create(model, network, timing, padding)
    return implementation.create(model, network, timing, padding, **options)


def require_matching_params(q_function: QFunction, params: Params, name: str) -> None:
    """Raises `InputError` unless `params`, which `name` describes, have the expected shapes."""

    def list_shapes(tree: Params) -> dict[str, tuple]:
        leaves = jax.tree.leaves_with_path(tree)
        return {keystr(path, simple=True, separator="/"): leaf.shape for path, leaf in leaves}

    actual, expected = map(list_shapes, (params, _init_params.eval_shape(q_function)))
    for path in actual | expected:
        if actual.get(path) != expected.get(path):
            raise InputError(
                f"{path} is {actual.get(path, 'absent')} in {name}, but is "
                f"{expected.get(path, 'absent')} in the model on this road network; use the "
                "model, options and road network that it was trained with"
            )


@jax.jit
def _init_params(q_function: QFunction) -> Params:
    return q_function.init_params(jax.random.key(0))


def compute_signal_q(
    q_function: QComponents,
    states: States,
    component_q: Float[Array, "components batch phases"],
) -> Float[Array, "signals batch phases"]:
    """Returns each signal's weighted sum of its components. An infinite value stays infinite.

    Args:
        q_function: Supplies the weight and the signal of each component.
        states: The batch of states that `component_q` was computed for.
        component_q: The output of `q_function`.
    """
    chex.assert_shape(component_q, (jnp.size(q_function.signal_indices), None, None))
    weighted_q = apply_weights(q_function, states, component_q)
    return jax.ops.segment_sum(
        weighted_q, q_function.signal_indices, q_function.signal_count, indices_are_sorted=True
    )


def apply_weights(
    q_function: QComponents, states: States, component_q: Float[Array, "components batch phases"]
) -> Float[Array, "components batch phases"]:
    """Returns each component times its weight. An infinite value stays infinite."""
    weights = jnp.asarray(q_function.compute_weights(states))[..., None]
    return jnp.where(jnp.isinf(component_q), component_q, component_q * weights)
