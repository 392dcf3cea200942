"""Which episodes each round of online training collects, and in which simulator."""

import math
from typing import Any, NamedTuple, Self

from ml_collections import ConfigDict

from tsc.config import compute_replay_seeds


class Schedule(NamedTuple):
    """A round collects `round_episodes` episodes if it is in `collecting_rounds`, then updates.

    Attributes:
        round_count: Number of rounds.
        round_updates: Updates per round.
        round_episodes: Episodes per collecting round.
        seeds: The seeds of the initial episodes, followed by those of each collecting round.
        collecting_rounds: It starts at 0 if there are no initial episodes, and otherwise at 1.
        first_sumo_round: Earlier rounds collect in the JAX simulator.
        capacity: The number of latest episodes that the buffer holds.
        exploration: Probability of a random phase in an off-policy algorithm's episodes.
    """

    round_count: int
    round_updates: int
    round_episodes: int
    seeds: range
    collecting_rounds: range
    first_sumo_round: int
    capacity: int
    exploration: float

    @classmethod
    def from_config(cls, config: ConfigDict, is_on_policy: bool) -> Self:
        """Returns the schedule of a config for which `tsc.config.is_online` is true."""
        replay, seeds = config.replay, compute_replay_seeds(config)
        round_count = config.nfqi.updates // config.nfqi.round_updates
        first_round = min(replay.episodes, 1)
        collecting_count = (len(seeds) - replay.episodes) // replay.round_episodes
        capacity = replay.round_episodes if is_on_policy else replay.capacity or len(seeds)
        return cls(
            round_count,
            config.nfqi.round_updates,
            replay.round_episodes,
            seeds,
            range(first_round, first_round + collecting_count),
            round_count - config.jax.sumo_rounds if config.simulator == "jax" else 0,
            min(capacity, len(seeds)),
            0.0 if is_on_policy else replay.round_exploration,
        )

    @property
    def initial_episode_count(self) -> int:
        """The number of episodes that `replay.controller` collects."""
        return len(self.seeds) - len(self.collecting_rounds) * self.round_episodes

    @property
    def buffered_round_count(self) -> int:
        """The number of collecting rounds whose episodes the buffer can hold at least in part."""
        return min(math.ceil(self.capacity / self.round_episodes), len(self.collecting_rounds))

    def count_earlier_episodes(self, round_index: Any) -> Any:
        """Returns the number of episodes before a collecting round, whose index may be traced."""
        earlier_rounds = round_index - self.collecting_rounds.start
        return self.initial_episode_count + earlier_rounds * self.round_episodes

    def count_episodes(self, completed_rounds: int) -> int:
        """Returns the number of episodes that one or more completed rounds have used."""
        return self.count_earlier_episodes(min(completed_rounds, self.collecting_rounds.stop))

    def get_seeds(self, round_index: int) -> range:
        """Returns the seeds of a collecting round."""
        return self.seeds[self.count_earlier_episodes(round_index) :][: self.round_episodes]

    def list_buffered_rounds(self, completed_rounds: int) -> range:
        """Returns the rounds whose episodes are in the buffer after `completed_rounds` rounds."""
        stop = min(completed_rounds, self.collecting_rounds.stop)
        return range(max(stop - self.buffered_round_count, self.collecting_rounds.start), stop)
