"""What a vehicle finds at the entry to each lane: a signal, foes, and the last vehicle on it."""

import enum
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from tsc.arrays import Array
from tsc.jaxsim.indexing import materialize, scatter_add, scatter_min, take
from tsc.jaxsim.records import FAR_M, NEVER_S, ConflictArrays, LaneArrays, TypeArrays
from tsc.jaxsim.traffic import krauss
from tsc.jaxsim.traffic.slots import Vehicles
from tsc.zones import HALTING_SPEED_MPS

# A `Rear` is packed into an int32 that sorts by position: 19 bits, 10 bits and two flags.
NO_REAR = 2**31 - 2
_POSITION_UNIT_M, _MIN_POSITION_M, _POSITION_SHIFT = 1 / 32, -256.0, 12
_BRAKING_UNIT_M, _MAX_BRAKING_UNITS = 1 / 8, 2**10 - 1
_TYPICAL_LENGTH_M = 5.0
_HALTED_FOE_TOLERANCE_M = 0.5  # a vehicle is narrower than its lane
_MAX_GAP_S = 15.0  # no vehicle needs a longer gap
_COLOR_COUNT = 128


class Gate(enum.IntEnum):
    """The rule at the entry to a lane, in increasing order of restriction."""

    OPEN = 0
    YIELD = 1  # to foes, which are visible from any distance
    SLOW_AND_YIELD = 2  # approach slowly enough to stop until the foes are visible
    STOP_AND_YIELD = 3
    YELLOW = 4
    RED = 5


class Rear(NamedTuple):
    """The rear bumper of a vehicle, with distances from the start of a lane."""

    position_m: Float[Array, " rows"]
    halt_m: Float[Array, " rows"]  # where it would halt if it braked now
    is_moving: Bool[Array, " rows"]
    is_accelerating: Bool[Array, " rows"]


def pack_rears(vehicles: Vehicles, drivers: TypeArrays, step_s: float) -> Int[Array, " slots"]:
    """Returns keys whose minimum is the last vehicle. Distances are rounded down."""
    speed_mps, rear_m = vehicles.speed_mps, vehicles.position_m - drivers.length_m
    position = jnp.clip((rear_m - _MIN_POSITION_M) / _POSITION_UNIT_M, 0, 2**19 - 2)
    braking_m = krauss.compute_braking_distance_m(speed_mps, drivers.deceleration_mps2, step_s)
    braking = jnp.minimum(braking_m / _BRAKING_UNIT_M, _MAX_BRAKING_UNITS).astype(jnp.int32)
    flags = 2 * (speed_mps >= HALTING_SPEED_MPS) + vehicles.is_accelerating
    return materialize((position.astype(jnp.int32) << _POSITION_SHIFT) | (braking << 2) | flags)


def unpack_rears(keys: Int[Array, " rows"]) -> Rear:
    """Inverts `pack_rears`. `NO_REAR` gives a moving vehicle at 16 km."""
    position_m = (keys >> _POSITION_SHIFT) * _POSITION_UNIT_M + _MIN_POSITION_M
    braking_m = ((keys >> 2) & _MAX_BRAKING_UNITS) * _BRAKING_UNIT_M
    return Rear(position_m, position_m + braking_m, (keys & 2) > 0, (keys & 1) > 0)


def find_leaving_rears(
    lane_count: int,
    vehicles: Vehicles,
    drivers: TypeArrays,
    rears: Int[Array, " slots"],
    is_driving: Bool[Array, " slots"],
) -> Int[Array, " lanes"]:
    """Returns the packed rear of the vehicle whose front has left each lane, or `NO_REAR`."""
    is_leaving = (
        is_driving & (vehicles.position_m < drivers.length_m) & (vehicles.previous_lane > 0)
    )
    shift = (vehicles.previous_length_m / _POSITION_UNIT_M).astype(jnp.int32) << _POSITION_SHIFT
    return scatter_min(
        jnp.full(lane_count, NO_REAR), vehicles.previous_lane, rears + shift, is_leaving
    )


def compute_gates(lanes: LaneArrays, colors: Int[Array, " lanes"]) -> Int[Array, " lanes"]:
    """Returns the `Gate` of each lane. `colors` are the ASCII codes of SUMO's link states."""
    table = np.full((3, _COLOR_COUNT), Gate.SLOW_AND_YIELD, np.int32)
    yielding_row, passing_row, waiting_point_row = table
    yielding_row[list(b"GMOZ")] = passing_row[:] = Gate.OPEN
    waiting_point_row[list(b"GMOZ")] = Gate.YIELD
    for characters, gate in (b"sw", Gate.STOP_AND_YIELD), (b"yY", Gate.YELLOW), (b"ru", Gate.RED):
        table[:2, list(characters)] = gate
    row = jnp.where(lanes.is_waiting_point, 2, lanes.visibility_m == 0)
    return take(jnp.asarray(table.ravel()), row * _COLOR_COUNT + colors)


def find_obstacles_m(
    conflicts: ConflictArrays, last_rears: Int[Array, " lanes"]
) -> Float[Array, " lanes"]:
    """Returns the first position on each lane that a vehicle on another lane obstructs, or FAR_M.

    Of two vehicles inside a junction, the one that is farther along its lane goes first. That
    order is total, so vehicles never wait for each other in a cycle.
    """
    own_keys, foe_keys = take(last_rears, conflicts.lane), take(last_rears, conflicts.foe_lane)
    foe = unpack_rears(foe_keys)
    is_first = conflicts.foe_has_priority | (own_keys == NO_REAR) | (foe_keys > own_keys)
    is_out_of_way = ~foe.is_moving & (foe.position_m + _TYPICAL_LENGTH_M < conflicts.foe_start_m)
    clear_m = conflicts.foe_clear_m - _HALTED_FOE_TOLERANCE_M * ~foe.is_moving
    is_obstructing = is_first & ~is_out_of_way & (foe.position_m < clear_m)
    obstacle_m = jnp.maximum(foe.halt_m + conflicts.shift_m, conflicts.start_m)
    return scatter_min(jnp.full(len(last_rears), FAR_M), conflicts.lane, obstacle_m, is_obstructing)


def compute_foe_arrivals_s(
    conflicts: ConflictArrays,
    lane_count: int,
    lane: Int[Array, " rows"],
    arrival_s: Float[Array, " rows"],
) -> Float[Array, " lanes"]:
    """Returns for each lane the time until the next vehicle with priority over it arrives.

    Args:
        conflicts: The pairs of yielding and priority lanes.
        lane_count: The number of lanes.
        lane: The lanes that vehicles approach.
        arrival_s: The time until they enter those lanes.
    """
    never_s = jnp.full(lane_count, NEVER_S)
    first_arrival_s = scatter_min(never_s, lane, arrival_s, arrival_s < _MAX_GAP_S)
    foe_arrival_s = take(first_arrival_s, conflicts.priority_lane)
    return scatter_min(never_s, conflicts.yielding_lane, foe_arrival_s, foe_arrival_s < NEVER_S)


def measure_lane_room_m(
    lanes: LaneArrays,
    lane: Int[Array, " slots"],
    vehicles: Vehicles,
    drivers: TypeArrays,
    leaving_rears: Int[Array, " lanes"],
) -> tuple[Float[Array, " lanes"], Bool[Array, " lanes"]]:
    """Returns each lane's free length once its moving vehicles have queued, and if it has a queue.

    A queue starts at a halted vehicle, or at the end of the lane if a vehicle is held there. A
    junction offers no room, and the vehicles in it need room behind it. `lane` is 0 for the slots
    that do not count.
    """
    lane_count, leaving = len(lanes.length_m), unpack_rears(leaving_rears)
    is_halted = vehicles.speed_mps < HALTING_SPEED_MPS
    rear_m = jnp.where(is_halted, vehicles.position_m - drivers.length_m, FAR_M / 2)
    queue_end_m = jnp.where(leaving.is_moving, FAR_M, leaving.position_m)
    queue_end_m = scatter_min(
        queue_end_m, lane, rear_m, (lane > 0) & (is_halted | vehicles.is_held)
    )
    queue_end_m = jnp.where(lanes.is_internal, FAR_M, queue_end_m)
    is_behind_queue = (lane > 0) & (vehicles.position_m <= take(queue_end_m, lane))
    needed_m = drivers.length_m + drivers.min_gap_m
    needed_m = scatter_add(jnp.zeros(lane_count), lane, needed_m, is_behind_queue)
    room_m = jnp.minimum(queue_end_m, lanes.length_m * ~lanes.is_internal) - needed_m
    return room_m, queue_end_m < FAR_M
