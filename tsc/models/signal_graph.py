"""The two jraph graphs of a road network that plug-ins receive: its lanes and its signals."""

from typing import NamedTuple

import jraph
import numpy as np

from tsc.errors import InputError
from tsc.models.lane_graph import build_lane_graph
from tsc.models.padding import PaddingShape, pad_lane_graph
from tsc.network.road_network import Network
from tsc.signals.timing import Timing
from tsc.simulator import ObservationFeatures, create_zero_features


class Graphs(NamedTuple):
    """The constant structure of one road network, as a pytree."""

    lanes: jraph.GraphsTuple  # as `tsc.models.lane_graph` describes
    optional_signals: jraph.GraphsTuple | None  # None if `Network.connections` is

    @property
    def signals(self) -> jraph.GraphsTuple:
        """The graph of `build_signal_graph`."""
        if self.optional_signals is None:
            raise InputError(
                "the signal graph is unavailable, because the network was stored without the "
                "connections between its signals; collect the dataset or save the network again"
            )
        return self.optional_signals

    @property
    def lane_count(self) -> int:
        """The number of incoming lanes and crossings, including any padding."""
        return len(self.lanes.nodes.signal_index)

    @property
    def signal_count(self) -> int:
        """The number of signals, including any padding."""
        return len(self.lanes.n_node)

    @property
    def phase_count(self) -> int:
        """The maximum number of phases of a signal, including any padding."""
        return np.shape(self.lanes.globals)[1]

    def create_zero_features(self, *batch_shape: int) -> ObservationFeatures:
        """Returns the features of this road network without traffic."""
        return create_zero_features(
            self.lane_count, self.signal_count, self.phase_count, *batch_shape
        )


def build_signal_graph(network: Network) -> jraph.GraphsTuple:
    """Returns one graph with a node for each signal, and an edge to each downstream neighbor.

    Its `nodes` are the signals' phase counts, and its `edges` are distances in meters.
    """
    senders, receivers, distances_m = np.reshape(network.get_connections(), (-1, 3)).T
    return jraph.GraphsTuple(
        nodes=network.phase_counts.astype(np.int32),
        edges=distances_m.astype(np.float32),
        senders=senders.astype(np.int32),
        receivers=receivers.astype(np.int32),
        globals=None,
        n_node=np.array([len(network.signals)], np.int32),
        n_edge=np.array([len(senders)], np.int32),
    )


def build_graphs(network: Network, timing: Timing, padding: PaddingShape | None = None) -> Graphs:
    """Returns both graphs in NumPy arrays. No edge joins their padding to the road network."""
    lanes = build_lane_graph(network, timing)
    signals = None if network.connections is None else build_signal_graph(network)
    if padding is None:
        return Graphs(lanes, signals)
    if signals is not None:
        signal_count = padding.signal_count
        signals = jraph.pad_with_graphs(signals, signal_count, signal_count * (signal_count - 1))
        signals = signals._replace(  # jraph's concatenation promotes them to int64
            senders=np.int32(signals.senders), receivers=np.int32(signals.receivers)
        )
    return Graphs(pad_lane_graph(lanes, padding), signals)
