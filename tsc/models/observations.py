"""A Q-network's inputs, computed from the sensors and the graphs.

An observation is `compute(graphs, features)`, and returns a row of inputs for each lane.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tsc.arrays import get_namespace, pad_array
from tsc.data.episodes import Episode
from tsc.errors import InputError
from tsc.models.model import Model
from tsc.models.padding import PaddingShape, pad_state
from tsc.models.signal_graph import Graphs
from tsc.simulator import ObservationFeatures
from tsc.zones import ARRIVING, AT_LINE, CHANNELS, LONGEST_WAIT, MOVING, SPEEDS, STANDING

_ZONE_SCALES = np.ones(CHANNELS, np.float32)  # vehicles
_ZONE_SCALES[SPEEDS] = 10.0  # summed m/s
_ZONE_SCALES[LONGEST_WAIT] = 15.0  # seconds
_FLOW_SCALES = np.array([[0.1], [0.1], [2.0], [0.5]], np.float32)  # per channel of `tsc.flows`
_QUEUE_SPACING_M = 7.0


def compute_zone_inputs(
    graphs: Graphs, features: ObservationFeatures
) -> Float[Array, "lanes inputs"]:
    """Returns each lane's normalized traffic, signal state and geometry at one decision."""
    lanes, zones = graphs.lanes.nodes, features.zones
    green_s = features.held_s  # negative during an intergreen
    can_switch = features.allowed.sum(axis=-1) > 1
    signal_features = jnp.stack(
        [jnp.clip(-green_s / 5, 0, 4), jnp.clip(green_s / 15, 0, 2), can_switch], axis=-1
    )
    capacities = _sum_each_side(lanes.cell_lengths_m / _QUEUE_SPACING_M)
    inputs = [
        jnp.log1p(zones / _ZONE_SCALES),
        jnp.log1p(features.recent / _FLOW_SCALES).reshape(len(zones), -1),
        # Cumulative counts by distance and by arrival time measure what a green would discharge.
        (zones[:, STANDING] + zones[:, MOVING])[:, 2:].cumsum(axis=-1) / 4,
        zones[:, ARRIVING].cumsum(axis=-1) / 2,
        2 * _sum_each_side(zones[:, STANDING]) / (capacities + 1),
        lanes.service[jnp.arange(len(zones)), features.phases[lanes.signal_index]],
        signal_features[lanes.signal_index],
        lanes.static_features,
        jnp.log1p(lanes.cell_lengths_m / 25),
    ]
    return jnp.concatenate(inputs, axis=-1)


def compute_model_inputs(
    model: Model, graphs: Graphs, features: ObservationFeatures
) -> Float[Array, "lanes inputs"]:
    """Returns the result of the model's observation function at one decision, in float32."""
    graphs = jax.tree.map(jnp.asarray, graphs)
    inputs = model.get_observation()(graphs, convert_to_float32(features))
    shape = getattr(inputs, "shape", ())
    if len(shape) != 2 or shape[0] != graphs.lane_count:
        raise InputError(
            f"the observation {model.observation} returned {shape or type(inputs).__name__}, but "
            f"must return an array with a row for each of the {graphs.lane_count} lanes"
        )
    return jnp.asarray(inputs, jnp.float32)


def convert_to_float32(features: ObservationFeatures) -> ObservationFeatures:
    """Returns JAX arrays. Datasets store float16, in which a square easily overflows."""
    features = jax.tree.map(jnp.asarray, features)
    return features._replace(
        zones=features.zones.astype(jnp.float32), recent=features.recent.astype(jnp.float32)
    )


def prepare_episode(episode: Episode, padding: PaddingShape | None) -> Episode:
    """Returns the episode with its logged phases allowed, and padded.

    The behavior policy can choose a phase that a decision rule excludes. Allowing that phase keeps
    its Q, and so the loss, finite.
    """
    features = episode.sensed
    if features is None or episode.delays_s is None or episode.passed is None:
        raise InputError(
            "this network learns from detection zones, which the paper's protocol does not log; "
            "collect with --protocol=safe"
        )
    xp = get_namespace(features.allowed)
    is_logged = episode.phases[..., None] == xp.arange(features.allowed.shape[-1])
    allowed = features.allowed | xp.pad(is_logged, ((0, 1), (0, 0), (0, 0)))
    features = features._replace(allowed=allowed)
    if padding is None:
        return episode._replace(sensed=features)
    decision_count = len(episode.phases)
    return episode._replace(
        phases=pad_array(episode.phases, decision_count, padding.signal_count),
        costs=pad_array(episode.costs, decision_count, padding.signal_count),
        sensed=pad_state(features, padding),
        delays_s=pad_array(episode.delays_s, decision_count, padding.lane_count),
        passed=pad_array(episode.passed, decision_count, padding.lane_count),
    )


def _sum_each_side(cells: Float[Array, "*batch cells"]) -> Float[Array, "*batch 2"]:
    """Returns the sums downstream and upstream of the stop line."""
    return jnp.stack([cells[..., :AT_LINE].sum(axis=-1), cells[..., AT_LINE:].sum(axis=-1)], -1)
