"""Accumulates the trip statistics of an episode, with the definitions of SUMO's trip output."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from tsc.arrays import Array
from tsc.data.episode_metrics import STUCK_THRESHOLD_S, TripStatistics
from tsc.jaxsim.indexing import take
from tsc.jaxsim.records import NEVER_S, ScenarioArrays
from tsc.jaxsim.traffic.demand import Schedule, Slots
from tsc.jaxsim.traffic.slots import DRIVING, EMPTY


class TripTotals(NamedTuple):
    """Sums over trips."""

    due_count: Int[Array, ""]  # of vehicles, as are the following fields
    departed_count: Int[Array, ""]
    delay_s: Float[Array, ""]
    travel_time_s: Float[Array, ""]
    halt_count: Int[Array, ""]
    pedestrian_count: Int[Array, ""]
    pedestrian_wait_s: Float[Array, ""]


def add_trips(
    totals: TripTotals | None, slots: Slots, mask: Bool[Array, " slots"], time_s: Float[Array, ""]
) -> TripTotals:
    """Returns `totals` plus the trips in the slots of `mask`, as they are at `time_s`."""
    vehicles, departure_s = slots.vehicles, slots.departures.departure_s
    mask &= departure_s < time_s
    is_pedestrian, is_vehicle = (
        mask & slots.drivers.is_pedestrian,
        mask & ~slots.drivers.is_pedestrian,
    )
    insertion_delay_s = jnp.minimum(vehicles.insertion_s, time_s) - departure_s
    added = TripTotals(
        due_count=is_vehicle.sum(),
        departed_count=(is_vehicle & (vehicles.insertion_s < NEVER_S)).sum(),
        delay_s=(vehicles.time_loss_s + insertion_delay_s).sum(where=is_vehicle),
        travel_time_s=vehicles.travel_time_s.sum(where=is_vehicle),
        halt_count=vehicles.halt_count.sum(where=is_vehicle),
        pedestrian_count=is_pedestrian.sum(),
        pedestrian_wait_s=vehicles.time_loss_s.sum(where=is_pedestrian),
    )
    return added if totals is None else jax.tree.map(jnp.add, totals, added)


def find_unloaded_trips(arrays: ScenarioArrays, schedule: Schedule) -> Bool[Array, " trips"]:
    """Returns which entries of `schedule` take place and have not had a slot yet."""
    origin_index = arrays.trips.origin_index.clip(max=len(schedule.next_index) - 1)
    is_unloaded = jnp.arange(len(origin_index)) >= take(schedule.next_index, origin_index)
    return is_unloaded & (schedule.departure_s < NEVER_S)


def summarize_trips(
    arrays: ScenarioArrays,
    schedule: Schedule,
    slots: Slots,
    arrived: TripTotals,
    teleport_count: Int[Array, ""],
    time_s: Float[Array, ""],
) -> TripStatistics:
    """Returns the statistics of the `arrived` trips and of all others that are due at `time_s`."""
    vehicles = slots.vehicles
    totals = add_trips(arrived, slots, vehicles.status != EMPTY, time_s)
    is_pedestrian = arrays.types.is_pedestrian[arrays.trips.type_index[schedule.trip_index]]
    is_late = (
        find_unloaded_trips(arrays, schedule) & (schedule.departure_s < time_s) & ~is_pedestrian
    )
    due_count = totals.due_count + is_late.sum()
    delay_s = totals.delay_s + (time_s - schedule.departure_s).sum(where=is_late)
    is_stuck = (vehicles.status == DRIVING) & (vehicles.waiting_time_s >= STUCK_THRESHOLD_S)
    fields = {
        "delay_s": delay_s / jnp.maximum(due_count, 1),
        "travel_time_s": totals.travel_time_s / jnp.maximum(totals.departed_count, 1),
        "stops": totals.halt_count / jnp.maximum(totals.departed_count, 1),
        "throughput": arrived.departed_count,
        "unfinished": totals.departed_count - arrived.departed_count,
        "never_inserted": due_count - totals.departed_count,
        "teleports": teleport_count,
        "collisions": jnp.zeros_like(teleport_count),
        "stuck": (is_stuck & ~slots.drivers.is_pedestrian).sum(),
        "jam_teleports": teleport_count,
        "pedestrians": totals.pedestrian_count,
        "pedestrian_wait_s": totals.pedestrian_wait_s / jnp.maximum(totals.pedestrian_count, 1),
    }
    return TripStatistics._make(fields[name] for name in TripStatistics._fields)
