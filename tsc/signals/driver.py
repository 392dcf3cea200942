"""Runs the signal state machine on the host, for back ends that take state strings."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from tsc.errors import InputError
from tsc.network.road_network import Network
from tsc.signals import state_machine
from tsc.signals.arrays import SignalArrays
from tsc.signals.colors import encode_states
from tsc.signals.takeover import plan_takeover
from tsc.signals.timing import Timing

# (has_event, phases, time_to_green_s) -> is_junction_occupied, with one element per signal.
# `time_to_green_s` is NaN where the result is not used.
type OccupancyFunction = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class _Event(NamedTuple):
    state: str
    time_to_green_s: float  # NaN unless an occupied junction would extend the all-red


class SignalDriver:
    """Applies requested phases subject to `min_green_s`, `max_red_s` and the clearance intervals.

    At each decision, call `update_calls` (except at the first), `request_phases` and `advance`.

    Args:
        network: The signals to control.
        timing: The timing rules.
        arrays: The result of `build_signal_arrays` for `network` and `timing`.
        states: The state that each signal shows, or "" if it has not displayed one yet.
        now_ms: The time of the first request.
    """

    def __init__(
        self,
        network: Network,
        timing: Timing,
        arrays: SignalArrays,
        states: Sequence[str],
        now_ms: int,
    ) -> None:
        self._network, self._timing, self._arrays = network, timing, arrays
        self._origin_ms, self._step_ms = now_ms, int(arrays.step_ms)
        self._link_counts = [signal.link_count for signal in network.signals]
        takeovers = [
            plan_takeover(signal, timing, self._step_ms, state)
            for signal, state in zip(network.signals, states, strict=True)
        ]
        program_states, held_states, *columns = zip(*takeovers, strict=True)
        colors = encode_states(held_states, max(self._link_counts))
        self.state = state_machine.create_signal_state(arrays, colors, *map(np.array, columns))
        self._events: dict[int, dict[int, _Event]] = {}  # by step, then by signal index
        # The events of each transition that has occurred, by their offset from the request.
        self._events_by_transition: dict[tuple[int, ...], list[tuple[int, _Event]]] = {}
        for i, pairs in enumerate(program_states):
            for step, state in pairs:
                self._events.setdefault(step, {})[i] = _Event(state, math.nan)

    @property
    def phases(self) -> Int[np.ndarray, " signals"]:
        """A copy of each signal's current or target phase; -1 before the first request."""
        return self.state.phase.copy()

    def compute_green_durations_s(self, now_ms: int) -> Float[np.ndarray, " signals"]:
        """Returns the time since each phase turned green, which is negative in a transition."""
        return (self._to_step(now_ms) - self.state.green_step) * self._step_ms / 1000

    def compute_action_mask(self, now_ms: int) -> Bool[np.ndarray, "signals phases"]:
        """Returns the phases that `request_phases` would apply at `now_ms`."""
        return state_machine.compute_action_mask(self._arrays, self.state, self._to_step(now_ms))

    def update_calls(self, read_calls: Callable[[], np.ndarray], now_ms: int) -> None:
        """Updates the maximum red, if there is one. `read_calls()` returns `has_call`."""
        if self._timing.max_red_s:
            step = self._to_step(now_ms)
            self.state = state_machine.update_calls(self._arrays, self.state, read_calls(), step)

    def request_phases(self, phases: ArrayLike | None, now_ms: int) -> None:
        """Requests a phase for each signal. None requests the current phases."""
        old_state, step = self.state, self._to_step(now_ms)
        phases = old_state.phase if phases is None else self._validate_phases(phases)
        self.state = state_machine.request_phases(self._arrays, old_state, phases, step)
        if self.state is not old_state:
            self._schedule_transitions(old_state.phase.tolist(), step)

    def advance(
        self,
        until_ms: int,
        find_occupied_junctions: OccupancyFunction,
        run_until: Callable[[int], object] = lambda time_ms: None,
        tracks_vehicles: bool = True,
    ) -> Iterator[tuple[int, str]]:
        """Yields (signal index, state) at each event before `until_ms`.

        Args:
            until_ms: The end of the interval, exclusive.
            find_occupied_junctions: Called at every event if `timing.extension_s` is positive, so
                that it can track vehicles through a detector dropout at the last event.
            run_until: Called first at each event, to advance the traffic to its time in ms.
            tracks_vehicles: If False, `find_occupied_junctions` is called only at the events
                that it can delay.
        """
        while self._events and (time_ms := self._to_time_ms(step := min(self._events))) < until_ms:
            run_until(time_ms)
            if self._timing.extension_s and (
                tracks_vehicles
                or not all(math.isnan(e.time_to_green_s) for e in self._events[step].values())
            ):
                self._extend_all_red(step, find_occupied_junctions)
            yield from sorted((i, event.state) for i, event in self._events.pop(step).items())

    def _extend_all_red(self, step: int, find_occupied_junctions: OccupancyFunction) -> None:
        has_event = np.zeros(len(self._link_counts), bool)
        time_to_green_s = np.full(len(has_event), np.nan)
        for i, event in self._events[step].items():
            has_event[i], time_to_green_s[i] = True, event.time_to_green_s
        is_occupied = find_occupied_junctions(has_event, self.state.phase, time_to_green_s)
        if not np.count_nonzero(is_extended := is_occupied & ~np.isnan(time_to_green_s)):
            return
        self.state = state_machine.extend_all_red(self._arrays, self.state, is_extended, step)
        self._events = {
            later_step: remaining_events
            for later_step, events in self._events.items()
            if (remaining_events := {i: event for i, event in events.items() if not is_extended[i]})
        }
        for i, events in self._compute_events(is_extended.nonzero()[0].tolist(), step).items():
            self._schedule_events(i, events, step)

    def _schedule_transitions(self, old_phases: list[int], step: int) -> None:
        """Schedules the transitions that start at `step`, reusing the events of equal ones."""
        state, cached_events = self.state, self._events_by_transition
        columns = state.phase.tolist(), state.start_step.tolist(), state.green_step.tolist()
        # An old phase of -1 has arbitrary colors, but occurs only once for each signal.
        keys = {
            i: (i, old_phase, phase, start_step - step, green_step - step)
            for i, (old_phase, phase, start_step, green_step) in enumerate(
                zip(old_phases, *columns, strict=True)
            )
            if phase != old_phase
        }
        if new_indices := [i for i, key in keys.items() if key not in cached_events]:
            for i, events in self._compute_events(new_indices, step).items():
                cached_events[keys[i]] = events
        for i, key in keys.items():
            self._schedule_events(i, cached_events[key], step)

    def _schedule_events(
        self, signal_index: int, events: list[tuple[int, _Event]], step: int
    ) -> None:
        for offset, event in events:
            self._events.setdefault(step + offset, {})[signal_index] = event

    def _compute_events(
        self, signal_indices: list[int], min_step: int
    ) -> dict[int, list[tuple[int, _Event]]]:
        """Returns the remaining events of each signal, with their offsets from `min_step`."""
        arrays, state = self._arrays, self.state
        rows = state_machine.list_event_steps(arrays, state)[signal_indices].tolist()
        steps_by_signal = [{max(step, min_step) for step in set(row)} for row in rows]
        steps = list(set().union(*steps_by_signal))
        step_column = np.array(steps)[:, None]
        colors = state_machine.compute_link_colors(arrays, state, step_column)
        extension_steps = state_machine.compute_extension_steps(arrays, state, step_column).tolist()
        green_steps = state.green_step.tolist()
        events: dict[int, list[tuple[int, _Event]]] = {i: [] for i in signal_indices}
        for t, step in enumerate(steps):
            for i, signal_steps in zip(signal_indices, steps_by_signal, strict=True):
                if step in signal_steps:
                    can_extend = extension_steps[t][i] > 0
                    steps_to_green = green_steps[i] - step if can_extend else math.nan
                    state_string = colors[t, i].tobytes()[: self._link_counts[i]].decode()
                    event = _Event(state_string, steps_to_green * self._step_ms / 1000)
                    events[i].append((step - min_step, event))
        return events

    def _validate_phases(self, phases: ArrayLike) -> Int[np.ndarray, " signals"]:
        phases = np.asarray(phases)
        for signal, phase in zip(self._network.signals, phases.tolist(), strict=True):
            if not 0 <= phase < len(signal.phases):
                raise InputError(f"signal {signal.name!r} has no phase {phase}")
        return phases.astype(int)

    def _to_step(self, time_ms: int) -> int:
        return (time_ms - self._origin_ms) // self._step_ms

    def _to_time_ms(self, step: int) -> int:
        return self._origin_ms + step * self._step_ms
