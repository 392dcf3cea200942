"""Builds the static arrays that the sensor functions index, once per network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from tsc.arrays import Array
from tsc.network.road_network import Network, Signal


class JunctionArrays(NamedTuple):
    """The internal lanes of the junctions, and their colors in each phase of their signal."""

    is_junction_lane: Bool[Array, " lanes"]  # the lane arrays below are 0 for other lanes
    signal_index: Int[Array, " lanes"]
    zone_index: Int[Array, " lanes"]  # of the incoming lane that leads into it
    speed_limit_mps: Float[Array, " lanes"]
    exit_distance_m: Float[Array, " lanes"]  # from the start of the lane to the junction's exit
    is_red: Bool[Array, "lanes phases"]
    is_permissive: Bool[Array, "lanes phases"]
    is_protected: Bool[Array, "lanes phases"]
    serves_crossing: Bool[Array, "signals phases"]
    # Whether a transition (from axis 1 to axis 2) opens a crossing and alters no vehicle link.
    only_opens_crossing: Bool[Array, "signals phases phases"]
    program_phase_count: Int[Array, " signals"]


class SensorArrays(NamedTuple):
    """The sensor layout of a network. For JAX, convert it with `jax.tree.map(jnp.asarray, ...)`.

    `lanes` are the monitored lanes, and one final entry that represents all other lanes. `zones`
    are in the order of `Network.approaches`. A lane can be a segment of several zones.
    """

    segment_zone_index: Int[Array, "lanes segments"]
    segment_start_m: Float[Array, "lanes segments"]  # from the start of the lane to the stop line
    segment_weight: Float[Array, "lanes segments"]  # fraction of the lane's traffic; 0 for padding
    is_internal: Bool[Array, " lanes"]
    is_vehicle_lane: Bool[Array, " lanes"]  # False for crossings
    speed_limit_mps: Float[Array, " network_lanes"]
    zone_signal_index: Int[Array, " zones"]
    zone_lane_index: Int[Array, " zones"]  # of the lane at the stop line
    is_vehicle_zone: Bool[Array, " zones"]  # False for crossings
    green_fraction: Float[Array, "zones phases"]  # of the zone's traffic
    junctions: JunctionArrays

    @property
    def zone_count(self) -> int:
        """The number of incoming lanes and crossings."""
        return len(self.zone_signal_index)

    @property
    def signal_count(self) -> int:
        """The number of controlled signals."""
        return len(self.junctions.program_phase_count)


def index_monitored_lanes(network: Network) -> dict[str, int]:
    """Returns the `lane_index` of each lane that has a sensor, by lane id.

    `network.lanes` retain their indices. Any other lane has the index `len(result)`.
    """
    lane_ids = [lane.name for lane in network.lanes]
    lane_ids += [segment.lane for segment in network.zones]
    lane_ids += [lane.name for lanes in network.inner_lanes for lane in lanes]
    return {lane_id: index for index, lane_id in enumerate(dict.fromkeys(lane_ids))}


def build_sensor_arrays(network: Network) -> SensorArrays:
    """Returns the sensor layout of `network` as NumPy arrays."""
    lane_indices = index_monitored_lanes(network)
    lane_count = len(lane_indices) + 1
    zone_signal_index, zone_lane_index = network.approaches
    is_crossing = np.array([links[0].is_crossing for _, links in network.incoming_lane_links])
    is_vehicle_lane = np.ones(lane_count, bool)
    is_vehicle_lane[zone_lane_index[is_crossing]] = False

    segments = [
        (lane_indices[segment.lane], segment.approach, segment.start_m, segment.share)
        for segment in network.zones
    ]
    segments += [(zone_lane_index[zone], zone, 0.0, 1.0) for zone in np.flatnonzero(is_crossing)]
    zone_index, start_m, weight = _pad_segments(segments, lane_count)
    return SensorArrays(
        segment_zone_index=zone_index.astype(int),
        segment_start_m=start_m,
        segment_weight=weight,
        is_internal=np.array([*(lane_id.startswith(":") for lane_id in lane_indices), False]),
        is_vehicle_lane=is_vehicle_lane,
        speed_limit_mps=np.array([lane.limit_mps for lane in network.lanes], float),
        zone_signal_index=zone_signal_index,
        zone_lane_index=zone_lane_index,
        is_vehicle_zone=~is_crossing,
        green_fraction=network.service[..., :2].sum(axis=-1),
        junctions=_build_junction_arrays(network, lane_indices),
    )


def _pad_segments(
    segments: Sequence[tuple], lane_count: int
) -> Float[np.ndarray, "3 lanes segments"]:
    """Groups rows of (lane_index, zone_index, start_m, weight) by their lane."""
    rows = np.array(segments, float).reshape(-1, 4)
    rows = rows[rows[:, 0].argsort(kind="stable")]
    lane_index = rows[:, 0].astype(int)
    segment_index = np.arange(len(rows)) - lane_index.searchsorted(lane_index)
    padded = np.zeros((3, lane_count, segment_index.max(initial=0) + 1))
    padded[:, lane_index, segment_index] = rows[:, 1:].T
    return padded


def _build_junction_arrays(network: Network, lane_indices: dict[str, int]) -> JunctionArrays:
    lane_count = len(lane_indices) + 1
    signal_count, phase_count = network.phase_mask.shape
    signal_index, zone_index = np.zeros((2, lane_count), int)
    speed_limit_mps, exit_distance_m = np.zeros((2, lane_count))
    is_junction_lane = np.zeros(lane_count, bool)
    colors = np.full((lane_count, phase_count), " ")
    for index, lanes in enumerate(network.inner_lanes):
        rows = np.array([lane_indices[lane.name] for lane in lanes], int)
        is_junction_lane[rows], signal_index[rows] = True, index
        zone_index[rows] = [lane.approach for lane in lanes]
        speed_limit_mps[rows] = [lane.limit_mps for lane in lanes]
        exit_distance_m[rows] = [lane.to_exit_m for lane in lanes]
        phase_colors = _build_phase_colors(network.signals[index])
        colors[rows, : len(phase_colors)] = phase_colors[:, [lane.link for lane in lanes]].T

    serves_crossing = np.zeros((signal_count, phase_count), bool)
    only_opens_crossing = np.zeros((signal_count, phase_count, phase_count), bool)
    for index, signal in enumerate(network.signals):
        if crossing_links := sorted(signal.crossing_link_indices):
            phase_colors, phases = _build_phase_colors(signal), slice(len(signal.phases))
            serves_crossing[index, phases] = (phase_colors[:, crossing_links] != "r").any(axis=1)
            is_changed = phase_colors[:, None] != phase_colors
            opens_link = (is_changed & (phase_colors[:, None] == "r")).any(axis=-1)
            changes_vehicle_link = np.delete(is_changed, crossing_links, axis=-1).any(axis=-1)
            only_opens_crossing[index, phases, phases] = opens_link & ~changes_vehicle_link

    return JunctionArrays(
        is_junction_lane=is_junction_lane,
        signal_index=signal_index,
        zone_index=zone_index,
        speed_limit_mps=speed_limit_mps,
        exit_distance_m=exit_distance_m,
        is_red=colors == "r",
        is_permissive=colors == "g",
        is_protected=colors == "G",
        serves_crossing=serves_crossing,
        only_opens_crossing=only_opens_crossing,
        program_phase_count=np.array([len(signal.program_phases) for signal in network.signals]),
    )


def _build_phase_colors(signal: Signal) -> np.ndarray:
    """Returns the characters of `signal.phases`, with shape (phases, links)."""
    return np.array(signal.phases).view("U1").reshape(len(signal.phases), -1)
