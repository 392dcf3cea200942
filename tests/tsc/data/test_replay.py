import jax
import numpy as np
import pytest

from tsc.data.replay import (
    Trajectory,
    add_episodes,
    build_replay_buffer,
    get_transition,
    get_transitions,
    sample_indices,
)


def build_numbered_trajectory(episode_index, decision_count=4):
    """Every value is 100 * episode_index + the index of the decision."""
    values = (100 * episode_index + np.arange(decision_count + 1)).astype(np.float32)
    readings = np.broadcast_to(values[:, None, None], (decision_count + 1, 2, 1))
    return Trajectory(readings, values[:-1, None].astype(np.int32), values[:-1, None])


@pytest.fixture
def buffer():
    buffer = build_replay_buffer(5, [build_numbered_trajectory(1)])
    return add_episodes(buffer, map(build_numbered_trajectory, (2, 3)))


@pytest.mark.parametrize(
    ("start", "expected_costs", "expected_final_state"),
    [(0, [200, 201, 202], 203), (1, [201, 202, 203], 204), (2, [202, 203], 204), (3, [203], 204)],
)
def test_transition_is_truncated_at_episode_end(
    buffer, start, expected_costs, expected_final_state
):
    transition = get_transition(buffer, 1, start, k=3)
    assert transition.states[0, 0] == transition.phases[0] == 200 + start
    assert transition.costs[: transition.step_count, 0].tolist() == expected_costs
    assert transition.final_states[0, 0] == expected_final_state


def test_sampling_is_uniform_over_stored_decisions_and_skips_unused_capacity(buffer):
    batch = get_transitions(buffer, sample_indices(buffer, jax.random.key(0), 6000), k=3)
    values, counts = np.unique(batch.phases, return_counts=True)
    assert values.tolist() == [100 * episode + t for episode in (1, 2, 3) for t in range(4)]
    assert counts.min() > 400
    assert (batch.final_states[:, 0, 0] // 100 == batch.states[:, 0, 0] // 100).all()


def test_full_buffer_overwrites_oldest_episodes(buffer):
    buffer = add_episodes(buffer, map(build_numbered_trajectory, (4, 5, 6, 7)))
    assert buffer.costs[:, 0, 0].tolist() == [600, 700, 300, 400, 500]
    assert sample_indices(buffer, jax.random.key(0), 1000).max() == 5 * 4 - 1
