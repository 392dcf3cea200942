"""The signal state machine: turns requested phases into link colors that obey the timing rules.

A request schedules a whole transition, so the colors at any step are a function of the state.
The functions are pure, and run on NumPy and JAX arrays. Under JAX, `arrays` must hold JAX arrays
too. At each decision, call `update_calls` and `compute_action_mask`; at each simulation step, call
`step_signals`. A simulator that skips steps needs only those of `list_event_steps`.
"""

from typing import NamedTuple

from jaxtyping import Bool, Int, UInt8

from tsc.arrays import Array, get_namespace, is_known_false
from tsc.signals.arrays import DISTANT_PAST, SignalArrays
from tsc.signals.colors import (
    RED,
    RED_AMBER,
    UNKNOWN,
    YELLOW,
    find_clearing_links,
    find_starting_links,
    is_green,
    is_yellow,
)
from tsc.signals.maximum_red import MaxRedState, create_max_red_state, update_max_red

NO_PHASE = -1
Step = Int[Array, ""] | int
Steps = Step | Int[Array, "_ 1"]  # several steps add a leading axis to the result


class SignalState(NamedTuple):
    """Each signal's latest transition. Fields that end in `_step` are simulation steps."""

    phase: Int[Array, " signals"]  # current or target; `NO_PHASE` before the first request
    old_colors: UInt8[Array, "signals links"]
    new_colors: UInt8[Array, "signals links"]
    is_clearing: Bool[Array, "signals links"]
    red_step: Int[Array, "signals links"]  # the end of each link's latest yellow
    red_amber_steps: Int[Array, "signals links"]  # 0 for links that show no red-amber
    start_step: Int[Array, " signals"]  # of the transition
    scheduled_green_step: Int[Array, " signals"]
    green_step: Int[Array, " signals"]  # `scheduled_green_step` plus the red extension so far
    min_green_steps: Int[Array, " signals"]
    initial_hold_step: Int[Array, " signals"]  # no clearance starts before it
    max_red: MaxRedState


def create_signal_state(
    arrays: SignalArrays,
    colors: UInt8[Array, "signals links"],
    start_step: Int[Array, " signals"],
    hold_step: Int[Array, " signals"],
    is_program_hold: Bool[Array, " signals"],
) -> SignalState:
    """Returns the state before the first request.

    Args:
        arrays: Constants of the network.
        colors: The colors at `start_step`. A signal with `UNKNOWN` colors needs no transition.
        start_step: The step at which the state machine takes control of each signal.
        hold_step: The step until which `colors` must be shown.
        is_program_hold: Whether a program's minimum sets `hold_step`. The links that it holds
            green then start no maximum-red timer before that step.
    """
    xp = get_namespace(colors, start_step)
    is_held = is_green(xp.take_along_axis(colors, arrays.max_red.link, axis=1))
    is_held &= is_program_hold[:, None]
    distant_past = xp.full(len(colors), DISTANT_PAST, int)
    return SignalState(
        phase=xp.full(len(colors), NO_PHASE, int),
        old_colors=colors,
        new_colors=colors,
        is_clearing=xp.zeros(colors.shape, bool),
        red_step=xp.where(colors == UNKNOWN, DISTANT_PAST, start_step[:, None]),
        red_amber_steps=xp.zeros(colors.shape, int),
        start_step=start_step,
        scheduled_green_step=distant_past,
        green_step=distant_past,
        min_green_steps=xp.zeros(len(colors), int),
        initial_hold_step=hold_step,
        max_red=create_max_red_state(
            arrays.max_red, xp.where(is_held, hold_step[:, None], DISTANT_PAST)
        ),
    )


def step_signals(
    arrays: SignalArrays,
    state: SignalState,
    phases: Int[Array, " signals"],
    is_junction_occupied: Bool[Array, " signals"],
    step: Step,
) -> tuple[SignalState, UInt8[Array, "signals links"]]:
    """Returns the next state, and the colors to show during `step`.

    Args:
        arrays: Constants of the network.
        state: The state after the previous step.
        phases: The requested phases. Between decisions, pass `state.phase`.
        is_junction_occupied: Whether a vehicle in the junction conflicts with the next green.
        step: The simulation step.
    """
    state = request_phases(arrays, state, phases, step)
    state = extend_all_red(arrays, state, is_junction_occupied, step)
    return state, compute_link_colors(arrays, state, step)


def can_switch(state: SignalState, step: Step) -> Bool[Array, " signals"]:
    """Returns which signals have completed their transition and their minimum green at `step`."""
    return step >= state.green_step + state.min_green_steps


def update_calls(
    arrays: SignalArrays, state: SignalState, has_call: Bool[Array, " incoming_lanes"], step: Step
) -> SignalState:
    """Returns the state with the maximum red updated for the decision at `step`."""
    max_red = update_max_red(
        arrays.max_red, state.max_red, state.phase, can_switch(state, step), has_call, step
    )
    return state._replace(max_red=max_red)


def compute_action_mask(
    arrays: SignalArrays, state: SignalState, step: Step
) -> Bool[Array, "signals phases"]:
    """Returns the phases that `request_phases` would apply at `step`."""
    xp = get_namespace(state.phase, step)
    is_current = state.phase[:, None] == xp.arange(arrays.phase_mask.shape[1])
    is_feasible = arrays.phase_mask & state.max_red.feasible_phase_mask
    return xp.where(can_switch(state, step)[:, None], is_feasible, is_current)


def request_phases(
    arrays: SignalArrays, state: SignalState, phases: Int[Array, " signals"], step: Step
) -> SignalState:
    """Schedules a transition at each signal that can switch to another phase at `step`.

    A phase that would violate the maximum red is replaced by the fallback phase. Each link stays
    green for as long as its clearance allows.
    """
    xp = get_namespace(state.phase, phases, step)
    signal = xp.arange(len(phases))
    is_feasible = state.max_red.feasible_phase_mask[signal, phases]
    phases = xp.where(is_feasible, phases, state.max_red.fallback_phase)
    is_switching = (phases != state.phase) & can_switch(state, step)
    if is_known_false(is_switching):
        return state

    old_colors, new_colors = state.new_colors, arrays.phase_colors[signal, phases]
    needs_intergreen = ((old_colors != new_colors) & (old_colors != UNKNOWN)).any(axis=1)
    is_clearing = find_clearing_links(
        old_colors, new_colors, arrays.clears_before_yielding, arrays.clears_unsignalized
    )
    red_amber_steps = arrays.red_amber_steps
    if not is_known_false(red_amber_steps):
        red_amber_steps = red_amber_steps * find_starting_links(old_colors, new_colors, is_clearing)
    red_steps = arrays.red_clearance_steps[signal, phases]

    start_step = xp.maximum(step, state.start_step)
    clearance_step = xp.maximum(start_step, state.initial_hold_step)
    link_steps = xp.maximum(is_clearing * (arrays.yellow_steps + red_steps), red_amber_steps)
    # The second term is the red clearance that remains from earlier transitions.
    green_step = xp.maximum(clearance_step[:, None] + link_steps, state.red_step + red_steps)
    green_step = xp.maximum(green_step.max(axis=1), clearance_step + arrays.min_intergreen_steps)
    green_step = xp.where(needs_intergreen, green_step, start_step)
    red_step = xp.where(is_clearing, green_step[:, None] - red_steps, state.red_step)
    min_green_steps = arrays.min_green_steps[signal, state.phase, phases]

    is_link_switching = is_switching[:, None]
    return SignalState(
        phase=xp.where(is_switching, phases, state.phase),
        old_colors=xp.where(is_link_switching, old_colors, state.old_colors),
        new_colors=xp.where(is_link_switching, new_colors, old_colors),
        is_clearing=xp.where(is_link_switching, is_clearing, state.is_clearing),
        red_step=xp.where(is_link_switching, red_step, state.red_step),
        red_amber_steps=xp.where(is_link_switching, red_amber_steps, state.red_amber_steps),
        start_step=xp.where(is_switching, start_step, state.start_step),
        scheduled_green_step=xp.where(is_switching, green_step, state.scheduled_green_step),
        green_step=xp.where(is_switching, green_step, state.green_step),
        min_green_steps=xp.where(is_switching, min_green_steps, state.min_green_steps),
        initial_hold_step=state.initial_hold_step,
        max_red=state.max_red,
    )


def compute_extension_steps(
    arrays: SignalArrays, state: SignalState, step: Steps
) -> Int[Array, "*steps signals"]:
    """Returns the steps by which an occupied junction would delay each green at `step`, or 0.

    A red-amber commits the signal to its green, so the check precedes the first red-amber.
    """
    xp = get_namespace(state.phase, step)
    is_due = step == state.green_step - state.red_amber_steps.max(axis=1)
    is_due &= state.scheduled_green_step > state.start_step
    remaining_steps = state.scheduled_green_step + arrays.max_extension_steps - state.green_step
    return is_due * xp.minimum(remaining_steps, arrays.extension_increment_steps)


def extend_all_red(
    arrays: SignalArrays,
    state: SignalState,
    is_junction_occupied: Bool[Array, " signals"],
    step: Step,
) -> SignalState:
    """Delays each green that is due at `step` if its junction is occupied, up to the limit."""
    extension_steps = is_junction_occupied * compute_extension_steps(arrays, state, step)
    return state._replace(green_step=state.green_step + extension_steps)


def compute_link_colors(
    arrays: SignalArrays, state: SignalState, step: Steps
) -> UInt8[Array, "*steps signals links"]:
    """Returns the colors during `step`, which must not precede the latest transition's start."""
    xp = get_namespace(state.phase, step)
    step = xp.asarray(step)[..., None]
    scheduled_step, green_step = state.scheduled_green_step[:, None], state.green_step[:, None]
    steps_to_red = state.red_step - xp.minimum(step, scheduled_step - 1)
    colors = state.old_colors
    colors = xp.where(state.is_clearing & (steps_to_red <= arrays.yellow_steps), YELLOW, colors)
    is_extension_red = (step >= scheduled_step) & (is_yellow(colors) | (state.new_colors == RED))
    colors = xp.where((state.is_clearing & (steps_to_red <= 0)) | is_extension_red, RED, colors)
    colors = xp.where(step >= green_step - state.red_amber_steps, RED_AMBER, colors)
    return xp.where(step >= green_step, state.new_colors, colors)


def list_event_steps(arrays: SignalArrays, state: SignalState) -> Int[Array, "signals events"]:
    """Returns the steps at which each transition can change colors, unsorted and with repeats."""
    xp = get_namespace(state.phase)
    start_step, green_step = state.start_step[:, None], state.green_step[:, None]
    event_steps = (
        start_step,
        xp.where(state.is_clearing, state.red_step - arrays.yellow_steps, start_step),
        xp.where(state.is_clearing, state.red_step, start_step),
        state.scheduled_green_step[:, None],
        green_step - state.red_amber_steps,
        green_step,
    )
    return xp.concatenate(event_steps, axis=1)
