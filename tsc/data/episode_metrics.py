"""The metrics that a simulator reports for one evaluation episode."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

STUCK_THRESHOLD_S = 300.0  # SUMO's default `time-to-teleport`


class TripStatistics(NamedTuple):
    """Statistics of one episode's trips. The field names are JSON keys."""

    delay_s: float  # mean timeLoss + departDelay of every vehicle that was due to depart
    travel_time_s: float  # mean trip duration of the departed vehicles, finished or not
    stops: float  # mean halt count of the departed vehicles
    throughput: int  # vehicles that arrived
    unfinished: int  # vehicles that departed and did not arrive
    never_inserted: int  # vehicles that were due and did not depart
    teleports: int
    collisions: int
    stuck: int = 0  # vehicles halted for at least STUCK_THRESHOLD_S at the end of the episode
    jam_teleports: int = 0  # teleports after a timeout: in a jam, yielding or in a wrong lane
    pedestrians: int = 0
    pedestrian_wait_s: float = 0.0  # mean waiting time of a pedestrian

    @property
    def is_gridlocked(self) -> bool:
        """Whether any vehicle was stuck at the end, or was teleported after a timeout."""
        return bool(self.stuck or self.jam_teleports)


class EpisodeMetrics(NamedTuple):
    """The result of evaluating one controller on one seed."""

    seed: int
    paper_wait_s: Float[np.ndarray, " signals"]  # mean waiting time on each signal's incoming lanes
    trips: TripStatistics
