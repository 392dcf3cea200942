"""A signal program as a directed graph of intervals, for shortest-path queries."""

from collections.abc import Collection

import numpy as np
from jaxtyping import Bool, Float

from tsc.network.programs import Program


class ProgramGraph:
    """The intervals that a program can reach from its first, in program order."""

    def __init__(self, program: Program) -> None:
        successors = program.successors
        self.intervals = [program.stages[i] for i in successors]
        self._adjacency = np.array([[j in row for j in successors] for row in successors.values()])

    def find_color(self, colors: Collection[str]) -> Bool[np.ndarray, "intervals links"]:
        """Returns where a link shows one of `colors`."""
        return np.array([[c in colors for c in interval.state] for interval in self.intervals])

    def find_in_predecessor(
        self, condition: Bool[np.ndarray, "intervals *columns"]
    ) -> Bool[np.ndarray, "intervals *columns"]:
        """Returns where `condition` is true in any interval that can directly precede."""
        return self._adjacency.T @ condition

    def compute_shortest_paths_s(
        self, durations_s: Float[np.ndarray, " intervals"]
    ) -> Float[np.ndarray, "intervals intervals"]:
        """Returns the minimum time from each interval's start to each other's (Floyd-Warshall)."""
        paths_s = np.where(self._adjacency, durations_s[:, None], np.inf)
        np.fill_diagonal(paths_s, 0)
        for via in range(len(paths_s)):
            paths_s = np.minimum(paths_s, paths_s[:, [via]] + paths_s[[via]])
        return paths_s

    def compute_times_until_s(
        self,
        condition: Bool[np.ndarray, "intervals columns"],
        durations_s: Float[np.ndarray, " intervals"],
    ) -> Float[np.ndarray, "intervals columns"]:
        """Returns the minimum time from each interval's start until `condition` is true."""
        paths_s = self.compute_shortest_paths_s(durations_s)
        return np.where(condition, paths_s[:, :, None], np.inf).min(axis=1)

    def compute_longest_runs_s(
        self,
        condition: Bool[np.ndarray, "intervals links"],
        durations_s: Float[np.ndarray, " intervals"],
    ) -> Float[np.ndarray, " links"]:
        """Returns each link's longest run of consecutive intervals in which `condition` is true.

        A run ends by the shortest branch of the program. A run that never ends counts as 0.
        """
        runs_s = self.compute_times_until_s(~condition, durations_s)
        return runs_s.max(axis=0, where=np.isfinite(runs_s), initial=0)
