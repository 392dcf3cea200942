import numpy as np
import pytest

import tsc
from tests.helpers import TIMING, build_toy_network
from tests.tsc.sensors.traffic import build_observation
from tsc.controllers.exploration import add_exploration, create_fixed_time_policy

NETWORK = build_toy_network()


def test_fixed_time_policy_requests_phase_at_end_of_each_decision():
    policy = create_fixed_time_policy(NETWORK, (), decision_s=5.0)
    observations = [build_observation(NETWORK, [0, 0], 5.0 * i) for i in range(6)]
    assert [policy(observation)[0] for observation in observations] == [0, 0, 1, 0, 0, 0]


def test_exploration_samples_existing_phases_with_given_probability():
    controller = tsc.Controller("constant", TIMING, lambda _: np.array([0, 0]))
    policy = add_exploration(controller, NETWORK, probability=0.3, seed=1).policy
    observation = build_observation(NETWORK, [0, 0])
    phases = np.array([policy(observation) for _ in range(4000)])
    np.testing.assert_allclose(np.bincount(phases[:, 0]) / 4000, [0.85, 0.15], atol=0.02)
    np.testing.assert_allclose(np.bincount(phases[:, 1]) / 4000, [0.8, 0.1, 0.1], atol=0.02)


def test_exploration_rejects_actuated_programs():
    with pytest.raises(tsc.InputError, match="exploration to 0"):
        add_exploration(tsc.actuated(NETWORK, TIMING), NETWORK, probability=0.3, seed=1)
