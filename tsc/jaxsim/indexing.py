"""Gathers and scatters that are fast on a CPU, where they dominate a simulation step.

XLA for CPUs repeats cheap arithmetic in every consumer, and does not vectorize the arithmetic that
it fuses with a gather. The functions here are inlined only after its fusion pass.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Int

from tsc.arrays import Array

_IN_RANGE = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
_DROP = {"mode": "drop", "wrap_negative_indices": False}
_prevent_fusion = partial(jax.jit, inline=jax.Inline.XLA_LATE)


def materialize[Tree](tree: Tree) -> Tree:
    """Returns `tree`, whose arrays are then computed once however many operations read them."""
    return jax.tree.map(_materialize_array, tree)


@_prevent_fusion
def _materialize_array(array: Array) -> Array:
    return jax.lax.optimization_barrier(array)


@_prevent_fusion
def take(array: Array, indices: Int[Array, "*shape"]) -> Array:
    """Returns `array[indices]`. An index out of range gives an arbitrary element."""
    return array.at[indices].get(mode="clip", wrap_negative_indices=False)


@_prevent_fusion
def take_columns(array: Array, indices: Int[Array, " rows"]) -> Array:
    """Returns `array[indices].T`, so that each column is contiguous. Indices must be in range."""
    column_count = array.shape[1]
    flat_indices = indices * column_count + jnp.arange(column_count)[:, None]
    return array.ravel().at[flat_indices].get(**_IN_RANGE)


@_prevent_fusion
def take_elements(array: Array, row: Int[Array, " rows"], column: Int[Array, " rows"]) -> Array:
    """Returns `array[row, column]`. The indices must be in range."""
    return array.ravel().at[row * array.shape[1] + column].get(**_IN_RANGE)


def take_rows[Table: tuple](table: Table, indices: Int[Array, " rows"]) -> Table:
    """Returns the rows `indices` of each column of a named tuple. Unused columns cost nothing."""
    return type(table)(*(take(column, indices) for column in table))


def scatter_min(target: Array, indices: Int[Array, " rows"], values: Array, mask: Array) -> Array:
    """Returns `target` with `target[indices] = min(target[indices], values)` where `mask`."""
    return target.at[_mask_indices(indices, mask)].min(materialize(values), **_DROP)


def scatter_add(target: Array, indices: Int[Array, " rows"], values: Array, mask: Array) -> Array:
    """Returns `target` with `target[indices] += values` where `mask`."""
    return target.at[_mask_indices(indices, mask)].add(materialize(values), **_DROP)


def scatter_set(target: Array, indices: Int[Array, " rows"], values: Array, mask: Array) -> Array:
    """Returns `target` with `target[indices] = values` where `mask`. Those indices must differ."""
    return target.at[_mask_indices(indices, mask)].set(materialize(values), **_DROP)


def _mask_indices(indices: Int[Array, " rows"], mask: Array) -> Int[Array, " rows"]:
    """Dropping a row is faster than writing to a dummy element, which serializes the writes."""
    return materialize(jnp.where(mask, indices, -1))
