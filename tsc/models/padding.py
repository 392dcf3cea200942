"""Pads road networks to one shape, so that they share a replay buffer and a compiled program."""

from typing import NamedTuple

import jraph
import numpy as np

from tsc.arrays import pad_array
from tsc.models.lane_graph import RELATION_COUNT
from tsc.simulator import ObservationFeatures


class PaddingShape(NamedTuple):
    """Array sizes after padding. At least one lane and one signal are always padding."""

    lane_count: int
    signal_count: int
    phase_count: int
    edge_count: int  # per relation


def fits_padding(graph: jraph.GraphsTuple, shape: PaddingShape) -> bool:
    """Returns whether `graph`, from `build_lane_graph`, is small enough to pad to `shape`."""
    signal_count, phase_count, _ = np.shape(graph.globals)
    return bool(
        graph.n_node.sum() < shape.lane_count
        and signal_count < shape.signal_count
        and phase_count <= shape.phase_count
        and _count_edges(graph).max() <= shape.edge_count
    )


def pad_lane_graph(graph: jraph.GraphsTuple, shape: PaddingShape) -> jraph.GraphsTuple:
    """Returns `graph`, from `build_lane_graph`, padded to `shape`.

    The padding lanes belong to the first padding signal. The padding edges are self-loops on the
    first padding lane, so no message passes between the padding and the network.
    """
    lane_count, signal_count = graph.n_node.sum(), len(graph.n_node)
    padded = jraph.pad_with_graphs(
        graph, shape.lane_count, RELATION_COUNT * shape.edge_count, shape.signal_count
    )
    is_padding = np.arange(shape.lane_count) >= lane_count
    nodes = padded.nodes._replace(
        signal_index=np.where(is_padding, signal_count, padded.nodes.signal_index),
        service=pad_array(padded.nodes.service, shape.lane_count, shape.phase_count),
    )
    padding_relations = np.repeat(range(RELATION_COUNT), shape.edge_count - _count_edges(graph))
    return padded._replace(
        nodes=nodes,
        senders=padded.senders.astype(np.int32),  # jraph's concatenation promotes them to int64
        receivers=padded.receivers.astype(np.int32),
        edges=np.concatenate([graph.edges, padding_relations], dtype=np.int32),
        globals=pad_array(padded.globals, shape.signal_count, shape.phase_count, shape.phase_count),
    )


def pad_state(state: ObservationFeatures, shape: PaddingShape) -> ObservationFeatures:
    """Returns `state` padded to `shape`, after any leading axes. Padding signals allow phase 0."""
    *leading_sizes, signal_count = state.phases.shape
    allowed = pad_array(state.allowed, *leading_sizes, shape.signal_count, shape.phase_count)
    allowed[..., signal_count:, 0] = True
    return ObservationFeatures(
        pad_array(state.zones, *leading_sizes, shape.lane_count),
        pad_array(state.recent, *leading_sizes, shape.lane_count),
        pad_array(state.phases, *leading_sizes, shape.signal_count),
        pad_array(state.held_s, *leading_sizes, shape.signal_count),
        allowed,
    )


def _count_edges(graph: jraph.GraphsTuple) -> np.ndarray:
    return np.bincount(graph.edges, minlength=RELATION_COUNT)
