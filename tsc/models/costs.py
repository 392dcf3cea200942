"""The costs that training minimizes, as functions of one decision's outcome.

A cost is `compute(graphs, outcome)`, and returns one value for each lane or for each signal.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Array, ArrayLike, Float, Int

from tsc.config import default_config
from tsc.data.episodes import Episode
from tsc.errors import InputError
from tsc.flows import QUEUEING
from tsc.models.architecture import DEFAULT_COST, CostConfig
from tsc.models.lane_graph import DOWNSTREAM, IS_CROSSING
from tsc.models.model import Model
from tsc.models.observations import convert_to_float32
from tsc.models.signal_graph import Graphs
from tsc.simulator import ObservationFeatures

_DEFAULT_PASSING_BONUS_S = default_config().model.passing_bonus_s


class Outcome(NamedTuple):
    """One decision and its effects. Under the `paper` protocol, the last four fields are None."""

    phases: Int[ArrayLike, "*decisions signals"]  # the action
    # The time that the vehicles on the incoming lanes have waited, at the next decision.
    waiting_time_s: Float[ArrayLike, "*decisions signals"]
    time_loss_s: Float[ArrayLike, "*decisions lanes"] | None  # in each zone, in vehicle-seconds
    outflow: Float[ArrayLike, "*decisions lanes"] | None  # vehicles that crossed the stop line
    features: ObservationFeatures | None  # at the decision
    next_features: ObservationFeatures | None  # at the next decision


def get_waiting_time_cost(graphs: Graphs, outcome: Outcome) -> Float[ArrayLike, " signals"]:
    """Returns the paper's cost."""
    return outcome.waiting_time_s


def compute_delay_cost(
    graphs: Graphs,
    outcome: Outcome,
    config: CostConfig = DEFAULT_COST,
    passing_bonus_s: float = _DEFAULT_PASSING_BONUS_S,
) -> Float[Array, " lanes"]:
    """Returns each lane's weighted time loss, minus a bonus for each vehicle that left it."""
    if outcome.features is None or outcome.time_loss_s is None or outcome.outflow is None:
        raise InputError("the delay cost needs detection zones, which protocol paper does not log")
    flow_averages = jnp.asarray(outcome.features.recent)[None]
    weights, bonus_s = compute_delay_weights(graphs, flow_averages, config, passing_bonus_s)
    return weights[:, 0] * outcome.time_loss_s - bonus_s[:, 0] * outcome.outflow


def compute_delay_weights(
    graphs: Graphs,
    flow_averages: Float[ArrayLike, "batch lanes 4 spans"],
    config: CostConfig,
    passing_bonus_s: float,
) -> tuple[Float[Array, "lanes batch"], Float[Array, "lanes batch"]]:
    """Returns the weight of each lane's time loss, and its bonus per vehicle in seconds.

    The bonus is larger on a congested lane. A saturated zone refills as it discharges, so its time
    loss alone would not reward a green. Its queue also blocks upstream traffic that no zone covers,
    unless the lane is at the network's boundary. Discharging into an equally congested lane gives
    no extra bonus.

    Args:
        graphs: The road network.
        flow_averages: The averages of `tsc.flows` at each decision.
        config: The pedestrian weight and the congestion settings.
        passing_bonus_s: The bonus on a lane with no congestion.
    """
    graph, lanes = graphs.lanes, graphs.lanes.nodes
    mean_queues = jnp.asarray(flow_averages, jnp.float32)[..., QUEUEING, -1]
    excess_queues = jnp.maximum(mean_queues - config.congestion_threshold, 0) * lanes.has_upstream
    congestion = jnp.minimum(config.congestion_slope * excess_queues, config.max_congestion).T
    messages = jnp.where((graph.edges == DOWNSTREAM)[:, None], congestion[graph.senders], 0)
    downstream_congestion = jraph.segment_max(messages, graph.receivers, len(congestion))
    net_congestion = jnp.maximum(congestion - jnp.maximum(downstream_congestion, 0), 0)
    bonus_s = passing_bonus_s * (1 + net_congestion)
    is_crossing = lanes.static_features[:, IS_CROSSING, None] > 0
    return jnp.where(is_crossing, config.pedestrian_weight, jnp.ones_like(bonus_s)), bonus_s


@partial(jax.jit, static_argnames=("model", "is_per_lane"))
def compute_episode_costs(
    model: Model, graphs: Graphs, episode: Episode, is_per_lane: bool
) -> Float[Array, "decisions components"]:
    """Returns the model's cost of each decision.

    Args:
        model: Names the cost.
        graphs: The road network, with the same padding as `episode`.
        episode: The result of `prepare_episode`, or any episode if there is no padding.
        is_per_lane: Whether to return a cost for each lane, or for each signal. A signal's cost is
            the sum of its lanes' costs, or is divided equally among them.
    """
    compute_cost = model.get_cost()
    if model.cost_name == "delay":
        bonus_s = model.architecture.passing_bonus_s
        compute_cost = partial(compute_cost, config=model.cost, passing_bonus_s=bonus_s)
    signal_index, signal_count = graphs.lanes.nodes.signal_index, graphs.signal_count

    def compute_decision_costs(outcome: Outcome) -> Array:
        costs = compute_cost(graphs, outcome)
        if (shape := getattr(costs, "shape", None)) not in ((graphs.lane_count,), (signal_count,)):
            raise InputError(
                f"the cost {model.cost_name} returned {shape or type(costs).__name__}, but must "
                f"return an array of {graphs.lane_count} lanes or of {signal_count} signals"
            )
        costs = costs.astype(jnp.float32)
        if len(costs) == (graphs.lane_count if is_per_lane else signal_count):
            return costs
        if is_per_lane:
            return costs[signal_index] / graphs.lanes.n_node[signal_index]
        return jraph.segment_sum(costs, signal_index, signal_count)

    features = episode.sensed and convert_to_float32(episode.sensed)
    outcomes = Outcome(
        episode.phases,
        episode.costs,
        episode.delays_s,
        episode.passed,
        features=jax.tree.map(lambda leaf: leaf[:-1], features),
        next_features=jax.tree.map(lambda leaf: leaf[1:], features),
    )
    return jax.vmap(compute_decision_costs)(outcomes)
