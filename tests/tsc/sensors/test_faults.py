import numpy as np
import pytest

import tsc
from tests.helpers import build_config, write_grid_scenario
from tests.tsc.sumo.in_process import open_in_process_simulator
from tsc.sensors.faults import FaultConfig, sample_detector_noise
from tsc.zones import MISSING


def test_faults_have_configured_probabilities_and_only_dead_detectors_persist():
    faults = FaultConfig(dead=0.1, missing=0.2, noisy=0.3)
    samples = [sample_detector_noise(faults, 2000, seed=0, time_ms=5000 * i) for i in range(10)]
    is_missing = np.array([noise.is_missing for noise in samples])
    is_dead = is_missing.all(axis=0)
    false_counts = np.array([noise.false_detections.sum(axis=1) for noise in samples])
    assert is_dead.mean() == pytest.approx(0.1, abs=0.02)
    assert is_missing[:, ~is_dead].mean() == pytest.approx(0.2, abs=0.02)
    assert false_counts[:, ~is_dead].mean() == pytest.approx(0.3, abs=0.02)
    gains = np.array([noise.scalar_gain for noise in samples])
    np.testing.assert_array_equal(gains == 0, is_missing)
    np.testing.assert_array_equal(gains == 1, ~is_missing & (false_counts == 0))


def test_faults_change_observations_and_not_traffic(tmp_path):
    sumocfg, episodes = write_grid_scenario(tmp_path, lanes=1), []
    for probability in (0.0, 0.3):
        config = build_config(scenario=str(sumocfg), faults__missing=probability)
        with open_in_process_simulator(config) as simulator:
            controller = tsc.fixed(simulator.network, simulator.timing)
            episodes += simulator.record_episodes(controller, [0])
    clean, faulty = episodes
    is_missing = faulty.sensed.zones[..., MISSING] == 1
    assert is_missing.mean() == pytest.approx(0.3, abs=0.05)
    assert clean.sensed.zones[is_missing].any()
    assert not faulty.sensed.zones[is_missing][:, :MISSING].any()
    np.testing.assert_array_equal(faulty.sensed.zones[~is_missing], clean.sensed.zones[~is_missing])
    np.testing.assert_array_equal(faulty.passed, clean.passed)
    np.testing.assert_array_equal(faulty.delays_s, clean.delays_s)
