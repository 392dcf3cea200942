"""Scheduled stops, and teleports out of a gridlock."""

import jax.numpy as jnp
from jaxtyping import Bool, Float

from tsc.arrays import Array
from tsc.jaxsim.indexing import materialize, take, take_rows
from tsc.jaxsim.records import NEVER_S, ScenarioArrays, TypeArrays
from tsc.jaxsim.traffic.slots import ARRIVED, DRIVING, NO_SLOT, PENDING, Vehicles, take_slots

_STOP_TOLERANCE_M = 1.0
_MAX_STOPPING_SPEED_MPS = 1.0
_TELEPORT_SPEED_MPS = 1.0  # past an edge that has no room


def serve_stops(arrays: ScenarioArrays, vehicles: Vehicles, time_s: Float[Array, ""]) -> Vehicles:
    """Counts the dwell time of the vehicles at their stops, and releases them when it is over."""
    if len(arrays.stops.next_path) == 1:
        return vehicles
    path = take_rows(arrays.paths, vehicles.path)
    stop = take_rows(arrays.stops, path.stop_index)
    is_arriving = (
        (vehicles.status == DRIVING)
        & (path.stop_index > 0)
        & (vehicles.position_m > path.end_m - _STOP_TOLERANCE_M)
        & (vehicles.speed_mps < _MAX_STOPPING_SPEED_MPS)
    )
    is_stopped = is_arriving | (vehicles.dwell_time_s > 0)
    is_over = (vehicles.dwell_time_s >= stop.duration_s) & (time_s >= stop.until_s)
    is_dwelling, is_leaving = materialize((is_stopped & ~is_over, is_stopped & is_over))
    return vehicles._replace(
        status=jnp.where(is_dwelling & stop.is_parking, PENDING, vehicles.status),
        path=jnp.where(is_leaving, stop.next_path, vehicles.path),
        dwell_time_s=is_dwelling * (vehicles.dwell_time_s + arrays.settings.step_s),
    )


def start_teleports(
    arrays: ScenarioArrays, vehicles: Vehicles, drivers: TypeArrays
) -> tuple[Vehicles, Bool[Array, " slots"]]:
    """Moves each lane's first vehicle to the queue of its next edge, if it has waited too long.

    Call it once per decision. A vehicle that finds no room on that edge skips it too. Returns the
    vehicles, and which of them started a teleport.
    """
    path = take_rows(arrays.paths, vehicles.path)
    is_starting = (vehicles.waiting_time_s > arrays.teleport_timeout_s) & ~drivers.is_pedestrian
    is_starting &= (vehicles.status == DRIVING) & (vehicles.leader == NO_SLOT)
    is_teleporting = (vehicles.status == PENDING) & (vehicles.insertion_s < NEVER_S)
    is_teleporting &= vehicles.teleport_time_s > 0
    is_skipping = is_teleporting & (vehicles.teleport_time_s > path.length_m / _TELEPORT_SPEED_MPS)
    is_moved, decision_s = is_starting | is_skipping, arrays.settings.timing.decision_s
    next_length_m = take(arrays.paths.length_m, path.teleport_path)
    status = jnp.where(path.teleport_path > 0, PENDING, ARRIVED)
    vehicles = vehicles._replace(
        status=jnp.where(is_moved, status, vehicles.status),
        path=jnp.where(is_moved, path.teleport_path, vehicles.path),
        position_m=jnp.where(
            is_moved, jnp.minimum(drivers.length_m, next_length_m), vehicles.position_m
        ),
        leader=jnp.where(take_slots(is_moved, vehicles.leader, False), NO_SLOT, vehicles.leader),
        waiting_time_s=vehicles.waiting_time_s * ~is_moved,
        teleport_time_s=jnp.where(
            is_moved, decision_s, is_teleporting * (vehicles.teleport_time_s + decision_s)
        ),
    )
    return vehicles, is_starting
