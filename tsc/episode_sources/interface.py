"""The interface through which an experiment collects episodes and evaluates controllers."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from tsc.controllers.interface import ControllerFactory
from tsc.data.dataset import Dataset


@runtime_checkable
class EpisodeSource(Protocol):
    """A simulator that maps a seed to an episode.

    It takes controller factories, because the road network and timing can depend on the seed.

    Attributes:
        is_asynchronous: Whether the episodes that are added after a round are collected during
            that round's updates, with its initial parameters. Otherwise they are collected after
            the round, with its final parameters.
    """

    is_asynchronous: bool

    def start_collection(
        self,
        create_controller: ControllerFactory,
        seeds: Sequence[int],
        exploration: float,
        directory: Path,
        round_number: int,
    ) -> Iterable[None]:
        """Starts to collect the episodes that are not stored yet.

        Args:
            create_controller: Creates the behavior policy.
            seeds: One seed per episode.
            exploration: Probability that a signal's decision is replaced by a random phase.
            directory: The parent directory of every round's datasets.
            round_number: The number of rounds that precede the use of these episodes.

        Returns:
            An iterable that is exhausted when every episode is stored.
        """
        ...

    def open_datasets(
        self, seeds: Sequence[int], directory: Path, round_number: int
    ) -> list[Dataset]:
        """Returns the datasets that `start_collection` stored for these arguments."""
        ...

    def compare_controllers(
        self, factories: Mapping[str, ControllerFactory], seeds: Sequence[int]
    ) -> dict[str, dict]:
        """Returns the metrics of each controller by name, as `tsc.compare` does."""
        ...
