import numpy as np

import tsc
from tests.helpers import TIMING, build_toy_network
from tsc.evaluation.tuning import (
    FixedTimePlan,
    build_programs,
    create_tuned_controller,
    search_plan,
)


def test_plan_changes_only_greens_and_offsets():
    plan = FixedTimePlan(greens_s=((7, 8), (1, 2, 3)), offsets_s=(0, 4))
    first, second = build_programs(plan, build_toy_network())
    intervals = [(interval.state, interval.duration_s) for interval in first.stages]
    assert intervals == [("GGr", 7), ("yyr", 3), ("rrG", 8), ("rry", 3)]
    assert (second.cycle_s, second.offset_s) == (15, 4)


def test_search_finds_known_optimum_subject_to_minimum_green(simulator):
    def compute_distance(plan):
        green_distance_s = np.abs(np.subtract(plan.greens_s, [9, 1, 7, 4])).sum()
        return green_distance_s + 0.1 * abs(plan.offsets_s[2] - 9)

    plan = search_plan(simulator.network, min_green_s=3, measure_delay_s=compute_distance)
    assert plan.greens_s == ((9, 3, 7, 4),) * 6
    assert abs(plan.offsets_s[2] - 9) <= 1


def test_tuned_plan_has_lower_delay_than_paper_plan_and_is_cached(simulator, tmp_path, monkeypatch):
    controller = create_tuned_controller(simulator, TIMING, [50, 51], tmp_path)
    results = tsc.compare(simulator, [tsc.fixed(simulator.network, TIMING), controller], [0, 1])
    assert results["tuned"]["delay_s"]["mean"] < 0.8 * results["fixed"]["delay_s"]["mean"]
    monkeypatch.delattr(tsc.Simulator, "measure_mean_delay_s")
    assert create_tuned_controller(simulator, TIMING, [50, 51], tmp_path) == controller
