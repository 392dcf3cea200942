"""Statistics of the episode metrics over seeds, in JSON types."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from roadjax_common.statistics import estimate_mean
from tsc.data.episode_metrics import EpisodeMetrics, TripStatistics

_BOOTSTRAP_SAMPLE_COUNT = 2000


def summarize_values(values: Sequence[float] | np.ndarray) -> dict:
    """Returns the `mean` of one value per episode, its `ci95` half-width, and the `values`."""
    sample = np.asarray(values, float)
    return estimate_mean(sample)._asdict() | {"values": sample.tolist()}


def summarize_episodes(episodes: Sequence[EpisodeMetrics], signal_names: Sequence[str]) -> dict:
    """Returns each metric's summary, the worst episode, and the waiting time per intersection.

    Args:
        episodes: The metrics of one controller, one entry per seed.
        signal_names: A name for each entry of `EpisodeMetrics.paper_wait_s`.
    """
    waits_s = np.stack([episode.paper_wait_s for episode in episodes])
    columns = zip(*(episode.trips for episode in episodes), strict=True)
    worst = max(episodes, key=lambda episode: episode.trips.delay_s)
    return {
        "paper_wait_s": _summarize_waits(waits_s),
        **dict(zip(TripStatistics._fields, map(summarize_values, columns), strict=True)),
        "worst": {"seed": int(worst.seed), **worst.trips._asdict()},
        "gridlocked_seeds": [
            int(episode.seed) for episode in episodes if episode.trips.is_gridlocked
        ],
        "intersections": {
            name: _summarize_waits(waits_s[:, [index]]) for index, name in enumerate(signal_names)
        },
    }


def _summarize_waits(waits_s: Float[np.ndarray, "episodes signals"]) -> dict:
    """Takes the mean and the median over episodes, then the mean over signals, as in the paper."""
    episode_count = len(waits_s)
    rng = np.random.default_rng(0)
    indices = rng.integers(episode_count, size=(_BOOTSTRAP_SAMPLE_COUNT, episode_count))
    bootstrap_medians_s = np.median(waits_s[indices], axis=1).mean(axis=1)
    interval_s = np.quantile(bootstrap_medians_s, [0.025, 0.975]).tolist()
    return summarize_values(waits_s.mean(axis=1)) | {
        "median": float(np.median(waits_s, axis=0).mean()),
        "median_interval95": interval_s if episode_count > 1 else None,
    }
