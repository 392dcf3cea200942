import numpy as np
import pytest

from tsc.sensors.rows import PADDING_KEY, contains_keys, look_up_values


@pytest.mark.parametrize("seed", range(5))
def test_matching_by_slot_equals_matching_by_search(seed):
    """Each slot has its own range of keys, since a vehicle keeps its slot."""
    rng, slot_count = np.random.default_rng(seed), 30
    keys, queries = 4 * np.arange(slot_count)[:, None] + rng.integers(4, size=(2, slot_count, 3))
    keys[rng.random(keys.shape) < 0.3] = PADDING_KEY
    expected = contains_keys(keys.ravel(), queries.ravel())
    assert 0 < expected.sum() < expected.size
    np.testing.assert_array_equal(
        contains_keys(keys.ravel(), queries.ravel(), slot_count), expected
    )
    arguments = keys[:, 0], rng.uniform(1, 2, slot_count), queries.ravel()
    np.testing.assert_array_equal(
        look_up_values(*arguments, slot_count), look_up_values(*arguments)
    )
