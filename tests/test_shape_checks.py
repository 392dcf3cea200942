import numpy as np
import pytest
from jaxtyping import TypeCheckError

from tsc.signals.colors import find_starting_links, is_green


def test_wrong_dtype_fails_in_tests():
    with pytest.raises(TypeCheckError):
        is_green(np.zeros(3, np.int32))


def test_inconsistent_axis_sizes_fail_in_tests():
    with pytest.raises(TypeCheckError):
        find_starting_links(np.zeros(3, np.uint8), np.zeros(4, np.uint8), np.zeros(3, bool))
