"""Means with 95% confidence intervals."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Estimate(NamedTuple):
    """A mean and its 95% confidence interval. The field names are JSON keys."""

    mean: float
    ci95: float | None  # half-width of the interval; None for a single value


def estimate_mean(values: ArrayLike) -> Estimate:
    """Returns the mean of `values`, with its 95% confidence interval.

    If one axis has several entries, it is Student's t interval. If both do, they are crossed random
    effects, and their t quantiles are weighted by variance (Cochran and Cox).

    Args:
        values: Shape [episode_count], or [seed_count, episode_count] for several training seeds
            evaluated on the same episodes.
    """
    from scipy.special import stdtrit  # deferred, so that `--help` and workers do not load SciPy

    sample = np.atleast_2d(np.asarray(values, float))
    mean = float(sample.mean())
    axes = [axis for axis in (0, 1) if sample.shape[axis] > 1]
    if not axes:
        return Estimate(mean, None)
    counts = np.array([sample.shape[axis] for axis in axes])
    variances = np.array([sample.mean(1 - axis).var(ddof=1) for axis in axes]) / counts
    if not variances.any():
        return Estimate(mean, 0.0)
    quantile = np.average(stdtrit(counts - 1, 0.975), weights=variances)
    residual_variance = 0.0
    if len(axes) == 2:  # both `variances` include the residual variance, so subtract it once
        residuals = sample - sample.mean(0) - sample.mean(1, keepdims=True) + mean
        mean_square = np.sum(residuals**2) / np.prod(counts - 1)
        residual_variance = min(mean_square / sample.size, variances.min())
    return Estimate(mean, float(quantile * np.sqrt(variances.sum() - residual_variance)))
