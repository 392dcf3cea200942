"""The takeover of a signal from its SUMO program by the state machine."""

from typing import NamedTuple

from tsc.network.programs import RED_AMBER, YELLOW
from tsc.network.road_network import Signal
from tsc.signals.minimum_green import compute_initial_hold_s
from tsc.signals.placeholders import replace_placeholders
from tsc.signals.timing import Timing, count_steps


class Takeover(NamedTuple):
    """The schedule of one signal's takeover. Step 0 is the controller's first decision."""

    program_states: list[tuple[int, str]]  # the start step of each state that precedes `state`
    state: str  # the first state that can be held
    start_step: int
    hold_step: int  # the end of the minimum green of `state`
    is_program_hold: bool  # whether the program's minimum exceeds `timing.min_green_s`


def plan_takeover(signal: Signal, timing: Timing, step_ms: int, state: str) -> Takeover:
    """Follows the program from `state`, which may just have begun, to a state that can be held.

    A red-amber must lead to its green, and a yellow must not last for another link's minimum.
    An empty `state` means that the signal has not displayed one yet.
    """
    if not state:
        return Takeover([], state, 0, 0, False)
    program, program_states, step = replace_placeholders(signal)[0].program, [], 0
    index = next((i for i in program.successors if program.stages[i].state == state), None)
    hold_s = compute_initial_hold_s(signal, timing, state)
    for _ in program.stages if timing.keeps_program_minimums else ():
        prolongs_yellow = not YELLOW.isdisjoint(state) and hold_s > timing.min_green_s
        if index is None or not (RED_AMBER in state or prolongs_yellow):
            break
        program_states.append((step, state))
        step += int(count_steps(program.stages[index].duration_s, step_ms))
        index = program.successors[index][0]
        state = program.stages[index].state
        hold_s = compute_initial_hold_s(signal, timing, state)
    hold_step = step + int(count_steps(hold_s, step_ms))
    return Takeover(program_states, state, step, hold_step, hold_s > timing.min_green_s)
