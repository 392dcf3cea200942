"""The record of one episode, as a dataset stores it."""

from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from tsc.network.road_network import Network
from tsc.simulator import ObservationFeatures, create_zero_features


class Episode(NamedTuple):
    """Decision t observed `readings[t]`, applied `phases[t]` and incurred `costs[t]`.

    The last three fields are None under the paper's protocol. The names and the order of the
    fields are part of the dataset format.
    """

    seed: int
    readings: Float[np.ndarray, "observations 2 network_lanes"]  # observations = decisions + 1
    phases: Int[np.ndarray, "decisions signals"]
    costs: Float[np.ndarray, "decisions signals"]  # waiting time at the end, in vehicle-seconds
    sensed: ObservationFeatures | None = None  # one for each observation
    delays_s: Float[np.ndarray, "decisions zones"] | None = None
    passed: Float[np.ndarray, "decisions zones"] | None = None  # outflow, in vehicles


def create_empty_episode(network: Network, decision_count: int, has_zones: bool) -> Episode:
    """Returns an episode of zeros, with the shapes and dtypes of a recorded one."""
    (signal_count, phase_count), zone_count = network.phase_mask.shape, len(network.service)
    readings = np.zeros((decision_count + 1, 2, len(network.lanes)), np.float32)
    phases = np.zeros((decision_count, signal_count), np.int32)
    episode = Episode(0, readings, phases, phases.astype(np.float32))
    if not has_zones:
        return episode
    features = create_zero_features(zone_count, signal_count, phase_count, decision_count + 1)
    zone_zeros = np.zeros((decision_count, zone_count), np.float32)
    return episode._replace(sensed=features, delays_s=zone_zeros, passed=zone_zeros)


def summarize_zone_delay(episodes: Iterable[Episode]) -> dict[str, float]:
    """Returns the metric `zone_delay_h`, the mean total of `delays_s`, if the episodes have it."""
    delays_s = [episode.delays_s.sum() for episode in episodes if episode.delays_s is not None]
    return {"zone_delay_h": fmean(delays_s) / 3600} if delays_s else {}
