"""`reset` and `step`: the pure interface of the JAX simulator, with one decision per step."""

from dataclasses import dataclass, fields
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, PRNGKeyArray, UInt32

from tsc.arrays import Array, segment_sum
from tsc.data.episode_metrics import TripStatistics
from tsc.jaxsim import metrics, programs
from tsc.jaxsim.indexing import materialize, take
from tsc.jaxsim.records import ScenarioArrays
from tsc.jaxsim.sensing import SlotTraffic, read_calls, read_traffic
from tsc.jaxsim.traffic import cells, demand, stops
from tsc.jaxsim.traffic.lane_changes import change_lanes
from tsc.jaxsim.traffic.motion import move_vehicles
from tsc.jaxsim.traffic.slots import ARRIVED, DRIVING, EMPTY, Stream, mix_bits
from tsc.network.road_network import Network
from tsc.sensors.costs import compute_costs, compute_delay_attribution, compute_zone_delays
from tsc.sensors.snapshot import (
    SensorSnapshot,
    SensorState,
    create_sensor_state,
    update_conflicts,
)
from tsc.sensors.zone_features import detect_vehicles
from tsc.signals import state_machine
from tsc.signals.colors import UNKNOWN
from tsc.simulator import Observation


class State(NamedTuple):
    """An episode at a decision."""

    step: Int[Array, ""]  # simulation steps since the start
    seed: UInt32[Array, ""]  # of the demand, the drivers and the detector faults
    schedule: demand.Schedule
    slots: demand.Slots
    signals: state_machine.SignalState
    programs: programs.ProgramState
    sensors: SensorState  # after the previous decision
    phases: Int[Array, " signals"]  # these three fields are those of `Observation`
    green_time_s: Float[Array, " signals"]
    action_mask: Bool[Array, "signals phases"]
    arrived: metrics.TripTotals
    teleport_count: Int[Array, ""]
    required_slot_count: Int[Array, ""]  # the maximum so far; see `has_overflowed`


class Costs(NamedTuple):
    """The costs of one decision interval. Under `jit`, unused fields are not computed."""

    waiting_time_s: Float[Array, " signals"]  # `compute_costs` at its end, as in `Episode.costs`
    delays_s: Float[Array, " zones"]  # `compute_zone_delays`, as in `Episode.delays_s`
    time_loss_s: Float[Array, ""]  # of all road users in the network
    # Sums over its steps. Over an episode, their ratio is `EpisodeMetrics.paper_wait_s`.
    waiting_time_sum_s: Float[Array, " signals"]
    vehicle_count_sum: Float[Array, " signals"]


@dataclass(frozen=True)
class _TraceableSnapshot(SensorSnapshot):
    """A `SensorSnapshot` that a jitted function can return."""


@dataclass(frozen=True)
class _TraceableObservation(Observation):
    """An `Observation` that a jitted function can return."""


def _register_pytree(cls: type, static_fields: list[str]) -> None:
    data_fields = [field.name for field in fields(cls) if field.name not in static_fields]
    jax.tree_util.register_dataclass(cls, data_fields, static_fields)


_register_pytree(_TraceableSnapshot, ["inputs"])
_register_pytree(_TraceableObservation, ["network", "timing"])


def reset(key: PRNGKeyArray, arrays: ScenarioArrays) -> tuple[State, Observation]:
    """Returns an empty network at the scenario's begin time. `key` determines the demand."""
    seed, signal_count = jax.random.bits(key), arrays.sensors.signal_count
    slots, zero = demand.create_slots(arrays), jnp.int32(0)
    zeros = jnp.zeros(signal_count, jnp.int32)
    colors = jnp.full_like(arrays.signals.phase_colors[:, 0], UNKNOWN)
    program_state = programs.create_program_state(arrays.programs)
    state = State(
        step=zero,
        seed=seed,
        schedule=demand.sample_schedule(arrays, seed),
        slots=slots,
        signals=state_machine.create_signal_state(arrays.signals, colors, zeros, zeros, zeros > 0),
        programs=program_state,
        sensors=create_sensor_state(arrays.sensors, arrays.begin_s, arrays.settings.slot_count),
        phases=program_state.phase[:signal_count],
        green_time_s=jnp.zeros(signal_count),
        action_mask=arrays.signals.phase_mask,
        arrived=metrics.add_trips(None, slots, slots.vehicles.status == ARRIVED, jnp.float32(0)),
        teleport_count=zero,
        required_slot_count=zero,
    )
    # Weakly typed leaves would make a loop over a jitted `step` compile twice.
    state = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)
    return state, observe(state, arrays)


def observe(state: State, arrays: ScenarioArrays) -> Observation:
    """Returns the observation that came with `state`. Its sensors are computed when read.

    In a `scan`, carry only the state and call this function in the body.
    """
    sensors, settings = _read_sensors(state, arrays), arrays.settings
    network = cast(Network, settings.network)  # None after `stack_scenarios`
    phases, mask = state.phases, state.action_mask
    return _TraceableObservation(
        sensors.time_s, network, settings.timing, phases, state.green_time_s, mask, sensors
    )


def step(
    key: PRNGKeyArray, state: State, phases: Int[Array, " signals"] | None, arrays: ScenarioArrays
) -> tuple[State, Observation, Costs]:
    """Simulates one decision interval.

    Args:
        key: Determines the drivers' random choices. The step number is mixed into it, so the same
            key may be passed at every step.
        state: The result of `reset` or `step`.
        phases: The requested phase of each signal, or None to run `arrays.programs`. Pass None at
            every step of an episode or at none.
        arrays: The scenario.
    """
    settings, start_sensors = arrays.settings, _read_sensors(state, arrays)
    end_s = _get_elapsed_s(state, arrays) + settings.timing.decision_s
    schedule, slots, required_count = demand.load_trips(
        arrays, state.schedule, state.slots, end_s - settings.step_s / 2, state.seed
    )
    state = state._replace(
        schedule=schedule,
        slots=slots,
        sensors=start_sensors.compute_next_state(),
        required_slot_count=jnp.maximum(state.required_slot_count, required_count),
    )
    if phases is not None:
        signals = state_machine.request_phases(arrays.signals, state.signals, phases, state.step)
        state = state._replace(signals=signals)
    state, sums = _simulate_interval(jax.random.bits(key), state, phases is not None, arrays)

    time_loss_s = state.slots.vehicles.time_loss_s - slots.vehicles.time_loss_s
    state = _release_slots(state, arrays)
    traffic = read_traffic(arrays, state.slots, state.seed, state.step)
    state = _begin_decision(state, traffic, phases is not None, arrays)
    vehicles = traffic.vehicles._replace(time_loss_s=time_loss_s)
    previous, current = (
        compute_delay_attribution(arrays.sensors, rows, detect_vehicles(arrays.sensors, rows))
        for rows in (start_sensors.traffic.vehicles, vehicles)
    )
    waiting_time_s = vehicles.waiting_time_s * vehicles.is_valid
    costs = Costs(
        compute_costs(arrays.sensors, vehicles.lane_index, waiting_time_s),
        compute_zone_delays(arrays.sensors, vehicles, previous, current),
        time_loss_s.sum(),
        *sums,
    )
    return state, observe(state, arrays), costs


def is_done(state: State, arrays: ScenarioArrays) -> Bool[Array, ""]:
    """Returns whether an evaluated episode is over. `step` itself never stops.

    A scenario without an end time runs until all trips end, or until `arrays.max_duration_s`.
    """
    elapsed_s = _get_elapsed_s(state, arrays) + arrays.settings.step_s / 2
    is_empty = (state.slots.vehicles.status == EMPTY).all()
    is_empty &= ~demand.has_unloaded_trips(arrays, state.schedule)
    return (elapsed_s > arrays.max_duration_s) | ((elapsed_s > arrays.duration_s) & is_empty)


def has_overflowed(state: State) -> Bool[Array, "*batch"]:
    """Returns whether a trip has had to wait for a slot, which invalidates the episode.

    No trip is dropped. Rerun the episode with `resize_slots`.
    """
    return state.required_slot_count > state.slots.vehicles.status.shape[-1]


def compute_trip_statistics(state: State, arrays: ScenarioArrays) -> TripStatistics:
    """Returns the statistics of the episode so far. Each field is a scalar array."""
    time_s = _get_elapsed_s(state, arrays)
    return metrics.summarize_trips(
        arrays, state.schedule, state.slots, state.arrived, state.teleport_count, time_s
    )


def _read_sensors(state: State, arrays: ScenarioArrays) -> SensorSnapshot:
    return _TraceableSnapshot(
        arrays=arrays.sensors,
        previous_state=state.sensors,
        traffic=read_traffic(arrays, state.slots, state.seed, state.step),
        time_s=arrays.begin_s + _get_elapsed_s(state, arrays),
        phases=state.phases,
        action_mask=state.action_mask,
        inputs=arrays.settings.sensor_inputs,
    )


def _get_elapsed_s(state: State, arrays: ScenarioArrays) -> Float[Array, ""]:
    return state.step.astype(float) * arrays.settings.step_s


def _simulate_interval(
    seed: UInt32[Array, ""], state: State, is_controlled: bool, arrays: ScenarioArrays
) -> tuple[State, tuple[Array, Array]]:
    """Returns the state after one decision interval, and the two sums of `Costs`."""
    signal_count = arrays.sensors.signal_count

    def simulate_step(carry: tuple, _: None) -> tuple[tuple, None]:
        state, cell_slots, sums = carry
        time_s, (vehicles, drivers, departures) = _get_elapsed_s(state, arrays), state.slots
        program_state, program_colors = programs.step_programs(
            arrays, state.programs, state.slots, time_s
        )
        controlled_colors = None
        if is_controlled:
            state = _extend_all_red(state, arrays)
            controlled_colors = state_machine.compute_link_colors(
                arrays.signals, state.signals, state.step
            )
        colors = programs.select_lane_colors(arrays.lanes, program_colors, controlled_colors)
        step_seed = materialize(mix_bits(mix_bits(seed, int(Stream.STEP)), state.step))
        vehicles = move_vehicles(arrays, vehicles, drivers, departures, colors, step_seed)
        vehicles = stops.serve_stops(arrays, vehicles, time_s)
        vehicles, cell_slots = change_lanes(
            arrays, vehicles, drivers, departures, cell_slots, state.step, step_seed
        )
        signal_index = take(arrays.lanes.cost_signal_index, take(arrays.paths.lane, vehicles.path))
        is_counted = (signal_index >= 0) & (vehicles.status == DRIVING) & ~drivers.is_pedestrian
        sums = tuple(
            total + segment_sum(is_counted * values, signal_index.clip(0), signal_count)
            for total, values in zip(sums, (vehicles.waiting_time_s, 1.0), strict=True)
        )
        slots = state.slots._replace(vehicles=vehicles)
        state = state._replace(step=state.step + 1, slots=slots, programs=program_state)
        return (state, cell_slots, sums), None

    carry = state, cells.create_cell_slots(arrays.cells), (jnp.zeros(signal_count),) * 2
    state, _, sums = jax.lax.scan(simulate_step, carry, length=arrays.settings.steps_per_decision)[
        0
    ]
    return state, sums


def _extend_all_red(state: State, arrays: ScenarioArrays) -> State:
    """Checks the junctions at the steps at which `SignalDriver` does."""
    settings, signals = arrays.settings, state.signals
    if not settings.timing.extension_s:
        return state
    traffic = read_traffic(arrays, state.slots, state.seed, state.step)
    has_event = state_machine.compute_extension_steps(arrays.signals, signals, state.step) > 0
    if traffic.noise is not None:
        event_steps = state_machine.list_event_steps(arrays.signals, signals)
        has_event = (event_steps == state.step).any(axis=1)
    sensors, is_occupied = update_conflicts(
        arrays.sensors,
        state.sensors,
        traffic.junction_vehicles,
        traffic.is_unobserved,
        has_event,
        signals.phase,
        (signals.green_step - state.step) * settings.step_s,
        arrays.begin_s + _get_elapsed_s(state, arrays),
    )
    signals = state_machine.extend_all_red(arrays.signals, signals, is_occupied, state.step)
    return state._replace(sensors=sensors, signals=signals)


def _release_slots(state: State, arrays: ScenarioArrays) -> State:
    """Starts the teleports that are due, and frees the slots of the trips that have ended."""
    vehicles, is_teleported = stops.start_teleports(
        arrays, state.slots.vehicles, state.slots.drivers
    )
    has_arrived, time_s = vehicles.status == ARRIVED, _get_elapsed_s(state, arrays)
    vehicles = vehicles._replace(status=jnp.where(has_arrived, EMPTY, vehicles.status))
    return state._replace(
        slots=state.slots._replace(vehicles=vehicles),
        arrived=metrics.add_trips(state.arrived, state.slots, has_arrived, time_s),
        teleport_count=state.teleport_count + is_teleported.sum(),
    )


def _begin_decision(
    state: State, traffic: SlotTraffic, is_controlled: bool, arrays: ScenarioArrays
) -> State:
    """Updates the maximum red, and the fields of `state` that describe the signals to a policy."""
    if not is_controlled:
        time_s, signal_count = _get_elapsed_s(state, arrays), arrays.sensors.signal_count
        program_state = programs.update_program_phases(arrays.programs, state.programs, time_s)
        return state._replace(
            programs=program_state,
            phases=program_state.phase[:signal_count],
            green_time_s=time_s - program_state.phase_start_s[:signal_count],
        )
    signals = state.signals
    if arrays.settings.timing.max_red_s:
        has_call = read_calls(arrays, traffic)
        signals = state_machine.update_calls(arrays.signals, signals, has_call, state.step)
    return state._replace(
        signals=signals,
        phases=signals.phase,
        green_time_s=(state.step - signals.green_step).astype(float) * arrays.settings.step_s,
        action_mask=state_machine.compute_action_mask(arrays.signals, signals, state.step),
    )
