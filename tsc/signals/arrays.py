"""The timing of a network's signals as padded arrays, built once on the host.

Durations count simulation steps, since milliseconds overflow int32. A link is a character of a
state string. A connection is a lane-to-lane movement; several can share a link.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt8
from numpy.typing import ArrayLike

from tsc.arrays import Array, stack_padded
from tsc.network.road_network import Network
from tsc.signals.clearances import compute_clearances
from tsc.signals.colors import RED, encode_states, is_green
from tsc.signals.intergreens import WorstCaseDurations, compute_worst_case_durations
from tsc.signals.minimum_green import compute_min_greens_ms
from tsc.signals.timing import Timing, count_steps, to_milliseconds

DISTANT_PAST = -(2**29)  # a step before any episode; sums with durations fit in int32
UNLIMITED = 2**29  # a duration that never elapses
_EXTENSION_INCREMENT_S = 1.0  # between two checks of a junction during a red extension


class MaxRedArrays(NamedTuple):
    """Constants of the maximum red. Padding connections are never red."""

    incoming_lane: Int[Array, "signals connections"]  # an index into `Network.approaches`
    link: Int[Array, "signals connections"]
    is_red: Bool[Array, "signals phases connections"]
    is_served: Bool[Array, "signals phases connections"]
    intergreen_steps: Int[Array, "signals phases phases"]  # as in `WorstCaseDurations`
    service_steps: Int[Array, "signals phases phases"]
    max_red_steps: Int[Array, " signals"]
    safe_wait_steps: Int[Array, " signals"]  # up to this wait, every phase is feasible
    decision_steps: Int[Array, ""]
    call_timeout_steps: Int[Array, ""]


class SignalArrays(NamedTuple):
    """Constants of the state machine. Padding links are always red."""

    phase_mask: Bool[Array, "signals phases"]  # false for padding phases
    phase_colors: UInt8[Array, "signals phases links"]
    clears_before_yielding: Bool[Array, "signals links"]  # as in `Clearances`
    clears_unsignalized: Bool[Array, "signals links"]
    yellow_steps: Int[Array, "signals links"]
    red_clearance_steps: Int[Array, "signals phases links"]  # from a link's red to a phase's green
    red_amber_steps: Int[Array, "signals links"]
    min_intergreen_steps: Int[Array, " signals"]
    min_green_steps: Int[Array, "signals previous_phases phases"]  # row -1: no previous phase
    max_extension_steps: Int[Array, ""]
    extension_increment_steps: Int[Array, ""]
    step_ms: Int[Array, ""]
    max_red: MaxRedArrays


def build_signal_arrays(
    network: Network, timing: Timing, step_ms: int, call_timeout_s: float = 0.0
) -> SignalArrays:
    """Returns the constants of `step_signals`, as NumPy arrays.

    Args:
        network: The signals and their programs.
        timing: The timing rules.
        step_ms: The simulation step, to which each interval is rounded up.
        call_timeout_s: How long a wait keeps counting toward the maximum red after its last
            detection, for detectors that can lose a halted vehicle.
    """

    def stack_steps(durations_s: Iterable[ArrayLike]) -> np.ndarray:
        return stack_padded([count_steps(values_s, step_ms) for values_s in durations_s])

    signals, phase_count = network.signals, network.phase_mask.shape[1]
    clearances = [compute_clearances(signal, timing) for signal in signals]
    min_greens_ms = [compute_min_greens_ms(signal, timing, step_ms) for signal in signals]
    durations = [
        compute_worst_case_durations(signal, timing, step_ms, clearances[i], min_greens_ms[i])
        for i, signal in enumerate(signals)
    ]
    colors = stack_padded([encode_states(s.phases, s.link_count) for s in signals], RED)
    # Repeating the last row keeps the row for "no previous phase" at index -1.
    padded_min_greens_ms = stack_padded(
        [rows[np.arange(phase_count + 1).clip(max=len(rows) - 1)] for rows in min_greens_ms]
    )
    return SignalArrays(
        phase_mask=network.phase_mask,
        phase_colors=colors,
        clears_before_yielding=stack_padded([c.clears_before_yielding for c in clearances]),
        clears_unsignalized=stack_padded([c.clears_unsignalized for c in clearances]),
        yellow_steps=stack_steps(c.yellow_s for c in clearances),
        red_clearance_steps=stack_steps(c.red_s for c in clearances),
        red_amber_steps=stack_steps(c.red_amber_s for c in clearances),
        min_intergreen_steps=stack_steps(c.min_intergreen_s for c in clearances),
        min_green_steps=padded_min_greens_ms // step_ms,
        max_extension_steps=count_steps(timing.extension_s, step_ms),
        extension_increment_steps=count_steps(_EXTENSION_INCREMENT_S, step_ms),
        step_ms=np.int64(step_ms),
        max_red=_build_max_red_arrays(network, timing, step_ms, call_timeout_s, colors, durations),
    )


def _build_max_red_arrays(
    network: Network,
    timing: Timing,
    step_ms: int,
    call_timeout_s: float,
    phase_colors: UInt8[np.ndarray, "signals phases links"],
    durations: Sequence[WorstCaseDurations],
) -> MaxRedArrays:
    connections: list[list[tuple[int, int]]] = [[] for _ in network.signals]
    for incoming_lane, (signal_index, links) in enumerate(network.incoming_lane_links):
        connections[signal_index] += ((incoming_lane, link.index) for link in links)
    incoming_lane, link = np.unstack(stack_padded(list(map(np.array, connections)), -1), axis=-1)
    colors = np.take_along_axis(phase_colors, link[:, None], axis=-1)
    is_red, has_green = colors == RED, is_green(colors).any(axis=1, keepdims=True)
    # A connection that is red in every phase cannot be served, so it has no maximum red.
    is_valid = (link >= 0)[:, None] & ~is_red.all(axis=1, keepdims=True)
    max_red_ms = np.array([duration.max_red_ms for duration in durations])
    safe_wait_ms = max_red_ms - [duration.cycle_ms for duration in durations]
    return MaxRedArrays(
        incoming_lane=incoming_lane,
        link=link,
        is_red=is_valid & is_red & bool(timing.max_red_s),
        is_served=is_valid & np.where(has_green, is_green(colors), ~is_red),
        intergreen_steps=stack_padded([d.intergreen_ms for d in durations]) // step_ms,
        service_steps=stack_padded([d.service_ms for d in durations]) // step_ms,
        max_red_steps=max_red_ms // step_ms,
        safe_wait_steps=safe_wait_ms // step_ms,
        decision_steps=count_steps(timing.decision_s, step_ms),
        call_timeout_steps=np.int64(to_milliseconds(call_timeout_s) // step_ms),
    )
