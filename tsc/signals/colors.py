"""Link colors as arrays. A color is the ASCII code of its character in a SUMO state string."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, UInt8

from tsc.arrays import Array, is_known_false

UNKNOWN = 0  # of a signal that has not displayed any state yet
RED, RED_AMBER, YELLOW, STOP, OFF, PERMISSIVE_GREEN, PROTECTED_GREEN = b"ruysogG"
_LOWERCASE_BIT = 0x20


def encode_states(states: Sequence[str], link_count: int) -> UInt8[np.ndarray, "states links"]:
    """Returns the colors of each state, padded with red. An empty state is `UNKNOWN`."""
    text = "".join(state.ljust(link_count, "r" if state else chr(UNKNOWN)) for state in states)
    return np.frombuffer(text.encode(), np.uint8).reshape(len(states), link_count)


def is_green(colors: UInt8[Array, "*shape"]) -> Bool[Array, "*shape"]:
    """Returns where the color is G or g."""
    return (colors | _LOWERCASE_BIT) == PERMISSIVE_GREEN


def is_yellow(colors: UInt8[Array, "*shape"]) -> Bool[Array, "*shape"]:
    """Returns where the color is Y or y."""
    return (colors | _LOWERCASE_BIT) == YELLOW


def find_clearing_links(
    old_colors: UInt8[Array, "*#shape"],
    new_colors: UInt8[Array, "*#shape"],
    clears_before_yielding: Bool[Array, "*#shape"],
    clears_unsignalized: Bool[Array, "*#shape"],
) -> Bool[Array, "*shape"]:
    """Returns the links that need a yellow and a red clearance between two states.

    Args:
        old_colors: Colors before the transition.
        new_colors: Colors after the transition.
        clears_before_yielding: Whether the link needs a clearance from G to g.
        clears_unsignalized: Whether the link needs a clearance from s, o or O to red.
    """
    loses_priority = (old_colors == PROTECTED_GREEN) & (new_colors == PERMISSIVE_GREEN)
    loses_green = is_green(old_colors) & ~is_green(new_colors)
    is_clearing = is_yellow(old_colors) | loses_green | (loses_priority & clears_before_yielding)
    if is_known_false(clears_unsignalized):
        return is_clearing
    is_unsignalized = (old_colors == STOP) | ((old_colors | _LOWERCASE_BIT) == OFF)
    return is_clearing | (is_unsignalized & (new_colors == RED) & clears_unsignalized)


def find_starting_links(
    old_colors: UInt8[Array, "*#shape"],
    new_colors: UInt8[Array, "*#shape"],
    is_clearing: Bool[Array, "*#shape"],
) -> Bool[Array, "*shape"]:
    """Returns the links that turn green after a stop, and so show red-amber if they have one."""
    return is_green(new_colors) & ((old_colors == RED) | (old_colors == STOP) | is_clearing)
