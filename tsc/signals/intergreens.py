"""Durations of phase transitions, and the maximum red that they make feasible."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from tsc.network.road_network import Signal
from tsc.signals.clearances import Clearances, compute_clearances
from tsc.signals.colors import encode_states, find_clearing_links, find_starting_links
from tsc.signals.minimum_green import compute_min_greens_ms
from tsc.signals.timing import (
    Timing,
    compute_base_min_green_ms,
    count_steps,
    round_up_to_step_ms,
    to_milliseconds,
)


class WorstCaseDurations(NamedTuple):
    """Upper bounds for one signal. Matrices are indexed by (current phase, requested phase)."""

    intergreen_ms: Int[np.ndarray, "phases phases"]  # from the request to the green
    service_ms: Int[np.ndarray, "phases phases"]  # to the first decision after the minimum green
    cycle_ms: int  # the service of every program phase, plus the longest service
    max_red_ms: int  # `timing.max_red_s`, or the shortest feasible limit if that is longer


def compute_intergreens_s(signal: Signal, timing: Timing) -> Float[np.ndarray, "phases phases"]:
    """Returns the time from a request to its green, by (current phase, requested phase).

    It assumes that no link is still clearing from an earlier transition.
    """
    return _compute_intergreens_s(signal, compute_clearances(signal, timing))


def compute_max_red_s(signal: Signal, timing: Timing, step_ms: int) -> float:
    """Returns the maximum red that `signal` enforces, or infinity if `timing.max_red_s` is 0."""
    if not timing.max_red_s:
        return math.inf
    clearances = compute_clearances(signal, timing)
    min_greens_ms = compute_min_greens_ms(signal, timing, step_ms)
    durations = compute_worst_case_durations(signal, timing, step_ms, clearances, min_greens_ms)
    return durations.max_red_ms / 1000


def compute_worst_case_durations(
    signal: Signal,
    timing: Timing,
    step_ms: int,
    clearances: Clearances,
    min_greens_ms: Int[np.ndarray, "previous_phases phases"],
) -> WorstCaseDurations:
    """Returns durations that include residual clearances and the full red extension.

    Args:
        signal: The signal.
        timing: The timing rules.
        step_ms: The simulation step, to which each interval is rounded up.
        clearances: The result of `compute_clearances`.
        min_greens_ms: The result of `compute_min_greens_ms`.
    """
    decision_ms, phase_count = to_milliseconds(timing.decision_s), len(signal.program_phases)
    base_green_ms = compute_base_min_green_ms(timing, step_ms)

    def round_to_decisions_ms(durations_ms: np.ndarray) -> np.ndarray:
        return decision_ms * count_steps(durations_ms / 1000, decision_ms)

    def compute_cycle_ms(service_ms: np.ndarray) -> int:
        return int(service_ms[:phase_count].sum() + service_ms.max())

    intergreen_ms = _compute_max_intergreens_ms(signal, timing, step_ms, clearances)
    max_intergreen_ms = intergreen_ms.max(axis=0)
    max_service_ms = round_to_decisions_ms(max_intergreen_ms + min_greens_ms[-1])
    # The longest unavoidable wait: an initial all-red, the service of one phase with its crossings
    # red and of every other program phase, and the intergreen of the waiting link's phase.
    unavoidable_wait_ms = (
        base_green_ms
        + max_service_ms[phase_count:].max(initial=0)
        + max_service_ms[:phase_count].sum()
        - (max_service_ms - max_intergreen_ms)[:phase_count].min()
    )
    min_cycle_ms = compute_cycle_ms(round_to_decisions_ms(max_intergreen_ms + base_green_ms))
    return WorstCaseDurations(
        intergreen_ms=intergreen_ms,
        service_ms=round_to_decisions_ms(intergreen_ms + min_greens_ms[:-1]),
        cycle_ms=compute_cycle_ms(max_service_ms),
        max_red_ms=max(to_milliseconds(timing.max_red_s), min_cycle_ms, int(unavoidable_wait_ms)),
    )


def _compute_max_intergreens_ms(
    signal: Signal, timing: Timing, step_ms: int, clearances: Clearances
) -> Int[np.ndarray, "phases phases"]:
    def round_to_steps_s(durations_s: ArrayLike) -> np.ndarray:
        return step_ms * count_steps(durations_s, step_ms) / 1000

    rounded = replace(
        clearances,
        yellow_s=round_to_steps_s(clearances.yellow_s),
        red_s=round_to_steps_s(clearances.red_s),
        red_amber_s=round_to_steps_s(clearances.red_amber_s),
        min_intergreen_s=float(round_to_steps_s(clearances.min_intergreen_s)),
    )
    red_ms = step_ms * count_steps(clearances.red_s, step_ms)
    base_green_ms = compute_base_min_green_ms(timing, step_ms)
    residual_ms = (red_ms - red_ms[:, None]).max(axis=-1) - base_green_ms
    intergreen_ms = step_ms * count_steps(_compute_intergreens_s(signal, rounded), step_ms)
    extension_ms = round_up_to_step_ms(timing.extension_s, step_ms)
    return np.maximum(intergreen_ms, residual_ms) + extension_ms


def _compute_intergreens_s(
    signal: Signal, clearances: Clearances
) -> Float[np.ndarray, "phases phases"]:
    new_colors = encode_states(signal.phases, signal.link_count)
    old_colors = new_colors[:, None]
    is_clearing = find_clearing_links(
        old_colors, new_colors, clearances.clears_before_yielding, clearances.clears_unsignalized
    )
    durations_s = np.maximum(
        is_clearing * (clearances.yellow_s + clearances.red_s),
        find_starting_links(old_colors, new_colors, is_clearing) * clearances.red_amber_s,
    )
    intergreens_s = durations_s.max(axis=-1, initial=clearances.min_intergreen_s)
    np.fill_diagonal(intergreens_s, 0)
    return intergreens_s
