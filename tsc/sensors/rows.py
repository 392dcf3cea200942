"""Operations on tables with a variable number of valid rows.

JAX needs fixed shapes, so its tables contain padding rows. On NumPy these rows are removed, which
is faster. Callers mask the padding rows, and so get the same result on both.
"""

from functools import reduce
from operator import or_
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from tsc.arrays import Array, get_namespace

PADDING_KEY = -1


def select_candidate_rows(is_valid: Bool[Array, " rows"]) -> Int[Array, " candidates"]:
    """Returns the indices of the valid rows on NumPy, and of all rows on JAX."""
    xp = get_namespace(is_valid)
    return is_valid.nonzero()[0] if xp is np else xp.arange(len(is_valid))


def compact_rows[Table: tuple](
    table: Table, is_valid: Bool[Array, " rows"], capacity: int
) -> Table:
    """Returns the valid rows on NumPy, and `capacity` rows, the valid ones first, on JAX.

    Args:
        table: A named tuple of columns, each of shape (rows,).
        is_valid: False for padding rows.
        capacity: Row count of the result on JAX. Valid rows beyond it are dropped.
    """
    xp = get_namespace(is_valid)
    indices: Any = is_valid if xp is np else xp.argsort(~is_valid, stable=True)[:capacity]
    return type(table)(*(column[indices] for column in table))


def contains_keys(
    keys: Int[Array, " rows"], queries: Int[Array, " n"], slot_count: int | None = None
) -> Bool[Array, " n"]:
    """Returns whether each query occurs in `keys`, by binary search.

    If `slot_count` is set, both arrays consist of that many equal blocks, and a query is compared
    only with the keys of its block.
    """
    if slot_count:
        queries, columns = queries.reshape(slot_count, -1), keys.reshape(slot_count, -1, 1)
        return reduce(or_, (queries == columns[:, i] for i in range(columns.shape[1]))).ravel()
    keys = get_namespace(keys).sort(keys)
    return keys.searchsorted(queries, side="right") > keys.searchsorted(queries)


def look_up_values(
    keys: Int[Array, " rows"],
    values: Float[Array, " rows"],
    queries: Int[Array, " n"],
    slot_count: int | None = None,
) -> Float[Array, " n"]:
    """Returns the value of the row whose key equals each query, or 0 if there is no such row.

    If `slot_count` is set, `queries` has a block for each row, and can match only that row.
    """
    xp = get_namespace(keys, queries)
    if slot_count:
        return xp.where(
            queries.reshape(slot_count, -1) == keys[:, None], values[:, None], 0
        ).ravel()
    if not len(keys):
        return xp.zeros(len(queries))
    order = keys.argsort()
    indices = order[xp.minimum(keys[order].searchsorted(queries), len(keys) - 1)]
    return values[indices] * (keys[indices] == queries)
