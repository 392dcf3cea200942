"""Padding, and operations whose APIs differ between NumPy and JAX, for code that runs on both.

JAX is imported only for JAX arguments, so simulation workers start without it.
"""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Array = Any  # a NumPy or a JAX array, for jaxtyping annotations
_HOST_TYPES = np.ndarray, np.generic, int, float


def get_namespace(*arrays: Array) -> ModuleType:
    """Returns `jax.numpy` if any argument is a JAX array or tracer, and otherwise `numpy`."""
    for array in arrays:
        if not isinstance(array, _HOST_TYPES):
            return array.__array_namespace__()
    return np


def is_known_false(mask: Array) -> bool:
    """Returns whether `mask` is a NumPy array with no true element, so that work can be skipped.

    It is False for JAX arrays, whose values are unknown while tracing. Skipping must therefore
    never change a result.
    """
    return isinstance(mask, np.ndarray) and not np.count_nonzero(mask)


def segment_sum(values: Array, segment_ids: Array, segment_count: int) -> Array:
    """Returns the floating-point sum of the one-dimensional `values` of each segment."""
    if isinstance(values, np.ndarray) and isinstance(segment_ids, np.ndarray):
        return np.bincount(segment_ids, values, segment_count).astype(float, copy=False)
    sums = get_namespace(values, segment_ids).zeros(segment_count)
    return sums.at[_drop_zeros(values, segment_ids, segment_count)].add(values, mode="drop")


def segment_max(values: Array, segment_ids: Array, segment_count: int) -> Array:
    """Returns the maximum of 0 and the one-dimensional `values` of each segment."""
    xp = get_namespace(values, segment_ids)
    maxima = xp.zeros(segment_count, values.dtype)
    if xp is not np:
        return maxima.at[_drop_zeros(values, segment_ids, segment_count)].max(values, mode="drop")
    np.maximum.at(maxima, segment_ids, values)
    return maxima


def _drop_zeros(values: Array, segment_ids: Array, segment_count: int) -> Array:
    """Padding rows share one segment, so updating it for each of them would serialize a scatter.

    A value of 0 therefore has no gradient.
    """
    return get_namespace(values, segment_ids).where(values == 0, segment_count, segment_ids)


def find_bins(edges: np.ndarray, values: Array) -> Array:
    """Returns the number of sorted `edges` that are at most each value. On JAX it has no loop."""
    if get_namespace(values) is np:
        return edges.searchsorted(values, side="right")
    return sum((values >= edge).astype(int) for edge in edges.tolist())


def pad_array(array: ArrayLike, *sizes: int, padding_value: int = 0) -> np.ndarray:
    """Returns `array` on the host, padded at the end of its first axes to the given `sizes`."""
    array = np.asarray(array)
    padded = np.full(sizes + array.shape[len(sizes) :], padding_value, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def stack_padded(arrays: Sequence[np.ndarray], padding_value: int = 0) -> np.ndarray:
    """Stacks arrays of one rank, each padded at the end of every axis to the largest shape."""
    shape = tuple(map(max, zip(*(array.shape for array in arrays), strict=True)))
    return np.stack([pad_array(array, *shape, padding_value=padding_value) for array in arrays])


def while_loop[State](
    condition: Callable[[State], Array], body: Callable[[State], State], state: State
) -> State:
    """`jax.lax.while_loop`, or a Python loop for as long as `condition` returns NumPy values."""
    while get_namespace(is_running := condition(state)) is np:
        if not is_running:
            return state
        state = body(state)
    import jax

    return jax.lax.while_loop(condition, body, state)
