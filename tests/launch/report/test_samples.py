"""Confidence intervals over training seeds and trials."""

import numpy as np
import pytest
from scipy import stats

from launch.report.samples import estimate_difference, estimate_sample_mean


def test_single_axis_gives_student_t_interval():
    values = [1.0, 4.0, 2.0, 7.0]
    lower, upper = stats.ttest_1samp(values, 0).confidence_interval()
    over_seeds = estimate_sample_mean({seed: [value] for seed, value in enumerate(values)})
    over_trials = estimate_sample_mean({None: values})
    assert over_seeds == over_trials == pytest.approx((3.5, (upper - lower) / 2))
    assert estimate_sample_mean({0: [2.0]}) == (2, None)


def test_identical_seeds_do_not_narrow_the_interval():
    values = [1.0, 4.0, 2.0, 7.0]
    expected = estimate_sample_mean({0: values})
    assert estimate_sample_mean(dict.fromkeys(range(50), values)) == pytest.approx(expected)


def test_difference_pairs_only_common_seeds():
    sample = {0: [11.0], 1: [23.0], 2: [35.0], 9: [0.0]}
    baseline = {2: [30.0], 1: [20.0], 0: [10.0]}
    lower, upper = stats.ttest_rel([11, 23, 35], [10, 20, 30]).confidence_interval()
    assert estimate_difference(sample, baseline) == pytest.approx((3, (upper - lower) / 2))
    assert estimate_difference({0: [1.0]}, {1: [1.0]}) is None


def test_untrained_baseline_pairs_with_every_seed():
    assert estimate_difference({0: [5.0, 9.0], 1: [5.0, 9.0]}, {None: [4.0, 8.0]}) == (1, 0)


@pytest.mark.parametrize(
    ("seed_std", "trial_std", "residual_std"), [(1, 0, 1), (0, 1, 1), (1, 2, 1), (0, 0, 1)]
)
@pytest.mark.parametrize("seed_count", [2, 5])
def test_interval_has_nominal_coverage(seed_std, trial_std, residual_std, seed_count):
    rng = np.random.default_rng(0)

    def is_true_mean_covered():
        values = (
            seed_std * rng.normal(size=(seed_count, 1))
            + trial_std * rng.normal(size=(1, 20))
            + residual_std * rng.normal(size=(seed_count, 20))
        )
        mean, ci95 = estimate_sample_mean(dict(enumerate(values)))
        return abs(mean) <= ci95

    assert np.mean([is_true_mean_covered() for _ in range(1000)]) >= 0.93


def test_two_axis_interval_matches_hand_calculation():
    # The seed means are 2 and 6, and the trial means 3 and 5, so the squared standard errors are
    # 4 and 1. Residuals of ±0.5 contribute 0.25 to both. The t quantile for n = 2 is 12.706.
    expected = (4, 12.706 * (4 + 1 - 0.25) ** 0.5)
    assert estimate_sample_mean({0: [1.5, 2.5], 1: [4.5, 7.5]}) == pytest.approx(expected, rel=1e-4)
