"""Sampling functions for the synthetic generators."""

import numpy as np


def sample_weighted[Value](rng: np.random.Generator, weights: dict[Value, float]) -> Value:
    """Returns a key of `weights`, with probability proportional to its weight."""
    probabilities = np.array(list(weights.values()), float)
    return list(weights)[rng.choice(len(weights), p=probabilities / probabilities.sum())]


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Returns a value in [low, high) whose logarithm is uniformly distributed."""
    return float(low * (high / low) ** rng.random())
