"""Means and paired differences of samples that are indexed by training seed and by trial."""

from collections.abc import Mapping, Sequence

import numpy as np

from roadjax_common.statistics import Estimate, estimate_mean

# For each training seed, the values on the same trials (such as evaluation episodes).
# A baseline that is not trained has the single seed None.
Sample = Mapping[int | None, Sequence[float]]
SamplesByName = Mapping[str, Sample]  # by variant or baseline controller


def estimate_sample_mean(sample: Sample) -> Estimate | None:
    """Returns the mean with a 95% interval over seeds and trials, or None if `sample` is empty."""
    return estimate_mean(np.array(list(sample.values()), float)) if sample else None


def estimate_means(samples: SamplesByName) -> dict[str, Estimate]:
    """Returns the estimated mean of each non-empty sample."""
    return {
        name: estimate
        for name, sample in samples.items()
        if (estimate := estimate_sample_mean(sample))
    }


def estimate_difference(sample: Sample, baseline: Sample) -> Estimate | None:
    """Returns the mean of `sample - baseline`, paired by seed and by trial.

    The seed None pairs with every seed. The result is None if no seed is in both samples.
    """
    if None in sample:
        sample = dict.fromkeys(baseline, sample[None])
    if None in baseline:
        baseline = dict.fromkeys(sample, baseline[None])
    common_seeds = [seed for seed in sample if seed in baseline]
    return estimate_sample_mean(
        {seed: np.subtract(sample[seed], baseline[seed]).tolist() for seed in common_seeds}
    )


def estimate_differences(samples: SamplesByName, baseline: str) -> dict[str, Estimate | None]:
    """Returns each other sample's paired difference from `samples[baseline]`, if that exists."""
    if baseline not in samples:
        return {}
    return {
        name: estimate_difference(sample, samples[baseline])
        for name, sample in samples.items()
        if name != baseline
    }
