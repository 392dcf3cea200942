"""Finds the pairs of signals that a road joins, also through unsignalized junctions."""

import heapq
from collections.abc import Collection, Iterator, Mapping

from tsc.network.road_network import Network, SignalConnection


def find_signal_connections(
    network: Network, successors: Mapping[str, Collection[str]], lengths_m: Mapping[str, float]
) -> tuple[SignalConnection, ...]:
    """Returns the sorted pairs of signals whose shortest route passes no other signal.

    Args:
        network: Supplies the edges that enter and leave each signal.
        successors: The edges that a vehicle can enter from each edge, by edge id.
        lengths_m: The length of each edge that is a successor, by edge id.
    """
    signal_by_incoming_edge = {
        network.lanes[link.from_lane].edge_id: index
        for index, signal in enumerate(network.signals)
        for link in signal.links
        if not link.is_crossing
    }

    def search_downstream(source: int) -> Iterator[SignalConnection]:
        """Runs Dijkstra's algorithm until every open route has passed a signal."""
        exits = (network.lanes[link.to_lane] for link in network.signals[source].links)
        # Entries are (distance to the edge's end, whether the route passed a signal, edge id).
        heap = sorted({(lane.length_m, False, lane.edge_id) for lane in exits})
        visited_edges, visited_signals, direct_count = set(), {source}, len(heap)
        while direct_count:
            distance_m, has_passed_signal, edge_id = heapq.heappop(heap)
            direct_count -= not has_passed_signal
            if edge_id in visited_edges:
                continue
            visited_edges.add(edge_id)
            if (signal := signal_by_incoming_edge.get(edge_id)) is not None:
                if signal not in visited_signals and not has_passed_signal:
                    yield SignalConnection(source, signal, distance_m)
                visited_signals.add(signal)
                has_passed_signal = True
            for next_id in successors.get(edge_id, ()):
                heapq.heappush(heap, (distance_m + lengths_m[next_id], has_passed_signal, next_id))
                direct_count += not has_passed_signal

    sources = range(len(network.signals))
    return tuple(sorted(pair for source in sources for pair in search_downstream(source)))
