"""Finds the vehicles next to a position without sorting.

Lanes are divided into cells that are shorter than any vehicle, so a cell holds at most one
front bumper. One bit per cell says whether it does, and a search counts zero bits in two words.
It therefore reaches 32 to 64 cells far, which is 130 to 300 m if the shortest vehicle is a car.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, UInt32

from tsc.arrays import Array
from tsc.jaxsim.indexing import materialize, scatter_add, scatter_set, take
from tsc.jaxsim.records import CELLS_PER_WORD, CellArrays, PathArrays
from tsc.jaxsim.traffic.slots import NO_SLOT, take_slots

_WORD_SHIFT, _LAST_BIT = 5, CELLS_PER_WORD - 1


class Occupancy(NamedTuple):
    """The vehicles in the cells of all lanes."""

    words: UInt32[Array, " words"]
    slots: Int[Array, " cells"]  # arbitrary where the cell's bit is 0, so it is never cleared


def create_cell_slots(cells: CellArrays) -> Int[Array, " cells"]:
    """Returns a buffer for `Occupancy.slots`."""
    return jnp.zeros(len(cells.empty_words) * CELLS_PER_WORD, jnp.int32)


def compute_cells(
    cells: CellArrays, path: PathArrays, position_m: Float[Array, " rows"]
) -> Int[Array, " rows"]:
    """Returns the cell of a position on the lane of `path`."""
    return path.first_cell + (position_m / cells.length_m).astype(jnp.int32)


def fill_cells(
    cells: CellArrays,
    cell_slots: Int[Array, " cells"],
    cell: Int[Array, " slots"],
    is_present: Bool[Array, " slots"],
) -> Occupancy:
    """Returns the occupancy with each slot that `is_present` in its `cell`."""
    bit = jnp.uint32(1) << (cell & _LAST_BIT).astype(jnp.uint32)
    return Occupancy(
        scatter_add(cells.empty_words, cell >> _WORD_SHIFT, bit, is_present),
        scatter_set(cell_slots, cell, jnp.arange(len(cell)), is_present),
    )


def find_next_slot(
    occupancy: Occupancy, min_cell: Int[Array, " rows"], max_cell: Int[Array, " rows"]
) -> Int[Array, " rows"]:
    """Returns the slot in the first occupied cell of a range, or NO_SLOT."""
    index, shift = min_cell >> _WORD_SHIFT, (min_cell & _LAST_BIT).astype(jnp.uint32)
    near_word = (take(occupancy.words, index) >> shift) << shift
    word = jnp.where(near_word > 0, near_word, take(occupancy.words, index + 1))
    cell = ((index + (near_word == 0)) << _WORD_SHIFT) + _find_highest_bit(word & (~word + 1))
    return _take_slots(occupancy, jnp.where((word > 0) & (cell <= max_cell), cell, -1))


def find_previous_slot(
    occupancy: Occupancy, min_cell: Int[Array, " rows"], max_cell: Int[Array, " rows"]
) -> Int[Array, " rows"]:
    """Returns the slot in the last occupied cell of a range, or NO_SLOT."""
    index, shift = max_cell >> _WORD_SHIFT, (~max_cell & _LAST_BIT).astype(jnp.uint32)
    near_word = (take(occupancy.words, index) << shift) >> shift
    word = jnp.where(near_word > 0, near_word, take(occupancy.words, index - 1))
    cell = ((index - (near_word == 0)) << _WORD_SHIFT) + _find_highest_bit(word)
    return _take_slots(occupancy, jnp.where((word > 0) & (cell >= min_cell), cell, -1))


def _find_highest_bit(word: UInt32[Array, " rows"]) -> Int[Array, " rows"]:
    return _LAST_BIT - jax.lax.clz(word).astype(jnp.int32)


def _take_slots(occupancy: Occupancy, cell: Int[Array, " rows"]) -> Int[Array, " rows"]:
    return materialize(take_slots(occupancy.slots, materialize(cell), NO_SLOT))
