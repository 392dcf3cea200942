"""A road network as the shared Q-network reads it: a `jraph.GraphsTuple` of incoming lanes.

Each signal is one graph of the tuple, and its nodes are its incoming lanes and crossings. An edge
belongs to the graph of its receiver, and its sender can be at another signal. No feature identifies
a lane or a phase, so the same parameters apply to any network.

    nodes:   `LaneFeatures`
    edges:   int [edges], the sender's relation to the receiver: UPSTREAM, DOWNSTREAM or ADJACENT
    globals: float [signals, phases, phases], the intergreen between two phases in seconds
"""

from collections import defaultdict
from itertools import permutations
from typing import NamedTuple

import jraph
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from tsc.network.road_network import Network, get_edge_id
from tsc.signals.intergreens import compute_intergreens_s
from tsc.signals.timing import Timing
from tsc.zones import DETECTION_RANGE_M, compute_cell_lengths_m

RELATION_COUNT = 3
UPSTREAM, DOWNSTREAM, ADJACENT = range(RELATION_COUNT)
IS_CROSSING = 0  # a column of `LaneFeatures.static_features`


class LaneFeatures(NamedTuple):
    """The constant features of each incoming lane or pedestrian crossing."""

    signal_index: Int[Array | np.ndarray, " lanes"]
    # False at the network's boundary, where a queue cannot spill back into a junction.
    has_upstream: Bool[Array | np.ndarray, " lanes"]
    static_features: Float[Array | np.ndarray, "lanes features"]
    cell_lengths_m: Float[Array | np.ndarray, "lanes cells"]  # of road in each cell of the zone
    service: Float[Array | np.ndarray, "lanes phases 4"]  # as `Network.service`


def build_lane_graph(network: Network, timing: Timing) -> jraph.GraphsTuple:
    """Returns the graph of `network` in NumPy arrays, with the intergreens that `timing` gives."""
    signal_index = network.approaches[0].astype(np.int32)
    nodes = LaneFeatures(
        signal_index=signal_index,
        has_upstream=~np.isin(np.arange(len(signal_index)), network.entrances),
        static_features=_compute_static_features(network, timing),
        cell_lengths_m=compute_cell_lengths_m(network),
        service=network.service,
    )
    edges = np.array(_list_edges(network), np.int32).reshape(-1, 3)
    relations, senders, receivers = edges[np.argsort(signal_index[edges[:, 2]], stable=True)].T
    signal_count = len(network.signals)
    return jraph.GraphsTuple(
        nodes=nodes,
        edges=relations,
        senders=senders,
        receivers=receivers,
        globals=_stack_intergreens_s(network, timing),
        n_node=np.bincount(signal_index, minlength=signal_count).astype(np.int32),
        n_edge=np.bincount(signal_index[receivers], minlength=signal_count).astype(np.int32),
    )


def _stack_intergreens_s(
    network: Network, timing: Timing
) -> Float[np.ndarray, "signals phases phases"]:
    signal_count, max_phase_count = network.phase_mask.shape
    intergreens_s = np.zeros((signal_count, max_phase_count, max_phase_count), np.float32)
    for index, signal in enumerate(network.signals):
        phase_count = len(signal.phases)
        intergreens_s[index, :phase_count, :phase_count] = compute_intergreens_s(signal, timing)
    return intergreens_s


def _compute_static_features(
    network: Network, timing: Timing
) -> Float[np.ndarray, "lanes features"]:
    entrances = set(network.entrances)
    zone_lengths_m = np.zeros(len(network.service))
    for segment in network.zones:
        zone_lengths_m[segment.approach] = max(zone_lengths_m[segment.approach], segment.start_m)
    rows = []
    for node, (signal_index, links) in enumerate(network.incoming_lane_links):
        lane, turns = network.lanes[links[0].from_lane], {link.turn.lower() for link in links}
        phase_count = network.phase_counts[signal_index]
        rows.append(
            [
                links[0].is_crossing,
                *(turn in turns for turn in "slrt"),
                min(lane.limit_mps, 30) / 14,
                min(lane.length_m / DETECTION_RANGE_M, 1),
                min(zone_lengths_m[node] / DETECTION_RANGE_M, 1),
                min(phase_count / 4, 2),
                *network.service[node, :phase_count].mean(axis=0),
                node in entrances,
                # Clipped to the decision intervals that pretraining covers, 5 s to 10 s.
                np.clip(timing.decision_s / 5 - 1, 0, 1),
                timing.min_green_s > 0,
            ]
        )
    return np.array(rows, np.float32)


def _list_edges(network: Network) -> list[tuple[int, int, int]]:
    """Returns sorted (relation, sender, receiver) triples.

    A lane is upstream of every lane whose zone covers a road that it leads into, except by a
    U-turn. The incoming lanes of one road are adjacent.
    """
    covering_nodes, road_nodes = defaultdict(set), defaultdict(list)
    for segment in network.zones:
        if segment.start_m > 0:
            covering_nodes[get_edge_id(segment.lane)].add(segment.approach)
    edges = set()
    for node, (_, links) in enumerate(network.incoming_lane_links):
        road_nodes[network.lanes[links[0].from_lane].edge_id].append(node)
        exit_roads = {network.lanes[link.to_lane].edge_id for link in links if link.turn != "t"}
        for successor in set().union(*(covering_nodes[road] for road in exit_roads)):
            edges |= {(UPSTREAM, node, successor), (DOWNSTREAM, successor, node)}
    for nodes in road_nodes.values():
        edges |= {(ADJACENT, sender, receiver) for sender, receiver in permutations(nodes, 2)}
    return sorted(edges)
