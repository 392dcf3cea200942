"""Runs signal programs, and maps the colors of all traffic lights to lanes."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, UInt8

from tsc.arrays import Array
from tsc.jaxsim.indexing import scatter_add, take, take_rows
from tsc.jaxsim.records import NEVER_S, LaneArrays, ProgramArrays, ScenarioArrays
from tsc.jaxsim.traffic.demand import Slots
from tsc.jaxsim.traffic.slots import DRIVING

_MAX_GAP_S = 3.0  # between two detections that extend an interval; SUMO's default max-gap
_DETECTOR_GAP_S = 2.0  # from a detector to the stop line, at the speed limit
_MAX_DETECTOR_DISTANCE_M = 23.5  # the queue that a minimum green of 5 s discharges


class ProgramState(NamedTuple):
    """The current interval of each program."""

    interval: Int[Array, " programs"]
    end_s: Float[Array, " programs"]  # the earliest end, if it is actuated
    detection_s: Float[Array, "programs detectors"]  # when each detector was last occupied
    phase: Int[Array, " programs"]  # as in `Observation.phases`
    phase_start_s: Float[Array, " programs"]


def create_program_state(programs: ProgramArrays) -> ProgramState:
    """Returns the state at the start of an episode."""
    program = jnp.arange(len(programs.phase))
    return ProgramState(
        interval=programs.first_interval,
        end_s=programs.first_end_s,
        detection_s=jnp.full(programs.detector_lane.shape, -NEVER_S),
        phase=programs.phase[program, programs.first_interval].clip(0),
        phase_start_s=jnp.zeros_like(programs.first_end_s),
    )


def step_programs(
    arrays: ScenarioArrays, state: ProgramState, slots: Slots, time_s: Float[Array, ""]
) -> tuple[ProgramState, UInt8[Array, "programs links"]]:
    """Returns the next state, and the colors of the step that starts at `time_s`.

    An actuated interval is extended while the gap at one of its detectors is below `_MAX_GAP_S`.
    """
    programs, program = arrays.programs, jnp.arange(len(state.interval))
    overtime_s = time_s + arrays.settings.step_s / 100 - state.end_s
    is_over, end_s = overtime_s > 0, state.end_s
    if programs.detector_lane.size:
        is_occupied = take(_find_occupied_detectors(arrays, slots), programs.detector_lane)
        state = state._replace(detection_s=jnp.where(is_occupied, time_s, state.detection_s))
        is_active = programs.is_detector_active[program, state.interval]
        has_demand = (is_active & (time_s - state.detection_s < _MAX_GAP_S)).any(axis=1)
        max_extension_s = programs.max_extension_s[program, state.interval]
        is_over &= ~has_demand | (overtime_s > max_extension_s)
        end_s = jnp.where(max_extension_s > 0, time_s, end_s)
    interval = jnp.where(is_over, programs.successor[program, state.interval], state.interval)
    end_s = jnp.where(is_over, end_s + programs.duration_s[program, interval], state.end_s)
    return state._replace(interval=interval, end_s=end_s), programs.colors[program, interval]


def _find_occupied_detectors(arrays: ScenarioArrays, slots: Slots) -> Bool[Array, " lanes"]:
    """Returns the lanes on whose detector position a vehicle was during the last step."""
    vehicles, path = slots.vehicles, take_rows(arrays.paths, slots.vehicles.path)
    distance_m = jnp.minimum(_DETECTOR_GAP_S * path.speed_limit_mps, _MAX_DETECTOR_DISTANCE_M)
    past_m = vehicles.position_m - jnp.maximum(path.length_m - distance_m, 0)
    covered_m = slots.drivers.length_m + vehicles.speed_mps * arrays.settings.step_s / 2
    is_detected = (vehicles.status == DRIVING) & (path.lane > 0) & (past_m >= 0)
    is_detected &= past_m < jnp.maximum(covered_m, vehicles.speed_mps * arrays.settings.step_s)
    counts = jnp.zeros(len(arrays.lanes.length_m), int)
    return scatter_add(counts, path.lane, jnp.ones_like(path.lane), is_detected) > 0


def update_program_phases(
    programs: ProgramArrays, state: ProgramState, time_s: Float[Array, ""]
) -> ProgramState:
    """Returns the state with the phases of the decision at `time_s`."""
    phase = programs.phase[jnp.arange(len(state.interval)), state.interval]
    is_new = (phase >= 0) & (phase != state.phase)
    return state._replace(
        phase=jnp.where(is_new, phase, state.phase),
        phase_start_s=jnp.where(is_new, time_s, state.phase_start_s),
    )


def select_lane_colors(
    lanes: LaneArrays,
    program_colors: UInt8[Array, "programs program_links"],
    controlled_colors: UInt8[Array, "signals links"] | None,
) -> Int[Array, " lanes"]:
    """Returns the color at each lane's entry. `controlled_colors`, if set, override programs."""
    index = lanes.program_index * program_colors.shape[1] + lanes.link_index
    colors = program_colors.ravel()
    if controlled_colors is not None:
        controlled_index = lanes.program_index * controlled_colors.shape[1] + lanes.link_index
        index = jnp.where(lanes.is_controlled, len(colors) + controlled_index, index)
        colors = jnp.concatenate([colors, controlled_colors.ravel()])
    return jnp.where(lanes.fixed_color > 0, lanes.fixed_color, take(colors, index))
