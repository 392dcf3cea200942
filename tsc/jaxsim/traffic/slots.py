"""The state of the vehicle slots, and random numbers that do not depend on their count."""

import enum
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, UInt32

from tsc.arrays import Array
from tsc.jaxsim.indexing import materialize, take

EMPTY, PENDING, DRIVING, ARRIVED = range(4)  # the values of `Vehicles.status`
NO_SLOT = -1
SLOT_BITS, MAX_KEY_PREFIX, NO_KEY = 21, 2**10 - 2, 2**31 - 1  # of `pack_slots`


class Vehicles(NamedTuple):
    """What changes at each step. A slot holds a vehicle or a pedestrian."""

    status: Int[Array, " slots"]  # PENDING before insertion, and while parked or teleporting
    path: Int[Array, " slots"]
    position_m: Float[Array, " slots"]  # of the front bumper
    speed_mps: Float[Array, " slots"]
    is_accelerating: Bool[Array, " slots"]
    is_held: Bool[Array, " slots"]  # whether it may not leave its lane yet
    leader: Int[Array, " slots"]  # the slot of the next vehicle on the same lane, or NO_SLOT
    previous_lane: Int[Array, " slots"]  # which its rear may still occupy
    previous_length_m: Float[Array, " slots"]
    waiting_time_s: Float[Array, " slots"]  # since it last moved
    dwell_time_s: Float[Array, " slots"]  # at the current scheduled stop
    teleport_time_s: Float[Array, " slots"]  # for which it has waited for room on its edge
    merge_speed_mps: Float[Array, " slots"]  # the limit with which it opens a gap for a lane change
    planning_speed_mps: Float[Array, " slots"]  # follows `speed_mps`, but decreases slowly
    left_incentive: Float[Array, " slots"]  # a lane change is due at 1
    right_incentive: Float[Array, " slots"]
    keep_right_incentive: Float[Array, " slots"]
    # Totals of the trip.
    insertion_s: Float[Array, " slots"]  # NEVER_S until then
    travel_time_s: Float[Array, " slots"]
    time_loss_s: Float[Array, " slots"]  # of a pedestrian, its waiting time
    halt_count: Int[Array, " slots"]


class Departures(NamedTuple):
    """How the vehicle in each slot enters the network. The fields are those of `TripArrays`."""

    trip_index: Int[Array, " slots"]
    origin_index: Int[Array, " slots"]
    departure_s: Float[Array, " slots"]
    schedule_index: Int[Array, " slots"]
    rank: Int[Array, " slots"]  # increases along an insertion queue, up to MAX_KEY_PREFIX
    first_path: Int[Array, " slots"]
    path_count: Int[Array, " slots"]
    depart_position_m: Float[Array, " slots"]
    depart_speed_mps: Float[Array, " slots"]
    speed_rule: Int[Array, " slots"]


class Stream(enum.IntEnum):
    """The uses of random numbers, which must be independent of each other."""

    STEP = enum.auto()
    TRIP = enum.auto()
    DEPARTURE = enum.auto()
    OFFSET = enum.auto()
    SPEED_FACTOR = enum.auto()
    DAWDLING = enum.auto()
    PRIORITY = enum.auto()
    DEPART_LANE = enum.auto()
    DEPART_POSITION = enum.auto()
    EPISODE = enum.auto()
    DEAD_DETECTOR = enum.auto()
    FAULT = enum.auto()
    GAIN = enum.auto()
    FALSE_DETECTION = enum.auto()


def mix_bits(seed: UInt32[Array, "*#shape"], value: Array) -> UInt32[Array, "*shape"]:
    """Returns a hash of both arguments: a Weyl sequence, then MurmurHash3's finalizer."""
    bits = seed + jnp.asarray(value).astype(jnp.uint32) * jnp.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def sample_uniform(
    seed: UInt32[Array, ""], stream: Stream, indices: Int[Array, "*shape"]
) -> Float[Array, "*shape"]:
    """Returns a sample from (0, 1) for each index.

    Unlike `jax.random.uniform`, it is cheap enough for every step, and a sample depends on its
    index only. With a trip's index, results are therefore independent of slots and padding.
    """
    bits = mix_bits(materialize(mix_bits(seed, int(stream))), indices)
    return ((bits >> 9).astype(jnp.int32) + 0.5) * 2.0**-23


def take_slots(values: Array, slot: Int[Array, " slots"], default: Array | float) -> Array:
    """Returns `values[slot]`, or `default` where `slot` is NO_SLOT."""
    return jnp.where(slot >= 0, take(values, slot), default)


def pack_slots(prefix: Array) -> Int[Array, " slots"]:
    """Returns keys that sort by `prefix`, from 0 to MAX_KEY_PREFIX, and then by slot."""
    prefix = jnp.clip(prefix, 0, MAX_KEY_PREFIX).astype(jnp.int32)
    return (prefix << SLOT_BITS) | jnp.arange(len(prefix))


def unpack_slots(keys: Int[Array, " slots"]) -> Int[Array, " slots"]:
    """Returns the slot of each key of `pack_slots`, or NO_SLOT for NO_KEY."""
    return jnp.where(keys == NO_KEY, NO_SLOT, keys & (2**SLOT_BITS - 1))
