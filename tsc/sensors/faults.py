"""Detector faults, for training and testing a controller's robustness."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from tsc.arrays import Array, get_namespace
from tsc.zones import CHANNELS, MISSING, QUEUED

_LOG_GAIN_STD = 0.5


class FaultConfig(NamedTuple):
    """The probabilities of `config.faults`."""

    dead: float = 0.0  # that a detector fails for the entire episode
    missing: float = 0.0  # that one reading is dropped
    noisy: float = 0.0  # that one reading has random gains and a false detection


NO_FAULTS = FaultConfig()


class DetectorNoise(NamedTuple):
    """The faults of each zone's detector at one instant."""

    is_missing: Bool[Array, " zones"]
    gains: Float[Array, "zones channels"]  # multiplicative; 0 where the reading is missing
    false_detections: Float[Array, "zones channels"]  # additive

    @property
    def scalar_gain(self) -> Float[Array, " zones"]:
        """The gain for readings that have one value per zone."""
        return self.gains[:, 0]


def build_dropout_noise(is_missing: Bool[Array, " zones"]) -> DetectorNoise:
    """Returns noise that removes the readings where `is_missing` is true, and alters no others."""
    xp = get_namespace(is_missing)
    gains = xp.repeat(~is_missing[:, None], CHANNELS, axis=1).astype(xp.float32)
    return DetectorNoise(is_missing, gains, xp.zeros_like(gains))


def sample_detector_noise(
    faults: FaultConfig, zone_count: int, seed: int, time_ms: int
) -> DetectorNoise:
    """Samples the noise at one instant, on the host.

    The result depends only on the arguments, so all controllers are subject to the same faults.

    Args:
        faults: The probability of each kind of fault.
        zone_count: Number of detectors.
        seed: Seed of the episode, which alone determines the dead detectors.
        time_ms: Simulation time.
    """
    is_dead = np.random.default_rng([seed, 0]).random(zone_count) < faults.dead
    rng = np.random.default_rng([seed, 1, time_ms])
    uniform = rng.random(zone_count)
    noise = build_dropout_noise(is_dead | (uniform < faults.missing))
    noisy_zones = np.flatnonzero(~noise.is_missing & (uniform >= 1 - faults.noisy))
    noise.gains[noisy_zones] = rng.lognormal(0, _LOG_GAIN_STD, (len(noisy_zones), CHANNELS))
    channels = rng.integers(QUEUED.start, QUEUED.stop, len(noisy_zones))
    noise.false_detections[noisy_zones, channels] = 1
    return noise


def apply_faults(
    zone_features: Float[Array, "zones channels"], noise: DetectorNoise
) -> Float[Array, "zones channels"]:
    """Returns zone_features * gains + false_detections, with the `MISSING` channel set."""
    xp = get_namespace(zone_features, noise.gains)
    noisy_features = zone_features * noise.gains + noise.false_detections
    return xp.where(np.arange(CHANNELS) == MISSING, noise.is_missing[:, None], noisy_features)
