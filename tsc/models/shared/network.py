"""The layers of the shared Q-network: a lane encoder, message passing, and a dueling head.

Arrays have the lane axis first and the batch axis second, so that a message is a contiguous row.
"""

from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import jraph
from jaxtyping import Array, ArrayLike, Float, Int

from tsc.models.architecture import Architecture
from tsc.models.lane_graph import RELATION_COUNT
from tsc.simulator import ObservationFeatures
from tsc.zones import MISSING, MOVING, STANDING

COMPONENTS_PER_LANE = 2  # the time loss in the lane's zone, and the vehicles that leave it


def build_parameter_keys(round_count: int) -> dict[str, str]:
    """Returns the key of each layer's parameters in weights files and checkpoints, by layer name.

    The keys are a stored format, and Flax also derives a layer's initialization key from them. So
    append a new layer to this list: inserting or reordering invalidates every stored model, and
    changes the initial weights of every seed.

    Args:
        round_count: Rounds of message passing, as in `model.messages`.
    """
    dense_layers = [
        *("encoder_hidden", "encoder_output"),
        *(f"{name}_{index}" for index in range(round_count) for name in ("node", "signal")),
        *("served_summary", "phase_lane", "phase_served_lane", "phase_service", "phase_signal"),
        *("advantage_output", "value_output", "value_hidden"),
    ]
    keys = {name: f"Dense_{index}" for index, name in enumerate(dense_layers)}
    return keys | {"encoder_norm": "LayerNorm_0"}


class SharedQNetwork(nn.Module):
    """Maps a lane graph and a batch of states to the Q components of each lane."""

    architecture: Architecture

    @nn.compact
    def __call__(
        self,
        graph: jraph.GraphsTuple,
        inputs: Float[Array, "lanes batch inputs"],
        states: ObservationFeatures,
    ) -> Float[Array, "components batch phases"]:
        lanes = graph.nodes
        phases = jnp.asarray(states.phases).T  # [signals, batch]
        lane_indices = jnp.arange(len(lanes.signal_index))[:, None]
        current_service = jnp.asarray(lanes.service)[lane_indices, phases[lanes.signal_index]]

        embeddings = self._encode_lanes(inputs)
        for round_index in range(self.architecture.messages):
            embeddings = self._pass_messages(graph, embeddings, current_service, round_index)

        q = self._compute_advantages(graph, embeddings, states)
        allowed = jnp.asarray(states.allowed).swapaxes(0, 1)[lanes.signal_index, None]
        if self.architecture.dueling:
            q += self._compute_values(embeddings) - q.mean(axis=-1, where=allowed, keepdims=True)
        return jnp.where(allowed, q, jnp.inf).reshape(-1, *q.shape[2:])

    @nn.nowrap
    def _create_dense(self, name: str, unit_count: int | None = None, **options: Any) -> nn.Dense:
        """Returns the layer `name` of `build_parameter_keys`, by default with `width` units."""
        key = build_parameter_keys(self.architecture.messages)[name]
        unit_count = self.architecture.width if unit_count is None else unit_count
        return nn.Dense(unit_count, name=key, **options)

    @nn.nowrap
    def _encode_lanes(
        self, inputs: Float[Array, "lanes batch inputs"]
    ) -> Float[Array, "lanes batch width"]:
        hidden = nn.relu(self._create_dense("encoder_hidden", 2 * self.architecture.width)(inputs))
        norm = nn.LayerNorm(name=build_parameter_keys(self.architecture.messages)["encoder_norm"])
        return nn.relu(norm(self._create_dense("encoder_output")(hidden)))

    @nn.nowrap
    def _pass_messages(
        self,
        graph: jraph.GraphsTuple,
        embeddings: Float[Array, "lanes batch width"],
        current_service: Float[Array, "lanes batch 4"],
        round_index: int,
    ) -> Float[Array, "lanes batch width"]:
        """Updates each lane from its neighbors, and from its signal's green and red lanes."""
        green = _compute_green_fraction(current_service)
        pooled = [_pool_by_signal(graph, embeddings * mask) for mask in (green, 1 - green)]
        signal_features = self._create_dense(f"signal_{round_index}")(jnp.concatenate(pooled, -1))
        node_layer = self._create_dense(f"node_{round_index}")

        def update_nodes(nodes: Array, _sent: Array, received: Array, signal: Array) -> Array:
            return nodes + nn.relu(
                node_layer(jnp.concatenate([nodes, *jnp.unstack(received)], -1)) + signal
            )

        graph_network = jraph.GraphNetwork(
            update_edge_fn=lambda _edges, senders, _receivers, _signal: senders,
            update_node_fn=update_nodes,
            aggregate_edges_for_nodes_fn=partial(_aggregate_messages, graph.edges),
        )
        return graph_network(graph._replace(nodes=embeddings, globals=signal_features)).nodes

    @nn.nowrap
    def _compute_advantages(
        self,
        graph: jraph.GraphsTuple,
        embeddings: Float[Array, "lanes batch width"],
        states: ObservationFeatures,
    ) -> Float[Array, "lanes 2 batch phases"]:
        """Intermediate arrays have the shape [lanes or signals, phases, batch, features]."""
        service = jnp.asarray(graph.nodes.service)
        green = _compute_green_fraction(service[:, :, None])
        summary_layer = self._create_dense("served_summary", self.architecture.width // 4)
        served_summary = _pool_by_signal(graph, green * summary_layer(embeddings)[:, None])
        signal_features = jnp.concatenate(
            [served_summary, _compute_switch_features(graph, states)], axis=-1
        )
        hidden = nn.relu(
            self._create_dense("phase_lane")(embeddings)[:, None]
            + green * self._create_dense("phase_served_lane")(embeddings)[:, None]
            + self._create_dense("phase_service")(service)[:, :, None]
            + self._create_dense("phase_signal")(signal_features)[graph.nodes.signal_index]
        )
        # The output is an advantage per vehicle in each group. An empty lane then contributes
        # almost nothing, and a queue longer than any in the dataset extrapolates linearly.
        counts = _count_vehicle_groups(jnp.asarray(states.zones, jnp.float32).swapaxes(0, 1))
        group_count = counts.shape[-1]
        output_layer = self._create_dense(
            "advantage_output", COMPONENTS_PER_LANE * group_count, kernel_init=nn.initializers.zeros
        )
        per_vehicle = output_layer(hidden).reshape(*hidden.shape[:-1], -1, group_count)
        return (per_vehicle * counts[:, None, :, None]).sum(axis=-1).transpose(0, 3, 2, 1)

    @nn.nowrap
    def _compute_values(
        self, embeddings: Float[Array, "lanes batch width"]
    ) -> Float[Array, "lanes 2 batch 1"]:
        hidden = nn.relu(self._create_dense("value_hidden")(embeddings))
        values = self._create_dense("value_output", COMPONENTS_PER_LANE)(hidden)
        return values.swapaxes(1, 2)[..., None]


def _count_vehicle_groups(zones: Float[Array, "*batch channels"]) -> Float[Array, "*batch groups"]:
    """Returns scaled vehicle counts, grouped by how soon a green could serve the vehicles.

    The last group is a constant that represents undetected vehicles. It is larger where the
    detector's reading is missing.
    """
    halted, moving = zones[..., STANDING], zones[..., MOVING]
    groups = [
        halted[..., 1] + moving[..., 1],  # in the junction
        halted[..., 2:4].sum(axis=-1),  # within 25 m of the stop line
        halted[..., 4:].sum(axis=-1) / 2,
        moving[..., 2:5].sum(axis=-1),  # within 45 m
        moving[..., 5:7].sum(axis=-1),  # within 100 m
        moving[..., 7:].sum(axis=-1),
        0.3 + 2 * zones[..., MISSING],
    ]
    return jnp.stack(groups, axis=-1) / 3


def _aggregate_messages(
    relations: Int[ArrayLike, " edges"],
    messages: Float[Array, "edges batch width"],
    node_indices: Int[ArrayLike, " edges"],
    node_count: int,
) -> Float[Array, "relations lanes batch width"]:
    """Returns each node's mean message for each relation, or zero where it has no such edge."""
    segment_ids = jnp.asarray(relations) * node_count + node_indices
    segment_count = RELATION_COUNT * node_count
    sums = jraph.segment_sum(messages, segment_ids, segment_count)
    degrees = jraph.segment_sum(jnp.ones((len(messages), 1, 1)), segment_ids, segment_count)
    return (sums / jnp.maximum(degrees, 1)).reshape(RELATION_COUNT, node_count, *sums.shape[1:])


def _pool_by_signal(
    graph: jraph.GraphsTuple, values: Float[Array, "lanes *features"]
) -> Float[Array, "signals *features"]:
    """Returns the sum over each signal's lanes, divided by 4 to keep its scale near 1."""
    signal_index = jnp.asarray(graph.nodes.signal_index)
    return jraph.segment_sum(values, signal_index, len(graph.n_node), indices_are_sorted=True) / 4


def _compute_green_fraction(service: Float[Array, "*batch 4"]) -> Float[Array, "*batch 1"]:
    """Returns the fraction of a lane's traffic that has a protected or permissive green."""
    return service[..., :2].sum(axis=-1, keepdims=True)


def _compute_switch_features(
    graph: jraph.GraphsTuple, states: ObservationFeatures
) -> Float[Array, "signals phases batch 2"]:
    """Returns the scaled intergreen to each phase, and whether that phase is the current one."""
    phases = jnp.asarray(states.phases).T
    intergreens_s = jnp.asarray(graph.globals)[jnp.arange(len(phases))[:, None], phases]
    is_current = phases[..., None] == jnp.arange(intergreens_s.shape[-1])
    return jnp.stack([jnp.minimum(intergreens_s / 5, 4), is_current], axis=-1).swapaxes(1, 2)
