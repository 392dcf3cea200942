"""Samples an episode's trips, and loads them into free slots once per decision."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, UInt32

from tsc.arrays import Array, segment_sum
from tsc.jaxsim.building.trips import MAX_ORIGIN_RATE_PER_S, count_max_insertions
from tsc.jaxsim.indexing import materialize, scatter_add, take, take_rows
from tsc.jaxsim.records import (
    FAR_M,
    NEVER_S,
    ScenarioArrays,
    SpeedRule,
    TypeArrays,
)
from tsc.jaxsim.traffic.slots import (
    DRIVING,
    EMPTY,
    MAX_KEY_PREFIX,
    NO_SLOT,
    PENDING,
    Departures,
    Stream,
    Vehicles,
    mix_bits,
    sample_uniform,
)

_SPEED_FACTOR_RANGE = 0.2, 2.0  # SUMO's default
_LEFT_LANE_PENALTY = 0.75  # in vehicles, for each lane to the left
_LANE_CHOICE_NOISE = 1.0  # in vehicles, since those of one decision interval do not see each other


class Schedule(NamedTuple):
    """The trips of one episode. Each origin keeps its range of `TripArrays`, sorted by time."""

    trip_index: Int[Array, " trips"]
    departure_s: Float[Array, " trips"]  # NEVER_S if the trip does not take place
    next_index: Int[Array, " origins"]  # of the first trip that has not been loaded
    types: TypeArrays


class Slots(NamedTuple):
    """Everything about the vehicles and pedestrians that are loaded."""

    vehicles: Vehicles
    drivers: TypeArrays  # with each driver's own speed factor
    departures: Departures


def sample_schedule(arrays: ScenarioArrays, seed: UInt32[Array, ""]) -> Schedule:
    """Returns the trips and the driver parameters of the episode with `seed`."""
    trips, types, variation = arrays.trips, arrays.types, arrays.variation
    trip_index = jnp.arange(len(trips.departure_s))
    scale_sample, *samples = sample_uniform(seed, Stream.EPISODE, jnp.arange(6))
    scale_range = variation.max_demand_scale - variation.min_demand_scale
    probability = trips.probability * (variation.min_demand_scale + scale_sample * scale_range)
    takes_place = sample_uniform(seed, Stream.TRIP, trip_index) < probability - trips.copy_index
    jitter = 2 * sample_uniform(seed, Stream.DEPARTURE, trip_index) - 1
    departure_s = jnp.abs(trips.departure_s.clip(0) + variation.departure_jitter_s * jitter)
    # Reflection at both ends retains the demand near them.
    end_s = jnp.maximum(arrays.duration_s, trips.departure_s)
    departure_s = jnp.minimum(departure_s, jnp.abs(2 * end_s - departure_s))
    departure_s += arrays.departure_offset_s * sample_uniform(seed, Stream.OFFSET, trip_index)
    _, departure_s, trip_index = jax.lax.sort(
        (trips.origin_index, jnp.where(takes_place, departure_s, NEVER_S), trip_index), num_keys=2
    )
    factors = [1 + variation.driver_spread * (2 * sample - 1) for sample in samples]
    types = types._replace(
        acceleration_mps2=types.acceleration_mps2 * factors[0],
        imperfection=jnp.minimum(types.imperfection * factors[1], 1),
        min_gap_m=types.min_gap_m * factors[2],
        speed_factor=types.speed_factor * factors[3],
        headway_s=types.headway_s * (1 + variation.driver_spread * samples[4]),
    )
    return Schedule(trip_index, departure_s, arrays.origins.start_index, types)


def has_unloaded_trips(arrays: ScenarioArrays, schedule: Schedule) -> Bool[Array, ""]:
    """Returns whether any trip of the episode has not had a slot yet."""
    next_departure_s = schedule.departure_s.at[schedule.next_index].get(mode="clip")
    return ((schedule.next_index < arrays.origins.end_index) & (next_departure_s < NEVER_S)).any()


def create_slots(arrays: ScenarioArrays) -> Slots:
    """Returns `arrays.settings.slot_count` empty slots."""
    zeros = jnp.zeros(arrays.settings.slot_count, jnp.int32)
    slots = _create_pending_slots(arrays, arrays.types, zeros, zeros * 0.0, zeros, jnp.uint32(0))
    return slots._replace(vehicles=slots.vehicles._replace(status=zeros + EMPTY))


def load_trips(
    arrays: ScenarioArrays,
    schedule: Schedule,
    slots: Slots,
    until_s: Float[Array, ""],
    seed: UInt32[Array, ""],
) -> tuple[Schedule, Slots, Int[Array, ""]]:
    """Loads the trips that can be inserted before `until_s`, and returns the slots required.

    If that count exceeds the slot count, the remaining trips stay in the schedule.
    """
    origins, vehicles, departures = arrays.origins, slots.vehicles, slots.departures
    origin_count = len(origins.start_index)
    max_count = count_max_insertions(MAX_ORIGIN_RATE_PER_S, arrays.settings.timing.decision_s)
    indices = schedule.next_index + jnp.arange(max_count)[:, None]
    departures_s = take(schedule.departure_s, jnp.minimum(indices, len(schedule.departure_s) - 1))
    due_counts = ((indices < origins.end_index) & (departures_s < until_s)).sum(axis=0)
    is_queued = (vehicles.status == PENDING) & (vehicles.insertion_s == NEVER_S)
    queued_counts = segment_sum(is_queued, departures.origin_index, origin_count).astype(jnp.int32)
    counts = jnp.minimum(due_counts, origins.max_pending_count - queued_counts)

    is_free, ends = vehicles.status == EMPTY, counts.cumsum()
    free_rank, free_count = is_free.cumsum() - 1, is_free.sum()
    origin_index = jnp.minimum(ends.searchsorted(free_rank, side="right"), origin_count - 1)
    is_loaded = materialize(is_free & (free_rank < ends[-1]))
    index = is_loaded * (take(schedule.next_index - ends + counts, origin_index) + free_rank)
    trip_index, departure_s = take(schedule.trip_index, index), take(schedule.departure_s, index)
    loaded = _create_pending_slots(arrays, schedule.types, trip_index, departure_s, index, seed)
    slots = jax.tree.map(lambda new, old: jnp.where(is_loaded, new, old), loaded, slots)
    next_index = schedule.next_index + jnp.clip(free_count - ends + counts, 0, counts)
    slots = _update_queues(arrays, slots, next_index, mix_bits(seed, until_s))
    return schedule._replace(next_index=next_index), slots, len(is_free) - free_count + ends[-1]


def _create_pending_slots(
    arrays: ScenarioArrays,
    types: TypeArrays,
    trip_index: Int[Array, " slots"],
    departure_s: Float[Array, " slots"],
    schedule_index: Int[Array, " slots"],
    seed: UInt32[Array, ""],
) -> Slots:
    trips = take_rows(arrays.trips, trip_index)
    drivers = take_rows(types, trips.type_index)
    normal = jax.scipy.special.ndtri(sample_uniform(seed, Stream.SPEED_FACTOR, trip_index))
    speed_factor = (drivers.speed_factor + drivers.speed_deviation * normal).clip(
        *_SPEED_FACTOR_RANGE
    )
    zeros, integer_zeros = jnp.zeros(len(trip_index)), jnp.zeros_like(trip_index)
    vehicles = Vehicles(*[zeros] * len(Vehicles._fields))._replace(
        status=integer_zeros + PENDING,
        path=trips.first_path,
        is_accelerating=zeros > 0,
        is_held=zeros > 0,
        leader=integer_zeros + NO_SLOT,
        previous_lane=integer_zeros,
        merge_speed_mps=zeros + FAR_M,
        insertion_s=zeros + NEVER_S,
        halt_count=integer_zeros,
    )
    departures = Departures(
        trip_index=trip_index,
        origin_index=trips.origin_index,
        departure_s=departure_s.astype(float),
        schedule_index=schedule_index,
        rank=integer_zeros,
        first_path=trips.first_path,
        path_count=trips.path_count,
        depart_position_m=trips.depart_position_m,
        depart_speed_mps=trips.depart_speed_mps,
        speed_rule=trips.speed_rule,
    )
    return Slots(vehicles, drivers._replace(speed_factor=speed_factor), departures)


def _update_queues(
    arrays: ScenarioArrays,
    slots: Slots,
    next_index: Int[Array, " origins"],
    seed: UInt32[Array, ""],
) -> Slots:
    """Chooses the lane, the speed and the rank of each vehicle that has not departed yet.

    Of two of the lanes on which it may depart, it prefers the one with fewer vehicles.
    """
    vehicles, drivers, departures = slots
    lane, lane_count = take(arrays.paths.lane, vehicles.path), len(arrays.lanes.length_m)
    is_driving, is_new = vehicles.status == DRIVING, vehicles.insertion_s == NEVER_S
    counts, totals_mps = (
        scatter_add(jnp.zeros(lane_count), lane, values, is_driving)
        for values in (jnp.ones(len(lane)), vehicles.speed_mps)
    )
    sample = sample_uniform(seed, Stream.DEPART_LANE, departures.trip_index) * departures.path_count
    offset = sample.astype(jnp.int32)
    path = departures.first_path + offset
    other_path = departures.first_path + jnp.where(
        offset + 1 < departures.path_count, offset + 1, 0
    )
    cost, other_cost = (
        take(counts, take(arrays.paths.lane, p)) + _LEFT_LANE_PENALTY * (p - departures.first_path)
        for p in (path, other_path)
    )
    path = jnp.where(other_cost + _LANE_CHOICE_NOISE * (sample - offset) < cost, other_path, path)

    lane = take(arrays.paths.lane, path)
    count, limit_mps = take(counts, lane), take(arrays.lanes.speed_limit_mps, lane)
    mean_mps = jnp.where(count > 0, take(totals_mps, lane) / jnp.maximum(count, 1), limit_mps)
    uses_mean = departures.speed_rule == SpeedRule.LANE_MEAN
    rank = departures.schedule_index - take(next_index, departures.origin_index) + MAX_KEY_PREFIX
    departures = departures._replace(
        rank=rank * is_new,
        depart_speed_mps=is_new * jnp.where(uses_mean, mean_mps, departures.depart_speed_mps),
    )
    return Slots(
        vehicles._replace(path=jnp.where(is_new, path, vehicles.path)), drivers, departures
    )
