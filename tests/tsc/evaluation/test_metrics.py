import numpy as np
import pytest

from tsc.data.episode_metrics import EpisodeMetrics, TripStatistics
from tsc.evaluation.metrics import summarize_episodes, summarize_values


def test_summary_has_student_interval():
    summary = summarize_values([1, 2, 3, 4, 5])
    assert summary["mean"] == 3
    assert summary["ci95"] == pytest.approx(2.776 * np.sqrt(2.5 / 5), abs=1e-3)


def test_single_episode_has_no_interval():
    assert summarize_values([7])["ci95"] is None


def test_median_wait_is_taken_per_intersection_and_then_averaged():
    waits_s = np.array([[1.0, 30.0], [2.0, 10.0], [9.0, 20.0]])
    episodes = [
        EpisodeMetrics(seed, row, TripStatistics(10.0 * seed, *[0] * 7))
        for seed, row in enumerate(waits_s)
    ]
    summary = summarize_episodes(episodes, ["P", "Q"])
    assert (summary["paper_wait_s"]["mean"], summary["paper_wait_s"]["median"]) == (12, 11)
    wait = summary["intersections"]["P"]
    assert (wait["mean"], wait["median"], wait["median_interval95"]) == (4, 2, [1, 9])
    assert summary["delay_s"]["values"] == [0, 10, 20]


def test_summary_lists_gridlocked_seeds_and_worst_episode():
    free_flow = TripStatistics(20.0, *[0] * 7)
    trips_by_seed = {
        7: free_flow,
        8: free_flow._replace(delay_s=900.0, unfinished=70, stuck=40),
        9: free_flow._replace(jam_teleports=1),
    }
    episodes = [EpisodeMetrics(seed, np.zeros(1), trips) for seed, trips in trips_by_seed.items()]
    summary = summarize_episodes(episodes, ["P"])
    assert summary["gridlocked_seeds"] == [8, 9]
    assert [summary["worst"][key] for key in ("seed", "delay_s", "unfinished")] == [8, 900, 70]
