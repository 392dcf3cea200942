"""Finds what each vehicle must brake for on the lanes ahead of it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from tsc.arrays import Array
from tsc.jaxsim.indexing import materialize, take, take_columns, take_elements
from tsc.jaxsim.records import FAR_M, ScenarioArrays, TypeArrays
from tsc.jaxsim.traffic.junctions import Gate
from tsc.jaxsim.traffic.slots import Vehicles

SIGNAL_SETBACK_M = 1.0  # from a halted vehicle to the stop line of a signal

# `LaneEntries` is packed into an int32, so that a lane ahead costs one gather.
_GATE_MASK, _KEEPS_CLEAR_BIT, _QUEUE_BIT = 0b111, 1 << 3, 1 << 4
_ROOM_SHIFT, _MAX_ROOM_UNITS, _ROOM_UNIT_M, _MIN_ROOM_M = 5, 2**12 - 1, 1 / 4, -256.0
_HALT_SHIFT, _MAX_HALT_UNITS, _HALT_UNIT_M, _MIN_HALT_M = 17, 2**14 - 1, 1 / 32, -64.0


class LaneEntries(NamedTuple):
    """What a vehicle finds when it enters each lane."""

    gate: Int[Array, " lanes"]
    keeps_clear: Bool[Array, " lanes"]
    has_queue: Bool[Array, " lanes"]  # this field and the next are from `measure_lane_room_m`
    room_m: Float[Array, " lanes"]
    halt_m: Float[Array, " lanes"]  # where the rear of its last vehicle, or of a foe, would halt


class Lookahead(NamedTuple):
    """What is ahead of each vehicle. Distances start at its front bumper."""

    leader_m: Float[Array, " slots"]  # to the nearest `LaneEntries.halt_m`
    stop_m: Float[Array, " slots"]  # to a point that it must not pass
    yield_m: Float[Array, " slots"]  # to the first lane at which it must yield
    yield_lane: Int[Array, " slots"]
    yield_gate: Int[Array, " slots"]
    second_yield_m: Float[Array, " slots"]
    hop_start_m: Float[Array, "hops slots"]  # as in `PathArrays`, from the start of its lane


def look_ahead(
    arrays: ScenarioArrays,
    vehicles: Vehicles,
    drivers: TypeArrays,
    entries: LaneEntries,
    braking_m: Float[Array, " slots"],
) -> Lookahead:
    """Returns the nearest constraint of each kind. A vehicle ignores what it cannot brake for.

    It never ignores a red light. It stays out of a junction if there is no room for it behind the
    next queue, unless that queue is beyond a red light.
    """
    paths, path, position_m = arrays.paths, vehicles.path, vehicles.position_m
    hop_start_m, packed_entries = take_columns(paths.hop_start_m, path), _pack_entries(entries)
    hop_keys = take(packed_entries, take_columns(paths.hop_lane, path))
    leader_m = jnp.full_like(position_m, FAR_M)
    for start_m, keys in zip(hop_start_m, hop_keys, strict=True):
        halt_units = keys >> _HALT_SHIFT
        halt_m = jnp.where(halt_units < _MAX_HALT_UNITS, halt_units * _HALT_UNIT_M, FAR_M)
        leader_m = jnp.minimum(leader_m, start_m + halt_m)
    leader_m = materialize(leader_m + _MIN_HALT_M - position_m)

    # From the last lane to the first, so that nearer findings replace farther ones.
    min_start_m = materialize(position_m + braking_m)
    # A leader on its own lane is about to take some of the room too.
    needed_m = (drivers.length_m + drivers.min_gap_m) * (1 + (vehicles.leader >= 0))
    needed_units = materialize((needed_m / _ROOM_UNIT_M).astype(jnp.int32))
    closed_m, room_units, yield_bits = jnp.full_like(position_m, FAR_M), _MAX_ROOM_UNITS, 0
    for start_m, keys in zip(list(hop_start_m)[::-1], list(hop_keys)[::-1], strict=True):
        gate, can_brake = keys & _GATE_MASK, start_m >= min_start_m
        room_units = jnp.where(keys & _QUEUE_BIT, 0, room_units) + int(_MIN_ROOM_M / _ROOM_UNIT_M)
        room_units += (keys >> _ROOM_SHIFT) & _MAX_ROOM_UNITS
        is_full = ((keys & _KEEPS_CLEAR_BIT) > 0) & (room_units < needed_units)
        is_closed = (gate == Gate.RED) | (can_brake & (is_full | (gate == Gate.YELLOW)))
        closed_m = jnp.where(is_closed, start_m, closed_m)
        room_units = jnp.where(gate >= Gate.YELLOW, _MAX_ROOM_UNITS, room_units)
        yield_bits = 2 * yield_bits + (can_brake & (gate > Gate.OPEN) & (gate < Gate.YELLOW))
    closed_m, yield_bits = materialize((closed_m - position_m, yield_bits))

    def find_first_hop(bits: Array) -> tuple[Array, Array]:
        hop = jnp.maximum(31 - jax.lax.clz(bits & -bits), 0)
        distance_m = take_elements(paths.hop_start_m, path, hop) - position_m
        return hop, jnp.where(bits > 0, distance_m, FAR_M)

    yield_hop, yield_m = find_first_hop(yield_bits)
    yield_lane = take_elements(paths.hop_lane, path, yield_hop)
    stop_m = jnp.maximum(closed_m - SIGNAL_SETBACK_M, jnp.minimum(braking_m, closed_m))
    return Lookahead(
        leader_m=leader_m,
        stop_m=materialize(jnp.minimum(stop_m, take(paths.end_m, path) - position_m)),
        yield_m=yield_m,
        yield_lane=yield_lane,
        yield_gate=take(packed_entries, yield_lane) & _GATE_MASK,
        second_yield_m=find_first_hop(yield_bits & (yield_bits - 1))[1],
        hop_start_m=hop_start_m,
    )


def _pack_entries(entries: LaneEntries) -> Int[Array, " lanes"]:
    """Distances are rounded down. A `halt_m` beyond the range of its bits is no constraint."""
    room = jnp.clip((entries.room_m - _MIN_ROOM_M) / _ROOM_UNIT_M, 0, _MAX_ROOM_UNITS)
    halt = jnp.clip((entries.halt_m - _MIN_HALT_M) / _HALT_UNIT_M, 0, _MAX_HALT_UNITS)
    return (
        entries.gate
        | (entries.keeps_clear * _KEEPS_CLEAR_BIT)
        | (entries.has_queue * _QUEUE_BIT)
        | (room.astype(jnp.int32) << _ROOM_SHIFT)
        | (halt.astype(jnp.int32) << _HALT_SHIFT)
    )
