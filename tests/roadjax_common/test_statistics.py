import numpy as np
import pytest

from roadjax_common.statistics import estimate_mean


@pytest.mark.parametrize("shape", [(5,), (1, 5), (5, 1)])
def test_one_axis_gives_student_interval(shape):
    estimate = estimate_mean(np.reshape([1, 2, 3, 4, 5], shape))
    assert estimate.mean == 3
    assert estimate.ci95 == pytest.approx(2.776 * np.sqrt(2.5 / 5), abs=1e-3)


def test_single_value_has_no_interval():
    assert estimate_mean([7]) == (7, None)


def test_constant_values_have_zero_width_interval():
    assert estimate_mean([[2, 2], [2, 2]]) == (2, 0)


def test_two_axes_count_residual_variance_once():
    # Variance of the mean: 9 from the rows, 4 from the columns, and each includes a residual of 1.
    estimate = estimate_mean([[0, 2], [4, 10]])
    assert estimate.mean == 4
    assert estimate.ci95 == pytest.approx(12.706 * np.sqrt(9 + 4 - 1), abs=1e-2)
