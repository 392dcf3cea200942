"""The maximum red: masks the phases after which a waiting road user could not be served in time.

Each connection has a timer, which runs while it is red and its lane has a call. The functions
are pure, and run on NumPy and JAX arrays.
"""

from typing import NamedTuple

from jaxtyping import Bool, Int

from tsc.arrays import Array, get_namespace, is_known_false, while_loop
from tsc.signals.arrays import DISTANT_PAST, UNLIMITED, MaxRedArrays

_WORD_BITS = 30  # of a bit set that is stored in int32


class MaxRedState(NamedTuple):
    """The timers, and the constraint that they put on the current decision."""

    is_waiting: Bool[Array, "signals connections"]
    wait_start_step: Int[Array, "signals connections"]  # valid where `is_waiting`
    last_call_step: Int[Array, "signals connections"]
    min_wait_start_step: Int[Array, "signals connections"]
    feasible_phase_mask: Bool[Array, "signals phases"]
    fallback_phase: Int[Array, " signals"]  # replaces a request for an infeasible phase


class _Schedule(NamedTuple):
    """The look-ahead from each candidate phase, after some number of services."""

    is_feasible: Bool[Array, "signals phases"]
    is_waiting: Bool[Array, "signals phases connections"]
    elapsed_steps: Int[Array, "signals phases"]
    current_phase: Int[Array, "signals phases"]
    next_phase: Int[Array, "signals phases"]


def create_max_red_state(
    arrays: MaxRedArrays, min_wait_start_step: Int[Array, "signals connections"]
) -> MaxRedState:
    """Returns a state with no timer running. No wait starts before `min_wait_start_step`."""
    xp = get_namespace(min_wait_start_step)
    distant_past = xp.full(arrays.link.shape, DISTANT_PAST, int)
    return MaxRedState(
        is_waiting=xp.zeros(arrays.link.shape, bool),
        wait_start_step=distant_past,
        last_call_step=distant_past,
        min_wait_start_step=min_wait_start_step,
        feasible_phase_mask=xp.ones(arrays.is_red.shape[:2], bool),
        fallback_phase=xp.zeros(len(arrays.link), int),
    )


def update_max_red(
    arrays: MaxRedArrays,
    state: MaxRedState,
    phases: Int[Array, " signals"],
    can_switch: Bool[Array, " signals"],
    has_call: Bool[Array, " incoming_lanes"],
    step: Int[Array, ""] | int,
) -> MaxRedState:
    """Returns the state at a decision, with its `feasible_phase_mask` and `fallback_phase`.

    Args:
        arrays: Constants of the network.
        state: The state at the previous decision.
        phases: The phase that each signal shows or is switching to.
        can_switch: Whether each signal accepts a request at this decision.
        has_call: Whether a vehicle or pedestrian waits at each incoming lane's stop line.
        step: The simulation step of this decision.
    """
    xp = get_namespace(phases, has_call, state.is_waiting)
    is_called = has_call[arrays.incoming_lane]
    last_call_step = xp.where(is_called, step, state.last_call_step)
    is_latched = state.is_waiting & (step - last_call_step <= arrays.call_timeout_steps)
    is_waiting = arrays.is_red[xp.arange(len(phases)), phases] & (is_called | is_latched)
    # A new call may have arrived just after the previous decision.
    start_step = xp.maximum(step - arrays.decision_steps, state.min_wait_start_step)
    start_step = xp.where(state.is_waiting, state.wait_start_step, start_step)
    wait_steps = step - start_step
    exceeds_safe_wait = is_waiting & (wait_steps > arrays.safe_wait_steps[:, None])
    is_urgent = exceeds_safe_wait & can_switch[:, None]
    if is_known_false(is_urgent):  # the usual case, which needs no look-ahead
        constraint = state.feasible_phase_mask | True, state.fallback_phase
    else:
        is_pending = is_waiting & is_urgent.any(axis=1, keepdims=True)
        constraint = _find_feasible_phases(arrays, phases, is_pending, wait_steps)
    return MaxRedState(
        is_waiting, start_step, last_call_step, state.min_wait_start_step, *constraint
    )


def _find_feasible_phases(
    arrays: MaxRedArrays,
    phases: Int[Array, " signals"],
    is_waiting: Bool[Array, "signals connections"],
    wait_steps: Int[Array, "signals connections"],
) -> tuple[Bool[Array, "signals phases"], Int[Array, " signals"]]:
    """Simulates each phase followed by longest-wait-first service, and checks every deadline.

    Each iteration after the first serves a connection with a phase that it has not used yet, so
    there are at most `phase_count + 1`. Returns the feasible phases and the fallback phase.
    """
    xp = get_namespace(phases, is_waiting)
    signal_count, phase_count, _ = arrays.is_served.shape
    signal, candidate = xp.arange(signal_count)[:, None], xp.arange(phase_count)
    slack_steps = (arrays.max_red_steps[:, None] - wait_steps)[:, None]
    priority = xp.argsort(xp.argsort(wait_steps, stable=True))
    fallback_phase = _select_urgent_phase(arrays, priority, is_waiting[:, None])

    def serve_next_phase(schedule: _Schedule) -> _Schedule:
        transition = signal, schedule.current_phase, schedule.next_phase
        deadline_steps = xp.where(schedule.is_waiting, slack_steps, UNLIMITED).min(axis=-1)
        is_on_time = schedule.elapsed_steps + arrays.intergreen_steps[transition] <= deadline_steps
        is_waiting = schedule.is_waiting & ~arrays.is_served[signal, schedule.next_phase]
        return _Schedule(
            is_feasible=schedule.is_feasible & is_on_time,
            is_waiting=is_waiting & is_on_time[..., None],
            elapsed_steps=schedule.elapsed_steps + arrays.service_steps[transition],
            current_phase=schedule.next_phase,
            next_phase=_select_urgent_phase(arrays, priority, is_waiting),
        )

    # Holding the current phase delays the fallback phase by one decision.
    is_held = candidate == phases[:, None]
    initial_schedule = _Schedule(
        is_feasible=xp.ones_like(is_held),
        is_waiting=xp.broadcast_to(is_waiting[:, None], arrays.is_served.shape),
        elapsed_steps=is_held * arrays.decision_steps,
        current_phase=xp.broadcast_to(phases[:, None], is_held.shape),
        next_phase=xp.where(is_held, fallback_phase, candidate),
    )
    schedule = while_loop(lambda s: s.is_waiting.any(), serve_next_phase, initial_schedule)
    return schedule.is_feasible | (candidate == fallback_phase), fallback_phase[:, 0]


def _select_urgent_phase(
    arrays: MaxRedArrays,
    priority: Int[Array, "signals connections"],
    is_waiting: Bool[Array, "signals schedules connections"],
) -> Int[Array, "signals schedules"]:
    """Returns the first phase whose set of served connections is lexicographically largest."""
    xp = get_namespace(priority, is_waiting)
    word_index, bit_index = xp.divmod(priority, _WORD_BITS)
    is_best = xp.ones((*is_waiting.shape[:2], arrays.is_served.shape[1]), bool)
    for word in reversed(range(-(-priority.shape[1] // _WORD_BITS))):
        bits = xp.where(word_index == word, 1 << bit_index, 0)
        scores = xp.where(is_best, (is_waiting * bits[:, None]) @ arrays.is_served.mT, -1)
        is_best = scores == scores.max(axis=-1, keepdims=True)
    return is_best.argmax(axis=-1)
